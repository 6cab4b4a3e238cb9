"""Train a stated confidence as a number, and not as a word.

Under cross-entropy, greedy decoding states the commonest g, which for a small model is 0.00 on
nearly every question. Here the tenths digit pays its expected squared error, less its entropy.
That is least for a bell curve about the weighted mean of g, which greedy decoding then states.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.train.sft import Batch, Example, predict_examples

CENTRES = [(2 * tenth + 1) / 20 for tenth in range(10)]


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
    predicted = predict_examples(model, wrapped, examples)
    losses = -torch.cat([*predicted.log_probs()])
    total = losses @ losses.new_tensor([weight for e in examples for weight in e.weights])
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
