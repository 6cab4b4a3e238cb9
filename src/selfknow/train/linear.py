"""Logistic regression on frozen features, with its penalty chosen by cross-validation."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from selfknow.errors import SelfKnowError

# Penalties on the summed loss, for features scaled so that a row's squared length is about 1.
_PENALTIES = (0.003, 0.015, 0.04, 0.1, 0.25, 0.6, 2.0)
_ITERATIONS = 30
BLOCK = 256  # rows of a matrix that are in memory at once


class LinearFit(NamedTuple):
    """`held_out` has each row's logit from a model that did not see the row."""

    weight: Tensor
    bias: Tensor
    held_out: Tensor


class DiskMatrix:
    """Float32 rows in a nameless file in `folder`, which are read as a tensor's `split` is."""

    def __init__(self, blocks: Iterable[Tensor], folder: Path) -> None:
        self._file, self._rows = TemporaryFile(dir=folder), 0  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)
        for block in blocks:
            self._rows, self._columns = self._rows + len(block), block.shape[1]
            try:
                self._file.write(block.float().numpy().tobytes())
                self._file.flush()
            except OSError as error:
                raise SelfKnowError(
                    f"Cannot write in {folder} ({error.strerror}). Free some space and run the "
                    "command again."
                ) from error

    def __len__(self) -> int:
        return self._rows

    def split(self, rows: int) -> Iterator[Tensor]:
        for start in range(0, self._rows, rows):
            shape = min(rows, self._rows - start), self._columns
            yield torch.from_numpy(np.memmap(self._file, "f4", "c", start * shape[1] * 4, shape))


Matrix = Tensor | DiskMatrix


def standardisation(x: Matrix) -> tuple[Tensor, Tensor]:
    """Each column's mean and inverse deviation."""
    mean = _total(block.sum(dim=0) for block in x.split(BLOCK)) / len(x)
    variance = _total((block - mean).square().sum(dim=0) for block in x.split(BLOCK)) / len(x)
    return mean, inverse_deviation(variance)


def inverse_deviation(variance: Tensor) -> Tensor:
    """With a floor, lest a column that barely varied in training magnify rounding later."""
    return (variance.clamp(min=0) + 1e-3).rsqrt()


def fit_logistic(x: Matrix, y: Tensor, folds: Sequence[Sequence[int]]) -> LinearFit:
    """Fit every penalty on every fold at once, and keep the penalty that predicts best.

    Args:
        x: [rows, features], centred. The penalty is alike for all, so their scales weight them.
        y: [rows], 0 or 1.
        folds: A partition of the rows.
    """
    seen = torch.ones(len(x), len(folds) + 1, 1)  # the last model sees every row
    for fold, rows in enumerate(folds):
        seen[list(rows), fold] = 0
    penalties = torch.tensor(_PENALTIES).expand(len(folds) + 1, -1)
    problems = seen.expand(-1, -1, len(_PENALTIES)).flatten(1)
    weight, bias = _solve(x, y, problems, penalties.flatten())
    logits = (_times(x, weight) + bias).unflatten(1, penalties.shape)
    weight, bias = weight.unflatten(1, penalties.shape), bias.view(penalties.shape)
    held_out = (logits * (1 - seen)).sum(dim=1)
    best = (F.softplus(held_out) - y[:, None] * held_out).mean(dim=0).argmin()
    return LinearFit(weight[:, -1, best], bias[-1, best], held_out[:, best])


def _total(parts: Iterable[Tensor]) -> Tensor:
    return reduce(torch.add, parts)


def _times(x: Matrix, weight: Tensor) -> Tensor:
    return torch.cat([block @ weight for block in x.split(BLOCK)])


def _solve(x: Matrix, y: Tensor, seen: Tensor, penalties: Tensor) -> tuple[Tensor, Tensor]:
    """Nonlinear conjugate gradients on many independent problems, one a column of `seen`.

    They share each product with `x`, which is what a step costs.
    """
    # They are solved for x / unit, with a last column for the intercept.
    unit = (
        (_total(block.square().sum() for block in x.split(BLOCK)) / len(x)).sqrt().clamp(min=1e-6)
    )
    intercept = len(x) ** -0.5 * 10
    ridge = penalties.expand(next(iter(x.split(1))).shape[1] + 1, -1).clone()
    ridge[-1] = 1e-4
    weight, logits = torch.zeros_like(ridge), torch.zeros_like(seen)
    direction, previous = torch.zeros_like(ridge), torch.ones_like(ridge)
    for _ in range(_ITERATIONS):
        errors = (logits.sigmoid() - y[:, None]) * seen
        blocks = zip(x.split(BLOCK), (errors / unit).split(BLOCK), strict=True)
        slopes = _total(block.T @ part for block, part in blocks)
        gradient = torch.cat([slopes, intercept * errors.sum(0)[None]]) + ridge * weight
        turn = (gradient * (gradient - previous)).sum(0) / previous.square().sum(0).clamp(min=1e-20)
        direction, previous = turn.clamp(min=0) * direction - gradient, gradient
        change = _times(x, direction[:-1]) / unit + intercept * direction[-1]
        step = torch.zeros_like(penalties)
        for _ in range(3):  # Newton's method along the direction, damped where the loss is flat
            p = (logits + step * change).sigmoid()
            slope = ((p - y[:, None]) * seen * change).sum(0)
            slope += (ridge * (weight + step * direction) * direction).sum(0)
            curve = ((p * (1 - p)).clamp(min=0.02) * seen * change.square()).sum(0)
            step -= slope / (curve + (ridge * direction.square()).sum(0)).clamp(min=1e-20)
        weight += step * direction
        logits += step * change
    return weight[:-1] / unit, weight[-1] * intercept
