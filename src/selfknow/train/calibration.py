"""Fit calibrators on held-out rows."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor

from selfknow.errors import SelfKnowError
from selfknow.eval import metrics
from selfknow.eval.baselines.training_free import TOKEN_STATISTICS
from selfknow.heads.calibrator import Calibrator
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.signals import Signals
from selfknow.jobs import processes
from selfknow.modeling.wrapper import SelfKnowMixin
from selfknow.train.examples import Examples

log = logging.getLogger("selfknow")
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
    targets = np.where(y > 0, (right + 1) / (right + 2), 1 / (wrong + 2))  # Platt's smoothing

    def loss(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        slope, offset = parameters
        z = slope * x + offset
        residual, pull = expit(z) - targets, _PRIOR_STRENGTH * (slope - logits)
        value = (np.logaddexp(0, z) - targets * z).sum() + pull * (slope - logits) / 2
        return value, np.array([residual @ x + pull, residual.sum()])

    bounds = [(_MIN_SLOPE, None), (None, None)]
    slope, offset = minimize(loss, [1.0, 0.0], jac=True, bounds=bounds).x
    return Calibrator(float(slope / unit), float(offset - slope * centre / unit))


def calibrate_head(
    model: SelfKnowMixin, examples: Examples, held_out: Sequence[int]
) -> dict[str, Any]:
    """Calibrate the head and the free baselines on `held_out`, and measure them there."""
    head = model.require_head()
    readers: dict[str, Callable[[Signals], Tensor]] = {"head": head}
    readers |= {name: reader.read for name, reader in TOKEN_STATISTICS.items()}
    if isinstance(head, CorrectnessHead):
        readers["probe"] = head.probe_logits

    def read(signals: Signals) -> Tensor:
        return torch.stack([reader(signals) for reader in readers.values()], dim=1)

    table = examples.map(read, held_out, "Calibrating")
    if not table.isfinite().all():
        raise SelfKnowError("Some held-out rows gave NaN. Try --dtype float32.")
    scores, y = dict(zip(readers, table.T, strict=True)), examples.labels[list(held_out)].numpy()
    calibrators = processes.on_first(
        lambda: {
            name: fit_calibrator(values.numpy(), y, logits=name in ("head", "probe"))
            for name, values in scores.items()
        }
    )
    model.selfknow.calibrator = calibrators.pop("head")
    model.selfknow.baseline_calibrators = calibrators

    p = model.selfknow.calibrator(scores["head"]).numpy()
    aurocs = {name: metrics.auroc(y, values.numpy()) for name, values in scores.items()}
    log.info("Held-out AUROC: %s.", ", ".join(f"{name} {a:.3f}" for name, a in aurocs.items()))
    return {
        "rows": len(y),
        "accuracy": float(y.mean()),
        "auroc": aurocs.pop("head"),
        "auroc_interval": metrics.auroc_interval(y, p, examples.questions(held_out)),
        "ece": metrics.ece(y, p),
        "brier": metrics.brier(y, p),
        "reliability": metrics.reliability_bins(y, p),
        "baseline_auroc": aurocs,
    }
