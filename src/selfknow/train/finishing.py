"""After fitting: round a head, calibrate it, and note what was measured for its model card."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from selfknow.data.readers import source_name
from selfknow.data.records import Record
from selfknow.engines.prompting import shows_passage
from selfknow.errors import SelfKnowError
from selfknow.eval import metrics
from selfknow.eval.baselines.token_statistics import TOKEN_STATISTICS
from selfknow.heads.base import Head
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.signals import Signals
from selfknow.jobs import processes
from selfknow.modeling.wrapper import SelfKnowMixin
from selfknow.train.calibration import fit_calibrator
from selfknow.train.examples import Examples
from selfknow.train.options import TrainOptions

log = logging.getLogger("selfknow")


@torch.no_grad()
def round_to_half(head: Head) -> None:
    """Round to values that float16 holds, which halves the file and changes nothing later."""
    for tensor in head.state_dict().values():
        if tensor.is_floating_point() and tensor.half().isfinite().all():
            tensor.copy_(tensor.half())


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
    measured = {
        "rows": len(y),
        "accuracy": float(y.mean()),
        "auroc": aurocs.pop("head"),
        "auroc_interval": metrics.auroc_interval(y, p, examples.questions(held_out)),
        "ece": metrics.ece(y, p),
        "brier": metrics.brier(y, p),
        "reliability": metrics.reliability_bins(y, p),
        "baseline_auroc": aurocs,
    }
    return {"held_out": measured}


def describe_training(
    options: TrainOptions, records: Sequence[Record], fitted: int, grader: str
) -> dict[str, Any]:
    return {
        "data": options.data_name or source_name(options.data, options.columns),
        "rows_by_task": dict(Counter(record["task"] for record in records)),
        "rows_with_context": sum(map(shows_passage, records)),
        "rows_fitted": fitted,
        "grader": grader,
        "rebalance": options.rebalance,
        "seed": options.seed,
        "processes": processes.world_size(),
        "rounded": options.round_head,
    }
