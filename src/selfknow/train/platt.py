"""Fit a calibrator to scores and their labels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit

from selfknow.heads.calibrator import Calibrator

_MIN_SLOPE = 1e-2
_PRIOR_STRENGTH = 1.0  # on the slope; about what five rows say


def fit_calibrator(scores: ArrayLike, labels: ArrayLike, *, logits: bool = False) -> Calibrator:
    """Platt scaling with a positive slope, so that a few unlucky rows cannot flip the ranking.

    With `logits`, the scores are nearly calibrated already, and scant data leaves their slope be.
    """
    x, y = np.asarray(scores, dtype=float), np.asarray(labels, dtype=float)
    centre, unit = x.mean(), 1.0 if logits else x.std() or 1.0
    x = (x - centre) / unit
    right, wrong = y.sum(), len(y) - y.sum()
    targets = y * (right + 1) / (right + 2) + (1 - y) / (wrong + 2)  # Platt's smoothing

    def loss(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        slope, offset = parameters
        z = slope * x + offset
        residual, pull = expit(z) - targets, _PRIOR_STRENGTH * (slope - logits)
        value = (np.logaddexp(0, z) - targets * z).sum() + pull * (slope - logits) / 2
        return value, np.array([residual @ x + pull, residual.sum()])

    bounds = [(_MIN_SLOPE, None), (None, None)]
    slope, offset = minimize(loss, [1.0, 0.0], jac=True, bounds=bounds).x
    return Calibrator(float(slope / unit), float(offset - slope * centre / unit))
