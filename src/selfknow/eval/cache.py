"""Compute a value for each item once, however often a run is resumed or repeated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from selfknow.jobs.batches import Timed, run_batches
from selfknow.jobs.journal import Journal, digest


def cached(
    description: str,
    work: Path,
    version: Any,
    items: Sequence[Any],
    start: Callable[[], Callable[[list[Any]], Sequence[Any]]],
    batch_size: int,
    length: Callable[[Any], int] = lambda item: len(str(item)),
) -> list[Timed]:
    """`run_batches`, in the items' order. `version` is all that decides a value but its item."""
    journal, keys = Journal(work, f"computed-{digest(version)[:12]}"), list(map(digest, items))
    named = dict(zip(keys, items, strict=True))
    results = run_batches(
        journal, named, start, length=length, batch_size=batch_size, description=description
    )
    return [results[key] for key in keys]
