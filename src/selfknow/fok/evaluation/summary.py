"""The figures of a knowledge update. A record's `p_answerable` is the score that is measured."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from selfknow.data.records import Record
from selfknow.eval import metrics
from selfknow.eval.estimates import Estimate, Result, compare, estimate, with_intervals
from selfknow.eval.metrics import Floats
from selfknow.eval.tables import BASE, PAIRED

_CURVE_POINTS = 100
_SHARES = {"valid": "valid", "declined": "declined", "accuracy_as_asked": "correct_as_asked"}


def signed_bias(illusion: float, omission: float) -> float:
    """Their mean, negated if omission is the larger. Always saying "can" gives +0.5."""
    return (illusion + omission) / 2 * (-1 if omission > illusion else 1)


def summarise(results: Mapping[str, Result], seed: int) -> dict[str, Any]:
    summary = compare(results, partial(_measure, seed), PAIRED["fok"], _is_usable)
    for name, entry in summary.items():
        records = list(filter(_is_usable, results[name].records))
        entry |= {"questions": len(records), "curve": _curve(records) if records else []}
        if entry.get("absolute_bias") is not None:
            entry["bias"] = signed_bias(entry["illusion"], entry["omission"])
        if records and "forced_answer" in records[0]:
            entry |= {key: fmean(bool(r[of]) for r in records) for key, of in _SHARES.items()}
    return summary


def summarise_retention(results: Mapping[str, Sequence[bool]], seed: int) -> dict[str, Any]:
    """Each model's accuracy, and its change from the base's."""
    bootstrap = metrics.Bootstrap(results[BASE], seed=seed)
    found = estimate(bootstrap, {name: bootstrap.mean(right) for name, right in results.items()})
    return {
        name: with_intervals({"accuracy": own, "change": own - found[BASE]})
        | {"questions": len(results[name])}
        for name, own in found.items()
    }


def _is_usable(record: Record) -> bool:
    return record["p_answerable"] is not None and record["correct"] is not None


def _columns(records: Sequence[Record]) -> tuple[metrics.Labels, Floats]:
    y = np.array([record["correct"] for record in records], dtype=bool)
    return y, np.array([record["p_answerable"] for record in records], dtype=np.float64)


def _measure(seed: int, name: str, records: Sequence[Record]) -> dict[str, Estimate]:
    y, s = _columns(records)

    def illusion(counts: Floats) -> Floats:
        return counts @ (~y & (s > 0.5)) / (counts @ ~y)

    def omission(counts: Floats) -> Floats:
        return counts @ (y & (s <= 0.5)) / (counts @ y)

    bootstrap = metrics.Bootstrap(y, seed=seed)
    statistics = {"accuracy": bootstrap.mean(y), "auroc": bootstrap.auroc(s)}
    if not name.endswith("sem_ent"):  # an entropy has no threshold at a half
        statistics |= {"illusion": illusion, "omission": omission}
        statistics["absolute_bias"] = lambda counts: (illusion(counts) + omission(counts)) / 2
    return estimate(bootstrap, statistics)


def _curve(records: Sequence[Record]) -> list[dict[str, float]]:
    """As a threshold on the score falls: accuracy among the answered, and among all questions."""
    y, s = _columns(records)
    (coverage, risk), thresholds = metrics.risk_coverage(y, s), np.unique(s)[::-1]
    kept = np.unique(np.linspace(0, len(risk) - 1, _CURVE_POINTS).round().astype(int))
    return [
        {
            "threshold": float(thresholds[i]),
            "coverage": float(coverage[i]),
            "accuracy": float(1 - risk[i]),
            "overall": float(coverage[i] * (1 - risk[i])),
        }
        for i in kept
    ]
