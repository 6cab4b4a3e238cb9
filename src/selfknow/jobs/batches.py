"""Compute a value for each of many items: resumable, timed and shared between processes."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tqdm.auto import tqdm

from selfknow.jobs import processes
from selfknow.jobs.journal import Journal

log = logging.getLogger("selfknow")
T = TypeVar("T")


class Timed(NamedTuple):
    """One row's result, None if there is none, and the seconds that it took."""

    value: Any
    seconds: float


def run_batches(
    journal: Journal,
    items: Mapping[str, T],
    start: Callable[[], Callable[[list[T]], Sequence[Any]]],
    *,
    length: Callable[[T], int],
    batch_size: int,
    description: str,
) -> dict[str, Timed]:
    """Compute a JSON value for each item that the journal lacks. Processes share the batches.

    Args:
        items: By a digest of all that decides the value.
        start: Gives the function that computes a batch. It is called only if there is work, and
            is not timed, so it is the place to load a model. That function gives an exception in
            place of a value that failed, which is then None, and is tried again by the next run.
    """
    keys = sorted(items, key=lambda key: length(items[key]))
    batches = [keys[i : i + batch_size] for i in range(0, len(keys), batch_size)]
    mine = batches[processes.rank() :: processes.world_size()]
    todo = [left for batch in mine if (left := [key for key in batch if key not in journal])]
    failures: list[Exception] = []
    if todo:
        compute, total, quiet = start(), sum(map(len, todo)), processes.rank() > 0
        with tqdm(desc=description, total=total, unit="row", disable=quiet) as bar:
            for batch in todo:
                began = time.perf_counter()
                values = dict(zip(batch, compute([items[key] for key in batch]), strict=True))
                seconds = (time.perf_counter() - began) / len(batch)
                failures += [v for v in values.values() if isinstance(v, Exception)]
                journal.add(
                    {k: (v, seconds) for k, v in values.items() if not isinstance(v, Exception)}
                )
                bar.update(len(batch))
    if failures:
        log.warning("%s: %d rows failed. The first: %s", description, len(failures), failures[0])
    if processes.world_size() > 1:
        processes.barrier()
        journal.refresh()
    return {key: Timed(*journal.get(key, (None, 0.0))) for key in items}
