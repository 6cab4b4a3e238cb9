"""Solve for the confidence: a ridge regression of g slides the digit's bell curve along."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold
from torch import Tensor

from selfknow.chat.sentences import Sentence, write_sentences
from selfknow.engines.runner import Runner
from selfknow.rlmf.stages.regression import CENTRES, Digit, WithDigits, tenths_tokens
from selfknow.train.steering import FOLDS, TokenChoice, steer

log = logging.getLogger("selfknow")
_PENALTIES = (0.3, 1, 3, 10, 30, 100, 1000)  # for each feature


def solve_confidence(
    runner: Runner, work: Path, examples: Sequence[tuple[int, WithDigits]], spread: float
) -> Path:
    """The last adapter of `runner`'s model, steered. Each example has its question's number.

    Only first sentences are read, since a later one follows the true g of those before it.
    """
    stated = [(question, e.ids, digit) for question, e in examples for digit in e.digits[:1]]
    questions, digits = [q for q, _, _ in stated], [digit for *_, digit in stated]
    if len(set(questions)) < 2 * FOLDS:
        log.warning("There are too few questions to solve for the confidence.")
        return runner.model.adapter_folders[-1]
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
