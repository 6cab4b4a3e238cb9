"""Run many records through a model, keeping each finished row for a run that is resumed."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from selfknow.data.records import THOUGHT_CUT_OFF, Record
from selfknow.data.spool import Spool
from selfknow.engines.runner import Row, Runner, for_each
from selfknow.heads.signals import Signals, SignalSpec
from selfknow.jobs import processes
from selfknow.jobs.batches import finish_batches
from selfknow.jobs.journal import Journal, digest

log = logging.getLogger("selfknow")
_GENERATED = ("response", "response_ids", "finish_reason", THOUGHT_CUT_OFF)


class Sink(Protocol):
    """Keeps on disk whatever a job wants from each row's signals, under `text_key`."""

    spec: SignalSpec

    def __contains__(self, key: str, /) -> bool: ...

    def add(self, keys: Sequence[str], signals: Signals) -> None: ...

    def refresh(self) -> None: ...


def text_key(runner: Runner, row: Row) -> str:
    """Names an answered row's signals."""
    return digest(runner.identity, runner.text(row))


def with_samples(records: Sequence[Record], samples: int) -> list[Record]:
    """Give each unanswered record `samples` copies. Answered ones stay as they are."""
    expanded = []
    for record in records:
        if record.get("response") is not None:
            expanded.append(record)
            continue
        first = (record.get("sample") or 0) * samples
        for sample in range(first, first + samples):
            expanded.append(bare := record.copy())
            bare["sample"] = sample
            for name in ("correct", "p_correct"):  # neither is about a response yet to be written
                bare.pop(name, None)
            if "spans" in bare:
                bare["original_spans"] = bare.pop("spans")
    return expanded


def spooled_rows(runner: Runner, records: Sequence[Record]) -> list[Row]:
    """`runner.rows`, with their prompts and token ids on disk."""
    spool = Spool()
    return for_each(lambda record: _SpooledRow(runner.row(record), spool), records)


class _SpooledRow(Row):
    def __init__(self, row: Row, spool: Spool) -> None:
        self.record, self.key = row.record, row.key
        self._kept = spool.keep({"request": row.request})

    request: Any = property(lambda self: self._kept["request"])


def run_job(
    runner: Runner, rows: Sequence[Row], work: Path, sink: Sink | None, description: str
) -> float | None:
    """Answer the unanswered rows, and hand every row's signals to `sink`.

    Returns:
        The mean seconds that a generated row took, if any was generated, now or before a resume.
    """
    journal = Journal(work, "responses")
    batches = [[rows[i] for i in batch] for batch in runner.batches(rows)]
    generated = [row for row in rows if not row.answered]
    author = runner.author(work) if generated else ""
    _recall(author, generated, journal)
    if runner.engine_name and any(row.answered for row in generated):
        log.warning("Resuming an unfinished run. If the server's model is new, delete %s.", work)

    def is_done(row: Row) -> bool:
        return row.answered and (sink is None or text_key(runner, row) in sink)

    def finish(batch: list[Row]) -> None:
        fresh = [row for row in batch if not row.answered]
        start, end = time.perf_counter(), None
        try:
            signals = runner.run(batch, None if sink is None else sink.spec)
            end = time.perf_counter()
            # Signals first: read afresh from a stored response, they would differ by rounding.
            if sink is not None and signals is not None:
                sink.add([text_key(runner, row) for row in batch], signals)
        finally:
            seconds = {"seconds": ((end or time.perf_counter()) - start) / len(batch)}
            written = {digest(author, row.key): row.record for row in fresh if row.answered}
            journal.add({key: _generated(record) | seconds for key, record in written.items()})

    finish_batches(batches, is_done, lambda: finish, description)
    if processes.world_size() > 1:
        journal.refresh()
        _recall(author, generated, journal)
        if sink is not None:
            sink.refresh()
    times = [journal[digest(author, row.key)]["seconds"] for row in generated]
    return sum(times) / len(times) if times else None


def _recall(author: str, rows: Sequence[Row], journal: Journal) -> None:
    for row in rows:
        if not row.answered and (entry := journal.get(digest(author, row.key))):
            row.record.update(_generated(entry))


def _generated(record: Record) -> Record:
    return {name: record[name] for name in _GENERATED if name in record}
