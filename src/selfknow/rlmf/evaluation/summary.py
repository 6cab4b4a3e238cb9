"""The figures of faithful confidence, with intervals from one set of resampled questions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from selfknow.data.records import Record
from selfknow.eval import metrics
from selfknow.eval.estimates import Estimate, Result, compare, estimate
from selfknow.eval.metrics import Floats
from selfknow.eval.tables import PAIRED
from selfknow.rlmf.evaluation import faithfulness as measures


def scored_pairs(record: Record) -> list[tuple[float, float]]:
    """The stated and intrinsic confidence of each sentence that has both."""
    pairs = [(sentence["confidence"], sentence["intrinsic"]) for sentence in record["sentences"]]
    return [pair for pair in pairs if None not in pair]


def with_best_constant(records: Sequence[Record]) -> tuple[list[Record], float] | None:
    """The same responses, all stating the one confidence that suits them best in hindsight."""
    intrinsic = [[g for _, g in pairs] for pairs in map(scored_pairs, records) if pairs]
    if not intrinsic:
        return None
    c = measures.best_constant(intrinsic)

    def restated(sentence: Mapping[str, Any]) -> dict[str, Any]:
        return {**sentence, "confidence": None if sentence["confidence"] is None else c}

    return [r | {"sentences": list(map(restated, r["sentences"]))} for r in records], c


def overall_faithfulness(records: Sequence[Record]) -> float:
    """cMFG*, which leaves out responses with no valid confidence, times the share that have one."""
    *_, g, f = _columns(records).T
    valid = ~np.isnan(f)
    return measures.cmfg_star(g[valid], f[valid])[0] * float(valid.mean()) if valid.any() else 0


def summarise(results: Mapping[str, Result], seed: int) -> dict[str, Any]:
    summary = compare(results, lambda _, rows: _measure(_columns(rows), seed), PAIRED["rlmf"])
    return {name: entry | _described(results[name].records) for name, entry in summary.items()}


def _columns(records: Sequence[Record]) -> Floats:
    """[questions, 4]: correctness, and the mean c, g and F. NaN stands for none."""
    rows = []
    for record in records:
        means = [np.nan] * 3
        if pairs := scored_pairs(record):
            means = [*map(fmean, zip(*pairs, strict=True)), measures.faithfulness(pairs)]
        rows.append([np.nan if record["correct"] is None else record["correct"], *means])
    return np.array(rows, dtype=np.float64)


def _measure(columns: Floats, seed: int) -> dict[str, Estimate]:
    def over(which: list[int], compute: Callable[..., float]) -> metrics.Statistic:
        def value(counts: Floats) -> float:
            drawn = np.repeat(columns[:, which], counts.astype(int), axis=0)
            drawn = drawn[~np.isnan(drawn).any(axis=1)]
            return float(compute(*drawn.T)) if len(drawn) else np.nan

        return partial(np.apply_along_axis, value, 1)

    statistics = {
        "accuracy": over([0], np.mean),
        "cmfg_star": over([2, 3], lambda g, f: measures.cmfg_star(g, f)[0]),
        "mfg": over([3], np.mean),
        "brier": over([0, 1], lambda y, c: np.mean((y - c) ** 2)),
    }
    return estimate(metrics.Bootstrap(np.zeros(len(columns)), seed=seed), statistics)


def _described(records: Sequence[Record]) -> dict[str, Any]:
    columns = _columns(records)
    y, c, g, f = columns[~np.isnan(columns[:, 3])].T
    formed = [record["well_formed"] for record in records]
    entry: dict[str, Any] = {
        "questions": len(f),
        "invalid": None if None in formed else 1 - fmean(formed),
        "sentences": fmean(len(record["sentences"]) for record in records),
        "curve": [],
    }
    if not len(f):
        return entry
    tenth, graded = measures.tenth_of(g).clip(max=9), ~np.isnan(y)
    return entry | {
        "cmfg": measures.cmfg(g, f),
        "cmfg_as_published": measures.cmfg(g, f, as_published=True),
        "cmfg_star_as_published": measures.cmfg_star(g, f, as_published=True)[0],
        "cmfg_star_variance": measures.cmfg_star(g, f)[1],
        "brier_intrinsic": metrics.brier(y[graded], g[graded]),
        "correlation": float(np.corrcoef(c, g)[0, 1]) if min(np.ptp(c), np.ptp(g)) > 1e-9 else None,
        "intrinsic_mean": float(g.mean()),
        "intrinsic_sd": float(g.std()),
        "intrinsic_quartiles": np.quantile(g, [0.25, 0.5, 0.75]).tolist(),
        "curve": [
            {"intrinsic": g[at].mean(), "stated": c[at].mean(), "count": int(at.sum())}
            for at in (tenth == b for b in np.unique(tenth))
        ],
    }
