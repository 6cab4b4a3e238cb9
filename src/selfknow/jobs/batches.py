"""The one loop over batches: resumable, shared between processes, and with a progress bar."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from selfknow.jobs import processes
from selfknow.jobs.journal import Journal, digest
from selfknow.jobs.progress import progress

log = logging.getLogger("selfknow")
T = TypeVar("T")


class Timed(NamedTuple):
    """One row's result, None if there is none, and the seconds that it took."""

    value: Any
    seconds: float


def finish_batches(
    batches: Sequence[Sequence[T]],
    is_done: Callable[[T], bool],
    start: Callable[[], Callable[[list[T]], None]],
    description: str,
) -> None:
    """Do what is left of this process's share of the batches, and wait for the other processes.

    Args:
        batches: Finished items included, so that a resumed run forms the same ones.
        start: Gives the function that does a batch. It is called only if there is work.
    """
    mine = batches[processes.rank() :: processes.world_size()]
    todo = [left for batch in mine if (left := [item for item in batch if not is_done(item)])]
    total, quiet = sum(map(len, mine)), processes.rank() > 0
    done = total - sum(map(len, todo))
    if done and not quiet:
        log.info("%s: %d of %d rows are already done.", description, done, total)
    if todo:
        finish = start()
        with progress(
            desc=description, total=total, initial=done, unit="row", disable=quiet
        ) as bar:
            for batch in todo:
                finish(batch)
                bar.update(len(batch))
    processes.barrier()


def cached(
    description: str,
    work: Path,
    version: Any,
    items: Sequence[T],
    start: Callable[[], Callable[[list[T]], Sequence[Any]]],
    batch_size: int,
    length: Callable[[T], int] = lambda item: len(str(item)),
) -> list[Timed]:
    """Compute a JSON value for each item once, however often a run is resumed or repeated.

    Args:
        version: All that decides a value but its item.
        start: Gives the function that computes a batch. It is called only if there is work, and
            is not timed, so it is the place to load a model. That function gives an exception in
            place of a value that failed, which is then None, and is tried again by the next run.
    """
    journal, keys = Journal(work, f"computed-{digest(version)[:12]}"), list(map(digest, items))
    named = dict(zip(keys, items, strict=True))
    order = sorted(named, key=lambda key: length(named[key]))
    batches = [order[i : i + batch_size] for i in range(0, len(order), batch_size)]
    failures: list[Exception] = []

    def finish(compute: Callable[[list[T]], Sequence[Any]], batch: list[str]) -> None:
        began = time.perf_counter()
        values = dict(zip(batch, compute([named[key] for key in batch]), strict=True))
        seconds = (time.perf_counter() - began) / len(batch)
        failures.extend(v for v in values.values() if isinstance(v, Exception))
        journal.add({k: (v, seconds) for k, v in values.items() if not isinstance(v, Exception)})

    finish_batches(batches, journal.__contains__, lambda: partial(finish, start()), description)
    if failures:
        log.warning("%s: %d rows failed. The first: %s", description, len(failures), failures[0])
    if processes.world_size() > 1:
        journal.refresh()
    return [Timed(*journal.get(key, (None, 0.0))) for key in keys]
