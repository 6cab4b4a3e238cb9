"""Read the metrics.json of an evaluation as a checkpoint's `results["test"]`."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any

from selfknow.errors import SelfKnowError
from selfknow.eval import metrics
from selfknow.eval.baselines.catalogue import HEAD
from selfknow.eval.results_folder import METRICS, SCORED
from selfknow.eval.summary import FORMAT_VERSION


def read_metrics(path: str | os.PathLike[str]) -> tuple[dict[str, Any], str | None]:
    """The results, and the identity of the head that they measure, if the file records it.

    `path` is the file, or the folder that `evaluate` wrote.
    """
    file = Path(path).expanduser()
    file = file / METRICS if file.is_dir() else file
    try:
        summary = json.loads(file.read_bytes())
        return _test_results(summary, file), summary.get("run", {}).get("head")
    except SelfKnowError:
        raise
    except OSError as error:
        raise SelfKnowError(f"Cannot read the metrics {file}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SelfKnowError(
            f"{file} is not a metrics.json ({error!r}). Give one that `selfknow evaluate` wrote."
        ) from error


def _test_results(summary: dict[str, Any], file: Path) -> dict[str, Any]:
    if summary["format_version"] > FORMAT_VERSION:
        raise SelfKnowError(f"{file} has a newer format version. Upgrade selfknow.")
    if "kind" in summary:
        raise SelfKnowError(
            f"{file} measures a fine-tuning, and --metrics takes a head's evaluation."
        )
    methods = {name: result for name, result in summary["methods"].items() if not result["failed"]}
    head = methods.pop(HEAD, None)
    if head is None or not summary["counts"]["compared"]:
        raise SelfKnowError(
            f"{file} holds no results for a head. Run `selfknow evaluate` on this checkpoint, "
            "with data that can be graded."
        )
    run, decisions = summary.get("run", {}), None
    if (decided := summary.get("decisions")) and decided["rows"]:
        decisions = {k: decided[k] for k in ("threshold", "rows", "share_answered", "error")}
    return {
        "data": run.get("data") or "unnamed data",
        "rows": summary["counts"]["compared"],
        "rows_trained_on": run.get("rows_trained_on"),
        "accuracy": summary["accuracy"],
        **{key: head[key] for key in ("auroc", "auroc_interval", "ece", "brier")},
        "reliability": _reliability(file.with_name(SCORED), head["brier"]),
        "baseline_auroc": {name: result["auroc"] for name, result in methods.items()},
        "decisions": decisions,
    }


def _reliability(scored: Path, brier: float) -> list[dict[str, float]] | None:
    """The bins of the rows beside the metrics, if they are the very rows that were measured."""
    try:
        with scored.open("rb") as lines:
            rows = [(row.get("correct"), row.get("p_correct")) for row in map(json.loads, lines)]
        y, p = zip(*(row for row in rows if None not in row), strict=True)
    except (OSError, ValueError):
        return None
    same = math.isclose(metrics.brier(y, p) or 0, brier, rel_tol=1e-9)
    return metrics.reliability_bins(y, p) if same else None
