"""Answer rows, grade them, and run every baseline on them, timing each."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from selfknow.data.records import Record
from selfknow.engines.readings import (
    Reader,
    Readings,
    familiarity_readers,
    note_readings,
    unless_empty,
)
from selfknow.engines.resumable import Sink, run_job, text_key
from selfknow.engines.runner import Row, Runner
from selfknow.eval.baselines.base import Baseline
from selfknow.eval.baselines.catalogue import HEAD
from selfknow.eval.summary import Method
from selfknow.heads.signals import Signals
from selfknow.jobs.batches import Timed
from selfknow.jobs.journal import Journal, digest


@dataclass(frozen=True)
class HeadEvaluator:
    """What all the rows of a run share.

    Attributes:
        label: Sets each record's `correct` in place.
        others: Readers that are no baseline. `found` gets what they read of each row.
    """

    runner: Runner
    work: Path
    label: Callable[[Sequence[Record]], None]
    others: Mapping[str, Reader] = field(default_factory=dict)
    found: list[dict[str, Any]] = field(default_factory=list)

    def measure(
        self, rows: Sequence[Row], baselines: Sequence[Baseline], also: Sink | None = None
    ) -> tuple[list[Method], float | None]:
        """Fill in responses and labels, and score them. `also` gets the signals too.

        Returns each baseline's results, and the mean seconds of a generated row, if there is one.
        """
        runner, work = self.runner, self.work
        readers = {b.name: b.source for b in baselines if isinstance(b.source, Reader)}
        readings = Readings(work, {**readers, **self.others, **familiarity_readers(runner.model)})
        sinks: list[Sink] = [readings] if also is None else [readings, also]

        # A stored response, or one from a server, needs a pass of its own to give its signals.
        served = bool(runner.engine_name)
        needs_pass = [served or row.answered for row in rows]
        unanswered = [row for row in rows if not row.answered]
        generation = run_job(
            runner, unanswered, work, None if served else _Sinks(sinks), "Generating"
        )
        passes = _TimedPasses(sinks, work)
        apart = [row for row, needed in zip(rows, needs_pass, strict=True) if needed]
        run_job(runner, apart, work, passes, "Scoring")
        note_readings(runner, rows, readings)
        self.label([row.record for row in rows])

        keys = [text_key(runner, row) for row in rows]
        self.found[:] = [{name: readings[key][name][0] for name in self.others} for key in keys]
        extra = [passes.seconds[k] if n else 0.0 for k, n in zip(keys, needs_pass, strict=True)]
        methods = []
        for baseline in baselines:
            if isinstance(baseline.source, Reader):
                read = [readings[key][baseline.name] for key in keys]
                if baseline.name == HEAD:
                    pairs = zip(rows, read, strict=True)
                    read = [(unless_empty(row.record, p), s) for row, (p, s) in pairs]
                timed = [Timed(v, s + more) for (v, s), more in zip(read, extra, strict=True)]
            else:
                timed = baseline.source(rows, work)
            methods.append(_as_method(baseline, timed, generation))
        return methods, generation


def _as_method(baseline: Baseline, results: Sequence[Timed], generation: float | None) -> Method:
    """Its time is the mean over the rows that it finished."""
    scores = [result.value for result in results]
    times = [seconds for value, seconds in results if value is not None or seconds]
    seconds = sum(times) / len(times) if times else None
    cost = seconds / generation if seconds is not None and generation else None
    return Method(
        baseline.name, baseline.label, scores, baseline.probabilities(scores), cost, seconds
    )


class _Sinks:
    """Several sinks, fed by one pass."""

    def __init__(self, sinks: Sequence[Sink]) -> None:
        self._sinks = sinks
        self.spec = reduce(or_, (sink.spec for sink in sinks))

    def __contains__(self, key: str, /) -> bool:
        return all(key in sink for sink in self._sinks)

    def add(self, keys: Sequence[str], signals: Signals) -> None:
        for sink in self._sinks:
            sink.add(keys, signals)

    def refresh(self) -> None:
        for sink in self._sinks:
            sink.refresh()


class _TimedPasses(_Sinks):
    """Also keeps how long each batch was waited for, which is the time of its pass."""

    def __init__(self, sinks: Sequence[Sink], work: Path) -> None:
        super().__init__(sinks)
        self.seconds = Journal(work, f"passes-{digest(self.spec)[:12]}")
        self._waiting_since = time.perf_counter()

    def __contains__(self, key: str, /) -> bool:
        self._waiting_since = time.perf_counter()  # a job asks this just before its first pass
        return key in self.seconds and super().__contains__(key)

    def add(self, keys: Sequence[str], signals: Signals) -> None:
        signals.rows.tolist()  # waits for a GPU to finish
        seconds = (time.perf_counter() - self._waiting_since) / len(keys)
        self.seconds.add(dict.fromkeys(keys, seconds))
        super().add(keys, signals)
        self._waiting_since = time.perf_counter()

    def refresh(self) -> None:
        self.seconds.refresh()
        super().refresh()
