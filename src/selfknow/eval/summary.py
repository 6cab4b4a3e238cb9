"""Compare scoring methods on identical rows: the content of metrics.json."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from heapq import nlargest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selfknow.chat.conversation import Conversation
from selfknow.data.records import SOURCE, Record, is_cut_off, question_key, question_text, task_of
from selfknow.errors import SelfKnowError
from selfknow.eval import metrics
from selfknow.eval.estimates import Estimate, estimate, with_intervals
from selfknow.eval.metrics import Floats, Ints
from selfknow.labels.rules.questions import echoes_question

FORMAT_VERSION = 1
WITH_INTERVALS = ("auroc", "ece", "brier")
_MOST_GROUPS = 50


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
        seconds: That time for one row.
    """

    name: str
    label: str
    scores: Sequence[float | None]
    probabilities: Sequence[float | None] | None = None
    cost: float | None = None
    seconds: float | None = None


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


class ScoreMatrix:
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
    """Every metric of every method: on all rows, without echoes, and for each of `groups`.

    The first method is the reference for paired differences, and its main results are repeated
    at the top level. The result holds JSON values only.
    """
    table = ScoreMatrix(records, methods)
    cut_off = np.array(list(map(is_cut_off, records)), dtype=bool)
    echoes = np.array(
        [echoes_question(question_text(r), r.get("response") or "") for r in records], dtype=bool
    )
    questions = [question_key(record) or row for row, record in enumerate(records)]

    def describe(among: NDArray[np.bool_]) -> dict[str, Any]:
        comparison = table.compare(among)
        asked = [questions[row] for row in comparison.rows.tolist()]
        bootstrap = metrics.Bootstrap(comparison.correct, asked, seed=seed)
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
            "unscored": graded - len(asked),
            "compared": len(asked),
            "compared_questions": len(bootstrap.sizes),
        }
        return {
            "counts": counts,
            "resamples": bootstrap.resamples,
            "methods": _results(methods, comparison, bootstrap),
        }

    @cache
    def part(*members: int) -> dict[str, Any]:
        return describe(np.isin(np.arange(len(records)), members))

    overall = part(*range(len(records)))

    reference = methods[0].name if methods else None
    headline = overall["methods"].get(reference, {})
    return {
        "format_version": FORMAT_VERSION,
        "reference": reference,
        "accuracy": overall["counts"]["accuracy"],
        **{key: headline.get(key) for key in ("auroc", "auroc_interval", "ece", "brier")},
        "seed": seed,
        **overall,
        "without_echoes": part(*np.flatnonzero(~echoes).tolist()),
        **{
            key: {name: part(*members) for name, members in named.items()}
            for key, named in groups(records).items()
        },
    }


def groups(records: Sequence[Record]) -> dict[str, dict[str, list[int]]]:
    """The rows of each task, kind and source. A pooled AUROC rewards telling those apart."""
    found: dict[str, dict[str, list[int]]] = {key: {} for key in ("tasks", "kinds", "sources")}
    for row, record in enumerate(records):
        task = task_of(record)
        kind = replace(Conversation.of(record), task=task).kind
        for named, name in zip(found.values(), (task, kind, record.get(SOURCE)), strict=True):
            if name is not None:
                named.setdefault(str(name), []).append(row)
    return {
        key: dict(sorted(nlargest(_MOST_GROUPS, named.items(), key=lambda item: len(item[1]))))
        for key, named in found.items()
    }


def _results(
    methods: Sequence[Method], comparison: Comparison, bootstrap: metrics.Bootstrap
) -> dict[str, dict[str, Any]]:
    statistics = {(name, "auroc"): bootstrap.auroc(s) for name, s in comparison.scores.items()}
    for name, p in comparison.probabilities.items():
        statistics |= {(name, "ece"): bootstrap.ece(p), (name, "brier"): bootstrap.brier(p)}
    estimates = defaultdict(Estimate, estimate(bootstrap, statistics))
    for name in comparison.probabilities:
        # Resampling adds noise to every bin and so inflates ECE, at times past the measured value.
        value, draws = estimates[name, "ece"]
        estimates[name, "ece"] = Estimate(value, (draws - draws.mean() + (value or 0)).clip(0, 1))

    results: dict[str, dict[str, Any]] = {}
    for method in methods:
        name, reference = method.name, methods[0].name
        y, scores = comparison.correct, comparison.scores.get(name, ())
        known_cost = method.cost is not None and math.isfinite(method.cost)
        own = {key: estimates[name, key] for key in WITH_INTERVALS}
        for key in WITH_INTERVALS:
            other = Estimate() if name == reference else estimates[reference, key]
            own[f"{key}_difference"] = own[key] - other
        results[name] = {
            "label": method.label,
            "cost": float(method.cost or 0) if known_cost else None,
            "failed": name not in comparison.scores,
            "unscored": comparison.unscored[name],
            **with_intervals(own),
            **metrics.ranking_metrics(y if name in comparison.scores else [], scores),
            **metrics.calibration_metrics(y, comparison.probabilities.get(name)),
        }
    return results
