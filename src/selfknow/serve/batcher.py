"""One thread that takes concurrent requests through the model together.

Rows cannot join a batch that has begun. So that a long answer does not hold up later requests,
several batches take turns, one pass each.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from selfknow.serve.errors import ApiError
from selfknow.serve.queueing import QueuedRequest

log = logging.getLogger("selfknow")

# An idle server gathers a burst until there is a lull in it.
LULL_SECONDS, GATHER_SECONDS = 0.01, 0.1
# A busy one makes a request wait some turns for company: many small batches would share nothing.
PATIENCE_TURNS = 8
MAX_RUNS = 8


@dataclass(eq=False)
class _Run:
    members: list[QueuedRequest[Any]]
    passes: Iterator[bool]

    @property
    def live(self) -> list[QueuedRequest[Any]]:
        return [member for member in self.members if not member.closed]


class Batcher:
    def __init__(self, batch_size: int, max_queue: int) -> None:
        self._batch_size, self._max_queue = batch_size, max_queue
        self._changed = threading.Condition()  # guards `_waiting` and `_stopped`
        self._waiting: list[QueuedRequest[Any]] = []
        self._stopped = False
        self._runs: list[_Run] = []
        self._turn = 0
        self._thread = threading.Thread(target=self._work, name="selfknow-batcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()

    def submit(self, queued: QueuedRequest[Any]) -> None:
        with self._changed:
            self._drop_closed()
            if len(self._waiting) >= self._max_queue:
                raise ApiError(429, "The queue is full. Try again shortly.", code="queue_full")
            queued.due = self._turn + PATIENCE_TURNS
            self._waiting.append(queued)
            self._changed.notify()

    def _work(self) -> None:
        while not self._stopped:
            with self._changed:
                if not self._runs:
                    self._gather()
                self._drop_closed()
                if self._waiting and self._may_begin():
                    members = self._take()
                    self._runs.append(_Run(members, _passes(members)))
            self._runs = [run for run in self._runs if self._advance(run)]
            self._turn += 1

    def _gather(self) -> None:
        self._changed.wait_for(lambda: self._waiting or self._stopped)
        deadline = time.monotonic() + GATHER_SECONDS
        while not self._batch_waits() and time.monotonic() < deadline:
            if not self._changed.wait(LULL_SECONDS):
                break

    def _drop_closed(self) -> None:
        self._waiting = [waiting for waiting in self._waiting if not waiting.closed]

    def _batch_waits(self) -> bool:
        return sum(waiting.size for waiting in self._waiting) >= self._batch_size

    def _may_begin(self) -> bool:
        """At most two batches' worth of rows are at work, which bounds the memory for caches."""
        sizes = [sum(member.size for member in run.live) for run in self._runs]
        rows = sum(min(size, self._batch_size) for size in sizes)
        ready = not self._runs or self._batch_waits() or self._waiting[0].due <= self._turn
        return ready and len(self._runs) < MAX_RUNS and rows <= self._batch_size

    def _take(self) -> list[QueuedRequest[Any]]:
        """The request that has waited longest, and those of its kind that fit beside it."""
        first, *others = self._waiting
        members, room = [first], 0 if first.again else self._batch_size - first.size
        for other in others:
            if not other.again and other.kind == first.kind and other.size <= room:
                members.append(other)
                room -= other.size
        self._waiting = [waiting for waiting in others if waiting not in members]
        return members

    def _advance(self, run: _Run) -> bool:
        """One pass; False once the run is over. A failure is pinned on its cause by trying each."""
        try:
            return bool(run.live) and next(run.passes, False)
        except Exception as error:
            if len(run.members) == 1:
                log.exception("A request failed.")
                run.members[0].fail()
            else:
                log.warning("A batch failed (%s), so its requests are tried singly.", error)
                for member in run.members:
                    member.due, member.again = self._turn, True
                with self._changed:
                    self._waiting[:0] = run.live
            return False


def _passes(members: list[QueuedRequest[Any]]) -> Iterator[bool]:
    for member in members:
        if member.again:
            member.rewind()
    owners = {item: (m, i) for m in members for i, item in enumerate(m.items)}
    for events in members[0].run(list(owners)):
        for item, step in events:
            queued, index = owners[item]
            queued.deliver(index, step)
        yield True
