"""Compare scoring methods on identical rows: the content of metrics.json, and its text form."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selfknow.data.parsing import echoes_question
from selfknow.data.records import Record, question_key, question_text, task_of
from selfknow.errors import SelfKnowError
from selfknow.eval import metrics
from selfknow.eval.decisions import decisions_note
from selfknow.eval.escalation import escalation_note
from selfknow.eval.metrics import Floats, Ints

FORMAT_VERSION = 1
WITH_INTERVALS = ("auroc", "ece", "brier")


@dataclass(frozen=True)
class Method:
    """One way of telling right answers from wrong ones, and what it said of each record.

    Attributes:
        name: Its key in metrics.json.
        label: What tables call it.
        scores: One for each record, higher where the answer is more likely to be right. None,
            NaN or an infinity marks a row on which the method failed.
        probabilities: Likewise, or None for a method that gives no probability.
        cost: Its time as a multiple of the time of generation, if that is known.
    """

    name: str
    label: str
    scores: Sequence[float | None]
    probabilities: Sequence[float | None] | None = None
    cost: float | None = None


@dataclass(frozen=True)
class Comparison:
    """The rows that are graded and that every working method scored, and the values on them.

    Attributes:
        rows: Their positions among the records.
        scores: By method name. A method that failed is absent: the first if it scored no graded
            row, and any other if it scored under half of them.
        probabilities: The same, for the methods that give them.
        unscored: For each method, how many graded rows it did not score.
    """

    rows: Ints
    correct: NDArray[np.bool_]
    scores: dict[str, Floats]
    probabilities: dict[str, Floats]
    unscored: dict[str, int]


class Table:
    """Labels and scores as arrays over all records, with NaN for whatever is missing."""

    def __init__(self, records: Sequence[Record], methods: Sequence[Method]) -> None:
        if len({method.name for method in methods}) < len(methods):
            raise SelfKnowError(f"Methods need distinct names, not {[m.name for m in methods]}.")
        labels = [record.get("correct") for record in records]
        for row, label in enumerate(labels, 1):
            if label not in (True, False, None):
                raise SelfKnowError(f"Row {row}: correct is {label!r}, not true, false or null.")
        self.correct = np.array(labels, dtype=np.float64)
        self.scores = {m.name: self._column(m.name, m.scores) for m in methods}
        self.probabilities = {
            m.name: self._column(m.name, m.probabilities)
            for m in methods
            if m.probabilities is not None
        }
        for name, p in self.probabilities.items():
            if ((p < 0) | (p > 1)).any():
                raise SelfKnowError(f"Method {name!r} gave a probability outside 0 to 1.")

    def _column(self, name: str, values: Sequence[float | None]) -> Floats:
        if len(values) != len(self.correct):
            raise SelfKnowError(
                f"Method {name!r} gave {len(values)} values for {len(self.correct)} records."
            )
        column = np.array(values, dtype=np.float64)
        return np.where(np.isfinite(column), column, np.nan)

    def compare(self, among: NDArray[np.bool_] | bool = True) -> Comparison:
        graded = among & ~np.isnan(self.correct)
        total, first = int(graded.sum()), next(iter(self.scores), None)

        def enough(name: str, column: Floats) -> bool:
            scored = int((~np.isnan(column[graded])).sum())
            return 2 * scored >= total or (name == first and scored > 0)

        def working(columns: Mapping[str, Floats]) -> dict[str, Floats]:
            return {name: column for name, column in columns.items() if enough(name, column)}

        scores = working(self.scores)
        probabilities = working({n: p for n, p in self.probabilities.items() if n in scores})
        kept, unscored = graded.copy(), {}
        for name, column in self.scores.items():
            missing = graded & (np.isnan(column) | np.isnan(probabilities.get(name, column)))
            unscored[name] = int(missing.sum())
            if name in scores:
                kept &= ~missing
        return Comparison(
            rows=np.flatnonzero(kept),
            correct=self.correct[kept] == 1,
            scores={name: column[kept] for name, column in scores.items()},
            probabilities={name: column[kept] for name, column in probabilities.items()},
            unscored=unscored,
        )


def summarise(
    records: Sequence[Record], methods: Sequence[Method], *, seed: int = 0
) -> dict[str, Any]:
    """Every metric of every method: on all rows, without echoes, and for each task.

    The first method is the reference for paired differences, and its main results are repeated
    at the top level. The result holds JSON values only.
    """
    table = Table(records, methods)
    cut_off = np.array([r.get("finish_reason") == "length" for r in records], dtype=bool)
    echoes = np.array(
        [echoes_question(question_text(r), r.get("response") or "") for r in records], dtype=bool
    )
    questions = [question_key(record) or row for row, record in enumerate(records)]
    tasks = np.array([task_of(record) for record in records])

    def describe(among: NDArray[np.bool_]) -> dict[str, Any]:
        comparison = table.compare(among)
        groups = [questions[row] for row in comparison.rows.tolist()]
        bootstrap = metrics.Bootstrap(comparison.correct, groups, seed=seed)
        rows, graded = int(among.sum()), int((~np.isnan(table.correct[among])).sum())
        correct = int(np.nansum(table.correct[among]))
        counts = {
            "rows": rows,
            "graded": graded,
            "ungraded": rows - graded,
            "correct": correct,
            "accuracy": correct / graded if graded else None,
            "cut_off": int(cut_off[among].sum()),
            "echoes": int(echoes[among].sum()),
            "unscored": graded - len(groups),
            "compared": len(groups),
            "compared_questions": len(bootstrap.sizes),
        }
        return {
            "counts": counts,
            "resamples": bootstrap.resamples,
            "methods": _results(methods, comparison, bootstrap),
        }

    overall = describe(np.ones(len(records), dtype=bool))

    def part(among: NDArray[np.bool_]) -> dict[str, Any]:
        return overall if among.all() else describe(among)

    reference = methods[0].name if methods else None
    headline = overall["methods"].get(reference, {})
    return {
        "format_version": FORMAT_VERSION,
        "reference": reference,
        "accuracy": overall["counts"]["accuracy"],
        **{key: headline.get(key) for key in ("auroc", "auroc_interval", "ece", "brier")},
        "seed": seed,
        **overall,
        "without_echoes": part(~echoes),
        "tasks": {task: part(tasks == task) for task in np.unique(tasks).tolist()},
    }


def _results(
    methods: Sequence[Method], comparison: Comparison, bootstrap: metrics.Bootstrap
) -> dict[str, dict[str, Any]]:
    statistics = {(name, "auroc"): bootstrap.auroc(s) for name, s in comparison.scores.items()}
    for name, p in comparison.probabilities.items():
        statistics |= {(name, "ece"): bootstrap.ece(p), (name, "brier"): bootstrap.brier(p)}
    resampled = dict(zip(statistics, bootstrap.run(list(statistics.values())), strict=True))
    for name, p in comparison.probabilities.items():
        # Resampling adds noise to every bin and so inflates ECE, at times past the measured value.
        errors, measured = resampled[name, "ece"], metrics.ece(comparison.correct, p) or 0.0
        resampled[name, "ece"] = (errors - errors.mean() + measured).clip(0, 1)

    results: dict[str, dict[str, Any]] = {}
    for method in methods:
        name, reference = method.name, methods[0].name
        y, scores = comparison.correct, comparison.scores.get(name)
        known_cost = method.cost is not None and math.isfinite(method.cost)
        result = results[name] = {
            "label": method.label,
            "cost": float(method.cost or 0) if known_cost else None,
            "failed": scores is None,
            "unscored": comparison.unscored[name],
            **(
                metrics.ranking_metrics([], [])
                if scores is None
                else metrics.ranking_metrics(y, scores)
            ),
            **metrics.calibration_metrics(y, comparison.probabilities.get(name)),
        }
        for key in WITH_INTERVALS:
            value, base = result[key], results[reference][key]
            paired = name != reference and value is not None and base is not None
            own = resampled.get((name, key), np.empty(0))
            result[f"{key}_interval"] = metrics.interval(own)
            result[f"{key}_difference"] = value - base if paired else None
            result[f"{key}_difference_interval"] = (
                metrics.interval(own - resampled[reference, key]) if paired else None
            )
    return results


def format_value(value: float | None, spec: str = ".3f") -> str:
    return "undefined" if value is None else format(value, spec)


def format_interval(interval: Sequence[float] | None, spec: str = ".3f") -> str:
    return "" if interval is None else f"[{interval[0]:{spec}}, {interval[1]:{spec}}]"


def format_cost(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "<0.01x" if cost < 0.01 else f"{cost:.2f}x"


def left_out(part: Mapping[str, Any]) -> str:
    """A sentence on the rows that a part of a summary does not compare, or "" if it has none."""
    counts, reasons = part["counts"], []
    if counts["ungraded"]:
        reasons.append(f"{counts['ungraded']:,} ungraded")
    if counts["unscored"]:
        culprits = ", ".join(
            f"{result['label']}: {result['unscored']:,}"
            for result in part["methods"].values()
            if result["unscored"] and not result["failed"]
        )
        reasons.append(f"{counts['unscored']:,} that a method could not score ({culprits})")
    return f"Rows left out: {'; '.join(reasons)}." if reasons else ""


def overlap_note(run: Mapping[str, Any], rows: int) -> str:
    """A sentence on the rows that the head was trained on, or "" if none is known."""
    if not (met := run.get("rows_trained_on")):
        return ""
    return (
        f"The head was fitted or calibrated on the questions of {met:,} of these {rows:,} rows, "
        "so its results are optimistic. Evaluate on other questions."
    )


def slices(summary: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The parts of a summary that differ from the whole, by heading."""
    parts = {"Without echoes": summary["without_echoes"]} if summary["counts"]["echoes"] else {}
    if len(summary["tasks"]) > 1:
        parts |= {f"Task {task}": part for task, part in summary["tasks"].items()}
    return parts


