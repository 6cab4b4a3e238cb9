"""One request's work, on its way to the batching thread, and its results on their way back."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from selfknow.serve.errors import ApiError, server_error

if TYPE_CHECKING:
    from selfknow.answering.answers import Step


class Item(Protocol):
    """An answer to write or to score. `Job` says what each figure means."""

    @property
    def places(self) -> float: ...

    @property
    def size(self) -> int: ...

    @property
    def tokens(self) -> int: ...

    @property
    def prompt_tokens(self) -> int: ...

    def cancel(self) -> None: ...


_SHORT, _FEW = 256, 8  # tokens, and rows
T = TypeVar("T", bound=Item)
Passes = Iterator[list[tuple[Any, "Step"]]]  # what each pass of the backbone brings, item by item


class QueuedRequest(Generic[T]):
    """Made in the request's task, and closed when that ends, however it ends.

    Args:
        items: What `build` gave. Running them uses them up.
        build: Gives the same items afresh.
        run: Takes the items of several requests through the model.
        kind: Requests of one kind may share a run, if they are of like length and number.
    """

    def __init__(
        self,
        items: Sequence[T],
        build: Callable[[], Sequence[T]],
        run: Callable[[Sequence[T]], Passes],
        kind: str,
    ) -> None:
        self.items, self._build, self.run = items, build, run
        self.size, self.rows = sum(item.places for item in items), sum(item.size for item in items)
        self.longest = max(item.tokens for item in items)
        self.prompt_tokens = sum(item.size * item.prompt_tokens for item in items)
        self._kind = kind, self.rows > _FEW
        prompt = max(item.prompt_tokens for item in items)
        self._lengths = max(prompt, _SHORT), max(self.longest, 2 * _SHORT)
        self.closed = False
        self.patience = 0.0  # the turns that it will still wait for company
        self.again = False  # its batch failed, so it is tried alone
        self._sent: list[list[str]] = [[] for _ in items]
        self._repeats: list[list[str]] = [[] for _ in items]
        self._results: asyncio.Queue[tuple[int, Step] | ApiError] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()
        task = asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: self.close())

    def is_like(self, other: QueuedRequest[Any]) -> bool:
        """A batch is padded to its longest prompt, and moves at the pace of all its rows."""
        ratios = (own / theirs for own, theirs in zip(self._lengths, other._lengths, strict=True))
        return self._kind == other._kind and all(0.5 <= ratio <= 2 for ratio in ratios)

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

    def fail(self, error: ApiError | None = None) -> None:
        self._post(error or server_error())
        self.close()

    def _post(self, result: tuple[int, Step] | ApiError) -> None:
        if not self.closed:
            self._loop.call_soon_threadsafe(self._results.put_nowait, result)


class Scheduler(Protocol):
    """Takes requests through the model."""

    def gauges(self) -> Mapping[str, tuple[str, Callable[[], float]]]:
        """For `/metrics`: each one's name, its meaning and its reader."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def check_room(self, large: bool) -> None: ...

    def submit(self, queued: QueuedRequest[Any]) -> None: ...


def passes(members: list[QueuedRequest[Any]]) -> Iterator[bool]:
    """Run the requests together, and deliver what each pass brings."""
    for member in members:
        if member.again:
            member.rewind()
    owners = {item: (m, i) for m in members for i, item in enumerate(m.items)}
    for events in members[0].run(list(owners)):
        for item, step in events:
            queued, index = owners[item]
            queued.deliver(index, step)
        yield True
