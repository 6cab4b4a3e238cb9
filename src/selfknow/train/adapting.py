"""`calibrate --adapt`: refit a head's probabilities to a few labelled rows of new traffic."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from scipy.special import logit

from selfknow.data.records import Record, question_mark
from selfknow.engines.readings import head_reader, score_rows
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.heads.calibrator import NEAREST
from selfknow.train.platt import fit_calibrator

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
    """Platt scaling of the final `p_correct`. It replaces an earlier one, and any certificate."""
    config, records = runner.model.selfknow, [row.record for row in rows]
    config.adaptation = config.certificate = None
    score_rows(runner, rows, head_reader(runner.model), work)
    label(records)
    # An empty answer's 0 is no estimate, and stays as it is.
    usable = [r for r in records if r["p_correct"] and r["correct"] is not None]
    pairs = [(r["p_correct"], r["correct"]) for r in usable]
    if len(pairs) < LEAST_ROWS:
        raise SelfKnowError(
            f"--adapt has {len(pairs)} labelled rows to refit on, and needs {LEAST_ROWS}. With "
            "--max-error it keeps half of the rows to certify on. Label 100 to 300."
        )
    p, y = np.array(pairs, dtype=float).T
    config.adaptation = fit_calibrator(logit(p.clip(NEAREST, 1 - NEAREST)), y, logits=True)
    summary = {
        "data": name,
        "rows": len(y),
        "accuracy": float(y.mean()),
        "mean_score_before": float(p.mean()),
    }
    config.results["adapted"] = summary | {"questions": sorted(set(map(question_mark, records)))}
    return summary