def format_summary(summary: Mapping[str, Any]) -> str:
    """Plain-text tables: one for all rows, then one for each slice that differs from them."""
    parts = {"All rows": summary} | slices(summary)
    tables = [_format_part(heading, part) for heading, part in parts.items()]
    note = overlap_note(summary.get("run", {}), summary["counts"]["rows"])
    acts = decisions_note(summary.get("decisions")), escalation_note(summary.get("escalation"))
    return "\n\n".join(filter(None, [*tables, *acts, note]))


def _format_part(heading: str, part: Mapping[str, Any]) -> str:
    counts = part["counts"]
    rows = [["Method", "AUROC [95%]", "Difference [95%]", "ECE", "Brier", "Cost"]]
    for index, result in enumerate(part["methods"].values()):
        if result["failed"]:
            scored = counts["graded"] - result["unscored"]
            verdict = f"failed (scored {scored:,})" if scored else "failed"
            rows.append([result["label"], verdict, "", "", "", ""])
            continue
        auroc, difference = (
            f"{format_value(result[key], spec)} {format_interval(result[key + '_interval'], spec)}"
            for key, spec in (("auroc", ".3f"), ("auroc_difference", "+.3f"))
        )
        rows.append(
            [
                result["label"],
                auroc,
                difference if index else "reference",
                format_value(result["ece"]),
                format_value(result["brier"]),
                format_cost(result["cost"]),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        f"{heading}: {counts['rows']:,} ({counts['graded']:,} graded, {counts['compared']:,} "
        f"compared, {counts['cut_off']:,} cut off, {counts['echoes']:,} echoing the question), "
        f"accuracy {format_value(counts['accuracy'], '.1%')}",
        left_out(part),
        *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
    ]
    return "\n".join(filter(None, lines))
