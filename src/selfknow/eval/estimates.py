"""Figures that keep their bootstrap draws, so that a difference has a paired interval."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from selfknow.eval import metrics
from selfknow.eval.metrics import Floats


class Estimate(NamedTuple):
    """A value, and its value in each resample."""

    value: float | None
    draws: Floats


def minus(a: Estimate, b: Estimate) -> Estimate:
    value = None if a.value is None or b.value is None else a.value - b.value
    return Estimate(value, a.draws - b.draws)


def stated(figures: Mapping[str, Estimate]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, figure in figures.items():
        values[key], values[f"{key}_interval"] = figure.value, metrics.interval(figure.draws)
    return values
