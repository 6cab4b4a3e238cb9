"""Logistic regression on frozen features, with its penalty chosen by cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

# Penalties on the summed loss, for features scaled so that a row's squared length is about 1.
_PENALTIES = (0.003, 0.015, 0.04, 0.1, 0.25, 0.6, 2.0)
_ITERATIONS = 30


class LinearFit(NamedTuple):
    """`held_out` has each row's logit from a model that did not see the row."""

    weight: Tensor
    bias: Tensor
    held_out: Tensor


def standardisation(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and inverse deviation."""
    variance, mean = torch.var_mean(x, dim=0, correction=0)
    return mean, inverse_deviation(variance)


def inverse_deviation(variance: Tensor) -> Tensor:
    """With a floor, lest a column that barely varied in training magnify rounding later."""
    return (variance.clamp(min=0) + 1e-3).rsqrt()


def fit_logistic(x: Tensor, y: Tensor, folds: Sequence[Sequence[int]]) -> LinearFit:
    """Fit every penalty on every fold at once, and keep the penalty that predicts best.

    Args:
        x: [rows, features], centred. The penalty is alike for all, so their scales weight them.
        y: [rows], 0 or 1.
        folds: A partition of the rows.
    """
    unit = x.square().sum(dim=1).mean().sqrt().clamp(min=1e-6)
    seen = torch.ones(len(x), len(folds) + 1, 1)  # the last model sees every row
    for fold, rows in enumerate(folds):
        seen[list(rows), fold] = 0
    penalties = torch.tensor(_PENALTIES).expand(len(folds) + 1, -1)
    weight, bias = _solve(
        x / unit, y, seen.expand(-1, -1, len(_PENALTIES)).flatten(1), penalties.flatten()
    )
    weight = (weight / unit).unflatten(1, penalties.shape)
    bias = bias.view(penalties.shape)
    held_out = ((torch.einsum("nf,fkp->nkp", x, weight) + bias) * (1 - seen)).sum(dim=1)
    best = row_losses(held_out, y[:, None]).mean(dim=0).argmin()
    return LinearFit(weight[:, -1, best], bias[-1, best], held_out[:, best])


def row_losses(logits: Tensor, y: Tensor) -> Tensor:
    return F.softplus(logits) - y * logits


def _solve(x: Tensor, y: Tensor, seen: Tensor, penalties: Tensor) -> tuple[Tensor, Tensor]:
    """Nonlinear conjugate gradients on many independent problems, one a column of `seen`.

    They share each product with `x`, which is what a step costs.
    """
    x = F.pad(x, (0, 1), value=len(x) ** -0.5 * 10)  # the intercept's column
    ridge = penalties.expand(x.shape[1], -1).clone()
    ridge[-1] = 1e-4
    weight, logits = torch.zeros_like(ridge), torch.zeros_like(seen)
    direction, previous = torch.zeros_like(ridge), torch.ones_like(ridge)
    for _ in range(_ITERATIONS):
        gradient = x.T @ ((logits.sigmoid() - y[:, None]) * seen) + ridge * weight
        turn = (gradient * (gradient - previous)).sum(0) / previous.square().sum(0).clamp(min=1e-20)
        direction, previous = turn.clamp(min=0) * direction - gradient, gradient
        change, step = x @ direction, torch.zeros_like(penalties)
        for _ in range(3):  # Newton's method along the direction, damped where the loss is flat
            p = (logits + step * change).sigmoid()
            slope = ((p - y[:, None]) * seen * change).sum(0)
            slope += (ridge * (weight + step * direction) * direction).sum(0)
            curve = ((p * (1 - p)).clamp(min=0.02) * seen * change.square()).sum(0)
            step -= slope / (curve + (ridge * direction.square()).sum(0)).clamp(min=1e-20)
        weight += step * direction
        logits += step * change
    return weight[:-1], weight[-1] * x[0, -1]
