"""One request's work, on its way to the batching thread, and its results on their way back."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from selfknow.serve.errors import ApiError, server_error

if TYPE_CHECKING:
    from selfknow.answering.answers import Step


class Item(Protocol):
    """An answer to write or to score. `places` is how much of `batch_size` it takes up."""

    @property
    def places(self) -> float: ...

    def cancel(self) -> None: ...


T = TypeVar("T", bound=Item)
Passes = Iterator[list[tuple[Any, "Step"]]]  # what each pass of the backbone brings, item by item


class QueuedRequest(Generic[T]):
    """Made in the request's task, and closed when that ends, however it ends.

    Args:
        items: What `build` gave. Running them uses them up.
        build: Gives the same items afresh.
        run: Takes the items of several requests through the model.
        kind: Requests of one kind may share a run.
    """

    def __init__(
        self,
        items: Sequence[T],
        build: Callable[[], Sequence[T]],
        run: Callable[[Sequence[T]], Passes],
        kind: str,
    ) -> None:
        self.items, self._build, self.run, self.kind = items, build, run, kind
        self.size = sum(item.places for item in items)
        self.closed = False
        self.due = 0  # the turn from which it may begin a batch beside those that are running
        self.again = False  # its batch failed, so it is tried alone
        self._sent: list[list[str]] = [[] for _ in items]
        self._repeats: list[list[str]] = [[] for _ in items]
        self._results: asyncio.Queue[tuple[int, Step] | ApiError] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()
        task = asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: self.close())

    def close(self) -> None:
        self.closed = True
        for item in self.items:
            item.cancel()

    async def result(self) -> tuple[int, Step]:
        """The next step, with its item's index."""
        result = await self._results.get()
        if isinstance(result, ApiError):
            raise result
        return result

    def deliver(self, index: int, step: Step) -> None:
        """From the batching thread. A second try that strays from the text already sent fails."""
        if not self._repeats[index]:
            self._sent[index].append(step.text)
            self._post((index, step))
        elif self._repeats[index].pop() != step.text:
            self.fail()

    def rewind(self) -> None:
        """Make ready for a second try, in which the steps already delivered are not sent again."""
        self.items = self._build()
        self._repeats = [sent[::-1] for sent in self._sent]
        if self.closed:  # meanwhile, on the other thread
            self.close()

    def fail(self) -> None:
        self._post(server_error())
        self.close()

    def _post(self, result: tuple[int, Step] | ApiError) -> None:
        if not self.closed:
            self._loop.call_soon_threadsafe(self._results.put_nowait, result)
