"""Train a stated confidence as a number, and not as a word.

Under cross-entropy, greedy decoding states the commonest g, which for a small model is 0.00 on
nearly every question. Here the tenths digit pays its expected squared error, less its entropy.
That is least for a bell curve about the weighted mean of g, which greedy decoding then states.
After training, the probe stage's ridge regression of g slides that curve along.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold
from torch import Tensor

from selfknow.chat.sentences import Sentence, write_sentences
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.train.sft import Batch, Example, token_loss
from selfknow.train.steering import FOLDS, TokenChoice, steer

log = logging.getLogger("selfknow")
CENTRES = [(2 * tenth + 1) / 20 for tenth in range(10)]
_PENALTIES = (0.3, 1, 3, 10, 30, 100, 1000)  # for each feature


class Digit(NamedTuple):
    """Where in an example's `ids` a tenths digit lies, the g to aim at, and the loss's weight."""

    place: int
    intrinsic: float
    weight: float


@dataclass(frozen=True)
class WithDigits(Example):
    digits: tuple[Digit, ...] = ()


def centre(intrinsic: float) -> float:
    """The middle of its tenth, so that one token decides the number."""
    return CENTRES[min(int(10 * intrinsic + 1e-9), 9)]


def tenths_tokens(runner: Runner) -> list[int]:
    """For each tenth, the token that tells its centre from the others."""
    spelt = [runner.encode(f" {value:.2f}") for value in CENTRES]
    tokens = next(list(ids) for ids in zip(*spelt, strict=False) if len(set(ids)) > 1)
    if len(set(tokens)) < len(tokens):
        raise SelfKnowError("This tokenizer has no token for each tenth. Set sft's spread to 0.")
    return tokens


def regression_loss(
    tokens: list[int], spread: float, model: Any, wrapped: Any, examples: Batch
) -> Tensor:
    """Weighted cross-entropy, and `digit_loss` for the digits that `max_length` has left."""
    total, predicted = token_loss(model, wrapped, examples)
    for example, rows in zip(examples, predicted.rows.split(predicted.sizes), strict=True):
        assert isinstance(example, WithDigits)
        for place, intrinsic, weight in example.digits:
            if place < len(example.ids):
                log_probs = predicted.table[rows[place - len(example.ids)], tokens]
                total = total + weight * digit_loss(log_probs, intrinsic, spread)
    return total


def digit_loss(log_probs: Tensor, intrinsic: float, spread: float) -> Tensor:
    """The cross-entropy of writing a digit at all, and the KL divergence from the bell curve."""
    given = log_probs.log_softmax(dim=0)
    errors = (log_probs.new_tensor(CENTRES) - intrinsic) / spread
    return given.exp() @ (given - (-(errors**2) / 2).log_softmax(dim=0)) - log_probs.logsumexp(0)


def solve_confidence(
    runner: Runner, work: Path, examples: Sequence[tuple[int, WithDigits]], spread: float
) -> Path | None:
    """The probe's adapter, if it helps. Each example has its question's number.

    Only first sentences are read, since a later one follows the true g of those before it.
    """
    stated = [(question, e.ids, digit) for question, e in examples for digit in e.digits[:1]]
    questions, digits = [q for q, _, _ in stated], [digit for *_, digit in stated]
    if len(set(questions)) < 2 * FOLDS:
        log.warning("There are too few questions to solve for the confidence.")
        return None
    texts = [ids[: digit.place] for _, ids, digit in stated]
    fit = partial(_fit, questions, digits)
    return steer(runner, work, _choice(runner, spread), texts, fit, digits)


def _choice(runner: Runner, spread: float) -> TokenChoice:
    """Its amount is the middle of the bell curve, less a half."""
    tokens, tilt = tenths_tokens(runner), [(c - 0.5) / spread**2 for c in CENTRES]
    ids = runner.encode(write_sentences([Sentence("", CENTRES[4])]))
    return TokenChoice("Confidence", tokens, tilt, ids[ids.index(tokens[4]) :])


def _fit(
    questions: list[int], digits: list[Digit], features: Tensor, amounts: Tensor
) -> Tensor | None:
    x, weights = features.double().numpy(), np.array([digit.weight for digit in digits])
    errors = np.array([digit.intrinsic for digit in digits]) - 0.5 - amounts.numpy()
    weights, penalties = weights / weights.mean(), np.array(_PENALTIES) * x.shape[1]
    y = np.tile(errors[:, None], len(penalties))  # one target for each penalty
    left = y.copy()
    for seen, held in GroupKFold(FOLDS).split(x, groups=questions):
        left[held] -= Ridge(penalties).fit(x[seen], y[seen], weights[seen]).predict(x[held])
    best = np.average(left**2, axis=0, weights=weights).argmin()
    before, after = (np.average(abs(e), weights=weights) for e in (errors, left[:, best]))
    if after >= before:
        log.warning("These questions do not predict g, so the confidence is not solved for.")
        return None
    log.info("Solving takes the mean |c − g| from %.3f to %.3f, cross-validated.", before, after)
    return torch.tensor(Ridge(penalties[best]).fit(x, errors, weights).predict(x))
