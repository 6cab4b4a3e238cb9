"""`calibrate --adapt`: refit a head's probabilities to a few labelled rows of new traffic."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from scipy.special import expit

from selfknow.data.records import Record, question_mark
from selfknow.engines.readings import Reader, Readings, version_of
from selfknow.engines.resumable import run_job, text_key
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.heads.calibrator import Calibrator
from selfknow.train.platt import fit_calibrator

log = logging.getLogger("selfknow")
LEAST_ROWS = 30


def halves(rows: Sequence[Row], seed: int) -> tuple[list[Row], list[Row]]:
    """To refit on, and to certify on: half of each kind, by lot and blind to the labels."""
    by_kind = defaultdict(list)
    for row in Random(seed).sample(list(rows), len(rows)):
        by_kind[row.conversation.kind].append(row)
    dealt = [row for alike in by_kind.values() for row in alike]
    return dealt[::2], dealt[1::2]


def adapt(
    runner: Runner,
    rows: Sequence[Row],
    label: Callable[[list[Record]], None],
    name: str,
    work: Path,
) -> dict[str, Any]:
    """Replace the model's calibrator, and drop the certificate that rested on it.

    Each refit starts from training's calibrator, so nothing of an earlier one is left.
    """
    config, head = runner.model.selfknow, runner.model.require_head()
    version = version_of(head.state_dict().values(), head.settings)
    reader = Reader(head.spec, lambda signals: head(signals.to(head.device)), version)
    readings = Readings(work, {"logit": reader})
    run_job(runner, rows, work, readings, "Adapting")
    label([row.record for row in rows])
    pairs = [(readings[text_key(runner, r)]["logit"][0], r.record["correct"]) for r in rows]
    pairs = [pair for pair in pairs if None not in pair]
    if len(pairs) < LEAST_ROWS:
        raise SelfKnowError(
            f"--adapt has {len(pairs)} labelled rows to refit on, and needs {LEAST_ROWS}. With "
            "--max-error it keeps half of the rows to certify on. Label 100 to 300."
        )
    logits, y = np.array(pairs, dtype=float).T
    trained = Calibrator(**config.results.get("adapted", {}).get("from", asdict(config.calibrator)))
    config.calibrator, config.certificate = refit(trained, logits, y), None
    summary = {
        "data": name,
        "rows": len(y),
        "accuracy": float(y.mean()),
        "mean_score_before": float(expit(trained.scale * logits + trained.bias).mean()),
    }
    marks = sorted({question_mark(row.record) for row in rows})
    config.results["adapted"] = summary | {"from": asdict(trained), "questions": marks}
    return summary


def refit(trained: Calibrator, logits: np.ndarray, y: np.ndarray) -> Calibrator:
    """Platt scaling on top of `trained`, whose slope holds as far as the rows say little."""
    more = fit_calibrator(trained.scale * logits + trained.bias, y, logits=True)
    return Calibrator(more.scale * trained.scale, more.scale * trained.bias + more.bias)
