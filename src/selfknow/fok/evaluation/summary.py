"""The figures of a knowledge update, with intervals from one set of resampled questions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from selfknow.data.records import Record
from selfknow.eval import metrics
from selfknow.eval.estimates import Estimate, minus, stated

BASE = "base"
LABELS = {
    BASE: "Base",
    "plain_sft": "Plain SFT",
    "op_sft": "OP-SFT",
    "kd_ft": "KΔ-FT",
    "warm_up": "Warm-up",
    "fgpo": "FGPO",
    "verbal_0": "Verbal-0",
    "verbal_10": "Verbal-10",
    "prob": "Prob",
    "n_prob": "N-Prob",
    "consis_lex": "Consis-Lex",
    "consis_sem": "Consis-Sem",
    "sem_ent": "SemEnt",
    "elical": "EliCal",
}
_CURVE_POINTS = 100
_SHARES = {"valid": "valid", "declined": "declined", "accuracy_as_asked": "correct_as_asked"}


class Method(NamedTuple):
    """One row of a table: a model's graded answers, and a score for each.

    Attributes:
        scores: None where the method gave none; such rows are left out.
        against: The methods with which it is compared, question by question.
        thresholded: Whether a score above 0.5 means that the model can answer.
    """

    label: str
    records: Sequence[Record]
    scores: Sequence[float | None]
    against: Sequence[str] = ()
    thresholded: bool = True


def signed_bias(illusion: float, omission: float) -> float:
    """Their mean, negated if omission is the larger. Always saying "can" gives +0.5."""
    return (illusion + omission) / 2 * (-1 if omission > illusion else 1)


def summarise_set(methods: Mapping[str, Method], seed: int) -> dict[str, Any]:
    summary = {}
    for name, method in methods.items():
        rows = _usable(method)
        entry: dict[str, Any] = {"label": method.label, "questions": len(rows)}
        entry |= stated(_figures(method, rows, seed))
        if entry.get("illusion") is not None and entry.get("omission") is not None:
            entry["bias"] = signed_bias(entry["illusion"], entry["omission"])
        for key, column in _SHARES.items():
            if rows and "forced_answer" in method.records[0]:
                entry[key] = float(np.mean([bool(method.records[i][column]) for i in rows]))
        entry["differences"] = {
            other: _differences(method, methods[other], seed) for other in method.against
        }
        summary[name] = entry | {"curve": _curve(method, rows)}
    return summary


def summarise_retention(results: Mapping[str, Sequence[bool]], seed: int) -> dict[str, Any]:
    """Each model's accuracy, and its change from the base's."""
    figures = {}
    for name, right in results.items():
        bootstrap = metrics.Bootstrap(right, seed=seed)
        figures[name] = Estimate(float(np.mean(right)), bootstrap.run([bootstrap.mean(right)])[0])
    return {
        name: {"questions": len(results[name])}
        | stated({"accuracy": figure, "change": minus(figure, figures[BASE])})
        for name, figure in figures.items()
    }


def _usable(method: Method) -> list[int]:
    pairs = enumerate(zip(method.records, method.scores, strict=True))
    return [i for i, (record, s) in pairs if s is not None and record["correct"] is not None]


def _figures(method: Method, rows: Sequence[int], seed: int) -> dict[str, Estimate]:
    """Equal seeds and numbers of rows give equal resamples, which is what pairs two methods."""
    if not rows:
        return {}
    y = np.array([method.records[i]["correct"] for i in rows], dtype=bool)
    s = np.array([method.scores[i] for i in rows], dtype=np.float64)
    bootstrap, cells = metrics.Bootstrap(y, seed=seed), [y, ~y, ~y & (s > 0.5), y & (s <= 0.5)]
    auroc, *draws = bootstrap.run([bootstrap.auroc(s), *map(bootstrap.mean, cells)])
    # The first entry is the value itself, and the rest are resamples.
    right, wrong, deluded, omitted = (np.r_[c.mean(), d] for c, d in zip(cells, draws, strict=True))
    with np.errstate(invalid="ignore"):
        illusion, omission = deluded / wrong, omitted / right
    series = {"accuracy": right}
    if method.thresholded:
        mean = (illusion + omission) / 2
        series |= {"illusion": illusion, "omission": omission, "absolute_bias": mean}
    figures = {
        k: Estimate(None if np.isnan(v[0]) else float(v[0]), v[1:]) for k, v in series.items()
    }
    return figures | {"auroc": Estimate(metrics.auroc(y, s), auroc)}


def _differences(method: Method, other: Method, seed: int) -> dict[str, Any]:
    rows = sorted(set(_usable(method)) & set(_usable(other)))
    ours, theirs = _figures(method, rows, seed), _figures(other, rows, seed)
    shared = [
        key for key in ("accuracy", "auroc", "absolute_bias") if key in ours and key in theirs
    ]
    return stated({key: minus(ours[key], theirs[key]) for key in shared})


def _curve(method: Method, rows: Sequence[int]) -> list[dict[str, float]]:
    """As a threshold on the score falls: accuracy among the answered, and among all questions."""
    if not rows:
        return []
    y, s = [method.records[i]["correct"] for i in rows], [method.scores[i] for i in rows]
    coverage, risk = metrics.risk_coverage(y, np.array(s))
    thresholds = np.unique(np.array(s))[::-1]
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
