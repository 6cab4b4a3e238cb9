"""Labelled signals for fitting, from the cache or from the frozen backbone itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import TypeVar

import torch
from torch import Tensor

from selfknow.data.records import question_key
from selfknow.engines.resumable import text_key
from selfknow.engines.runner import Row, Runner
from selfknow.heads.signals import Signals, SignalSpec, response_prefix
from selfknow.jobs import processes
from selfknow.jobs.journal import digest
from selfknow.jobs.progress import progress
from selfknow.labels.sources import target
from selfknow.modeling.memory import halving, is_out_of_memory, padded_batches
from selfknow.train.cache import SignalCache

T = TypeVar("T")
_MEMORY_BYTES = 256 << 20  # of signals are kept, so that small corpora are read or computed once
_TOKEN_BUDGET = 4096  # of a micro-batch, with its padding
_LEAST_TOKENS = 16  # that a row counts as, since its summary takes room too
_CELLS_A_TOKEN = 16_384  # of attention maps, which take about the room of a large model's token
_TOKENS_A_PREFIX = 16
_MOST_PREFIXES = 4  # of one response


class Examples:
    """Graded rows, addressed by their index in `rows`.

    Attributes:
        cuts: For a row that stands for a prefix of its response, how many tokens that has.
    """

    def __init__(
        self, runner: Runner, rows: Sequence[Row], spec: SignalSpec, cache: SignalCache | None
    ) -> None:
        self.runner, self.spec, self.cache = runner, spec, cache
        self.rows: list[Row] = []
        self.keys: list[str] = []
        self.cuts: dict[int, int] = {}
        self.labels = torch.empty(0)
        self._kept: dict[int, dict[str, Tensor]] = {}
        self._room, self._budget = _MEMORY_BYTES, _TOKEN_BUDGET
        self._lengths: list[tuple[int, int]] = []  # of the prompt and of the response
        self.extend(rows)

    def extend(self, rows: Sequence[Row]) -> list[int]:
        """Add rows, and give their indices."""
        added = list(range(len(self.rows), len(self.rows) + len(rows)))
        self.rows += rows
        self.keys += [text_key(self.runner, row) for row in rows]
        self._lengths += [(t.start, t.end - t.start) for t in map(self.runner.text, rows)]
        labels = torch.tensor([target(row.record) for row in rows])
        self.labels = torch.cat([self.labels, labels])
        return added

    def add_prefixes(self, cuts: Sequence[tuple[int, int]]) -> list[int]:
        """Add the first tokens of rows, given by index and count, under the whole row's label."""
        added = self.extend([self.rows[i] for i, _ in cuts])
        self.cuts.update(zip(added, (count for _, count in cuts), strict=True))
        return added

    def add_random_prefixes(self, indices: Sequence[int], seed: int) -> list[int]:
        """Cut responses at random, so that the head learns to foresee how one will end."""
        draw, cuts = Random(seed), []
        for i in indices:
            length = self.response_length(i)
            count = int(min(length / _TOKENS_A_PREFIX, _MOST_PREFIXES) + draw.random())
            cuts += [(i, tokens) for tokens in draw.sample(range(length), count)]
        return self.add_prefixes(cuts)

    def response_length(self, index: int) -> int:
        return self.cuts.get(index, self._lengths[index][1])

    def tokens(self, index: int) -> int:
        """How much of a micro-batch's budget the row takes."""
        prompt, response = self._lengths[index]
        if self.cache is not None:  # the backbone would read the whole response, cut or not
            response = self.response_length(index)
        cells = len(self.spec.map_layers) * (self.spec.grid or 0) ** 2
        tokens = cells * self.runner.decoder.shape.heads // _CELLS_A_TOKEN
        if self.spec.hidden_layers:
            tokens += response + 1
        if self.spec.last_hidden:  # one layer, which the head narrows at once
            tokens += (prompt + response) // 4
        return max(tokens, _LEAST_TOKENS)

    def signals(self, indices: Sequence[int]) -> Signals:
        missing = [i for i in dict.fromkeys(indices) if i not in self._kept]
        fresh = dict(zip(missing, self._fetch(missing), strict=True))
        for i, sequence in fresh.items():
            self._room -= sum(tensor.nbytes for tensor in sequence.values())
            if self._room > 0:
                self._kept[i] = {name: t.to("cpu", copy=True) for name, t in sequence.items()}
        device = self.runner.decoder.device
        sequences = [fresh.get(i) or self._kept[i] for i in indices]
        return Signals.stack(
            self.spec, [{k: t.to(device) for k, t in s.items()} for s in sequences]
        )

    def questions(self, indices: Sequence[int]) -> list[str]:
        """A name for each row's question, which is short however long its passage is."""
        return [digest(question_key(self.rows[i].record)) for i in indices]

    def micro_batches(
        self, compute: Callable[[Sequence[int]], T], indices: Sequence[int]
    ) -> Iterator[T]:
        """`compute` of each run of `indices` that the token budget allows, in order.

        Running out of memory halves the budget from then on.
        """

        def attempt(batch: Sequence[int]) -> list[T]:
            try:
                return [compute(batch)]
            except Exception as error:
                if is_out_of_memory(error):
                    self._budget = len(batch) * max(map(self.tokens, batch)) // 2
                raise

        for batch in padded_batches(indices, self.tokens, self._budget):
            yield from halving(attempt, batch)

    def stream(
        self, read: Callable[[Signals], Tensor], indices: Sequence[int], description: str
    ) -> Iterator[Tensor]:
        """`read` of `indices`, in order and a few at a time. Sort them by `tokens`, to pad less.

        Processes share the work, and all get it all, on the CPU.
        """

        @torch.no_grad()
        def compute(batch: Sequence[int]) -> Tensor:
            return read(self.signals(batch)).to("cpu", copy=True)  # a view would hold its base

        batches = padded_batches(indices, self.tokens, _TOKEN_BUDGET)  # alike on every process
        rank, world = processes.rank(), processes.world_size()
        turns = range(0, len(batches), world)
        for turn in progress(turns, description, unit="batch", delay=3, disable=rank > 0):
            mine = batches[turn + rank] if turn + rank < len(batches) else []
            for parts in processes.gather(list(self.micro_batches(compute, mine))):
                yield from parts

    def map(
        self, read: Callable[[Signals], Tensor], indices: Sequence[int], description: str
    ) -> Tensor:
        """`stream` as one tensor, for a `read` that gives few numbers a row."""
        order = sorted(range(len(indices)), key=lambda i: self.tokens(indices[i]))
        parts = self.stream(read, [indices[i] for i in order], description)
        return torch.cat(list(parts))[torch.tensor(order).argsort()]

    def _fetch(self, indices: list[int]) -> list[dict[str, Tensor]]:
        if self.cache is not None:
            return [self.cache.get(self.keys[i], self.spec, self.cuts.get(i)) for i in indices]
        signals = self.runner.run([self.rows[i] for i in indices], self.spec) if indices else None
        return [
            response_prefix(whole, self.cuts[i]) if i in self.cuts else whole
            for i, whole in zip(indices, signals.unbind() if signals else [], strict=True)
        ]
