"""Calibrate a head and the free baselines on held-out rows."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from selfknow.errors import SelfKnowError
from selfknow.eval import metrics
from selfknow.eval.baselines.training_free import TOKEN_STATISTICS
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.signals import Signals
from selfknow.jobs import processes
from selfknow.modeling.wrapper import SelfKnowMixin
from selfknow.train.examples import Examples
from selfknow.train.platt import fit_calibrator
from selfknow.train.prefixes import calibrate_prefixes
from selfknow.train.sentences import fit_whole

log = logging.getLogger("selfknow")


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

    if isinstance(head, CorrectnessHead):
        head.settings["prefix_mix"] = calibrate_prefixes(
            head, model.selfknow.calibrator, examples, held_out
        )
        model.set_head(head)

    y = (y >= 0.5).astype(y.dtype)  # some labels are soft
    p = model.selfknow.calibrator(scores["head"]).numpy()
    if model.sentence_head is not None:
        fit_whole(model, examples, held_out)
        scores["head"] = examples.map(model.score_signals, held_out, "Measuring")
        p = scores["head"].numpy()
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
