"""One thread that takes concurrent requests through the model together, fairly and within a budget.

Rows cannot join a batch that has begun. So several batches are at work, and the next pass goes to
the one that has had the least time.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from selfknow.engines.grammar import SchemaError
from selfknow.serve.budget import Budget
from selfknow.serve.errors import ApiError, queue_full
from selfknow.serve.queueing import QueuedRequest, passes

log = logging.getLogger("selfknow")

# An idle server gathers a burst until there is a lull in it.
LULL_SECONDS, GATHER_SECONDS = 0.01, 0.1
# While its like are at work, a request waits for company: many small batches would share nothing.
PATIENCE_TURNS = 8
QUEUED_TOKENS = 1 << 20  # of prompts, which take memory even while they wait


@dataclass(eq=False)
class _Run:
    """A batch at work.

    Attributes:
        tokens: What it may come to hold in the cache.
        seconds: The time that it has had, counted from where the others stood when it began.
        overtook: Whether it began ahead of a request that was waiting for memory.
    """

    members: list[QueuedRequest[Any]]
    passes: Iterator[bool]
    tokens: int
    seconds: float
    overtook: bool

    @property
    def live(self) -> list[QueuedRequest[Any]]:
        return [member for member in self.members if not member.closed]


class Batcher:
    def __init__(self, batch_size: int, max_queue: int, budget: Budget) -> None:
        self._batch_size, self._max_queue, self.budget = batch_size, max_queue, budget
        self._changed = threading.Condition()  # guards `_waiting` and `_stopped`
        self._waiting: list[QueuedRequest[Any]] = []
        self._stopped = False
        self._runs: list[_Run] = []
        self._clock = 0.0
        self._thread = threading.Thread(target=self._work, name="selfknow-batcher", daemon=True)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def tokens_reserved(self) -> int:
        return sum(run.tokens for run in self._runs)

    def gauges(self) -> dict[str, tuple[str, Callable[[], float]]]:
        return {
            "requests_waiting": ("Requests in the queue.", lambda: self.waiting),
            "cache_tokens_reserved": ("By batches at work.", lambda: self.tokens_reserved),
            "cache_tokens_budget": ("The most that can be.", lambda: self.budget.tokens),
        }

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()

    def check_room(self, large: bool) -> None:
        """A queue that is full of long prompts still takes short ones."""
        with self._changed:
            self._drop_closed()
            tokens = sum(waiting.prompt_tokens for waiting in self._waiting)
            if len(self._waiting) >= self._max_queue or (large and tokens >= QUEUED_TOKENS):
                raise queue_full()

    def submit(self, queued: QueuedRequest[Any]) -> None:
        self.budget.check(queued.longest)
        with self._changed:
            self.check_room(queued.prompt_tokens * self._max_queue > QUEUED_TOKENS)
            queued.patience = PATIENCE_TURNS
            self._waiting.append(queued)
            self._changed.notify()

    def _work(self) -> None:
        while not self._stopped:
            with self._changed:
                if not self._runs:
                    self._gather()
                self._drop_closed()
                self._begin()
            if self._runs:
                self._give_turn(min(self._runs, key=lambda run: run.seconds))

    def _gather(self) -> None:
        self._changed.wait_for(lambda: self._waiting or self._stopped)
        deadline = time.monotonic() + GATHER_SECONDS
        while sum(waiting.size for waiting in self._waiting) < self._batch_size:
            if time.monotonic() > deadline or not self._changed.wait(LULL_SECONDS):
                break

    def _drop_closed(self) -> None:
        self._waiting = [waiting for waiting in self._waiting if not waiting.closed]

    def _begin(self) -> None:
        """The oldest request that is ready. Those that overtake it leave it the room it needs."""
        free, overtaking = self.budget.tokens - self.tokens_reserved, False
        left = self._waiting
        while left:
            first, members = left[0], self._company(left[0])
            full = sum(other.size for other in left if other.is_like(first)) >= self._batch_size
            left = [other for other in left if not other.is_like(first)]
            if first.patience > 0 and not full and self._alike(first):
                continue
            tokens = self.budget.reserve(
                sum(member.rows for member in members), max(member.longest for member in members)
            )
            if tokens <= free:
                self._waiting = [waiting for waiting in self._waiting if waiting not in members]
                self._runs.append(_Run(members, passes(members), tokens, self._clock, overtaking))
                return
            if not overtaking:
                taken, overtaking = sum(run.tokens for run in self._runs if run.overtook), True
                free = min(free, self.budget.tokens - tokens - taken)

    def _company(self, first: QueuedRequest[Any]) -> list[QueuedRequest[Any]]:
        """It, and those of its kind that fit beside it."""
        members = [first]
        for other in [] if first.again else self._waiting:
            alike, both = other is not first and other.is_like(first), [*members, other]
            padded = sum(m.rows for m in both) * max(m.size / m.rows for m in both)
            if alike and not other.again and padded <= self._batch_size:
                members = both
        return members

    def _alike(self, queued: QueuedRequest[Any]) -> int:
        return sum(run.members[0].is_like(queued) for run in self._runs)

    def _give_turn(self, run: _Run) -> None:
        self._clock, began = run.seconds, time.monotonic()
        goes_on = self._advance(run)
        run.seconds += time.monotonic() - began
        with self._changed:
            for waiting in self._waiting:
                if waiting.is_like(run.members[0]):
                    waiting.patience -= 1 / self._alike(waiting)
        self._runs = [other for other in self._runs if goes_on or other is not run]

    def _advance(self, run: _Run) -> bool:
        """One pass; False once the run is over. A failure is pinned on its cause by trying each."""
        try:
            return bool(run.live) and next(run.passes, False)
        except Exception as error:
            if len(run.members) == 1 and isinstance(error, SchemaError):
                run.members[0].fail(ApiError(400, str(error), param="response_format"))
            elif len(run.members) == 1:
                log.exception("A request failed.")
                run.members[0].fail()
            else:
                log.warning("A batch failed (%s), so its requests are tried singly.", error)
                for member in run.members:
                    member.patience, member.again = 0, True
                with self._changed:
                    self._waiting[:0] = run.live
            return False
