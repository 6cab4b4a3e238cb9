"""Calibrate the score so far, on the starts of held-out responses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from selfknow.heads.calibrator import Calibrator
from selfknow.heads.correctness import CorrectnessHead
from selfknow.jobs import processes
from selfknow.train.examples import Examples

_WIDE_ALONE = np.array([0.0, 1.0, 0.0, 0.0])  # it was fitted on prefixes, so scant data leaves it


def calibrate_prefixes(
    head: CorrectnessHead, calibrator: Calibrator, examples: Examples, held_out: Sequence[int]
) -> list[float]:
    """The head's `prefix_mix`, such that `calibrator` gives probabilities of it.

    Responses are cut after 0, 1, 2, 4 and so on tokens. A cut at a share would tell of the length.
    """
    cuts = [
        (i, tokens)
        for i in held_out
        for length in [examples.response_length(i)]
        for tokens in (0, *(2**k for k in range(max(length - 1, 0).bit_length())))
    ]
    prefixes = examples.add_prefixes(cuts)
    parts = examples.map(
        lambda signals: head.read_parts(head.state_after(signals)), prefixes, "Calibrating prefixes"
    )
    y, share = examples.labels[prefixes].numpy(), len(held_out) / len(cuts)
    *weights, bias = processes.on_first(lambda: fit_prefix_mix(parts.double().numpy(), y, share))
    return [float(value / calibrator.scale) for value in (*weights, bias - calibrator.bias)]


def fit_prefix_mix(
    parts: NDArray[np.float64], y: NDArray[np.float32], share: float
) -> NDArray[np.float64]:
    """The weight of each of [rows, 3] `parts`, then a bias. `share` is responses over rows."""
    x = np.column_stack([parts, np.ones(len(y))])

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        z, pull = x @ weights, weights - _WIDE_ALONE
        value = (np.logaddexp(0, z) - y * z).sum() * share + pull @ pull / 2
        return value, x.T @ (expit(z) - y) * share + pull

    return minimize(loss, _WIDE_ALONE, jac=True, bounds=[(0, None)] * 3 + [(None, None)]).x
