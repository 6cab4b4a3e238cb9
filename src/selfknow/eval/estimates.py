"""Figures that keep their bootstrap draws, so that a difference has a paired interval."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from selfknow.data.records import Record
from selfknow.eval.metrics import Bootstrap, Floats, Statistic, interval

K = TypeVar("K")


class Estimate(NamedTuple):
    """A value, None if it is undefined; and its value in each resample."""

    value: float | None = None
    draws: Floats = np.empty(0)

    def __sub__(self, other: Estimate) -> Estimate:
        if self.value is None or other.value is None:
            return Estimate()
        return Estimate(self.value - other.value, self.draws - other.draws)


class Result(NamedTuple):
    """One model's record for each question of a set, and the results that it is compared with."""

    label: str
    records: Sequence[Record]
    against: Sequence[str] = ()


def estimate(bootstrap: Bootstrap, statistics: Mapping[K, Statistic]) -> dict[K, Estimate]:
    """Equal seeds and numbers of groups give equal resamples, which is what pairs two estimates."""
    with np.errstate(invalid="ignore"):
        whole = np.ones((1, len(bootstrap.sizes)))
        values = [statistic(whole).item() for statistic in statistics.values()]
    found = zip(statistics, values, bootstrap.run(list(statistics.values())), strict=True)
    return {key: Estimate(None if np.isnan(value) else value, draws) for key, value, draws in found}


def with_intervals(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    """As metrics.json holds them."""
    values: dict[str, Any] = {}
    for key, (value, draws) in estimates.items():
        values[key], values[f"{key}_interval"] = value, interval(draws)
    return values


def compare(
    results: Mapping[str, Result],
    measure: Callable[[str, list[Record]], dict[str, Estimate]],
    paired: Iterable[str],
    usable: Callable[[Record], bool] = bool,
) -> dict[str, dict[str, Any]]:
    """Each result's figures, and the differences in the `paired` ones on the questions shared.

    `measure` takes a result's name and some of its `usable` records.
    """

    @cache
    def on(name: str, rows: frozenset[int]) -> dict[str, Estimate]:
        return measure(name, [results[name].records[i] for i in sorted(rows)]) if rows else {}

    def differences(*names: str) -> dict[str, Any]:
        ours, theirs = (on(name, rows[names[0]] & rows[names[1]]) for name in names)
        return with_intervals({k: ours[k] - theirs[k] for k in paired if k in ours and k in theirs})

    rows = {
        name: frozenset(i for i, record in enumerate(result.records) if usable(record))
        for name, result in results.items()
    }
    return {
        name: {"label": result.label, **with_intervals(on(name, rows[name]))}
        | {"differences": {other: differences(name, other) for other in result.against}}
        for name, result in results.items()
    }
