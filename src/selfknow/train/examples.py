"""Labelled signals for fitting, from the cache or from the frozen backbone itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from tqdm.auto import tqdm

from selfknow.data.records import question_key
from selfknow.engines.resumable import text_key
from selfknow.engines.runner import Row, Runner
from selfknow.heads.signals import Signals, SignalSpec, response_prefix
from selfknow.jobs import processes
from selfknow.train.cache import SignalCache

_MEMORY_BYTES = 4 << 30  # signals kept in memory, so that small corpora are read or computed once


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
        self._room = _MEMORY_BYTES
        self.extend(rows)

    def extend(self, rows: Sequence[Row]) -> list[int]:
        """Add rows, and give their indices."""
        added = list(range(len(self.rows), len(self.rows) + len(rows)))
        self.rows += rows
        self.keys += [text_key(self.runner, row) for row in rows]
        labels = torch.tensor([float(row.record["correct"]) for row in rows])
        self.labels = torch.cat([self.labels, labels])
        return added

    def add_prefixes(self, cuts: Sequence[tuple[int, int]]) -> list[int]:
        """Add the first tokens of rows, given by index and count, under the whole row's label."""
        added = self.extend([self.rows[i] for i, _ in cuts])
        self.cuts.update(zip(added, (count for _, count in cuts), strict=True))
        return added

    def response_length(self, index: int) -> int:
        if index in self.cuts:
            return self.cuts[index]
        text = self.runner.text(self.rows[index])
        return text.end - text.start

    def signals(self, indices: Sequence[int]) -> Signals:
        missing = [i for i in dict.fromkeys(indices) if i not in self._kept]
        fresh = dict(zip(missing, self._fetch(missing), strict=True))
        for i, sequence in fresh.items():
            if i in self.cuts:
                fresh[i] = sequence = response_prefix(sequence, self.cuts[i])
            self._room -= sum(tensor.nbytes for tensor in sequence.values())
            if self._room > 0:
                self._kept[i] = {name: t.to("cpu", copy=True) for name, t in sequence.items()}
        device = self.runner.model.model.device
        sequences = [fresh.get(i) or self._kept[i] for i in indices]
        return Signals.stack(
            self.spec, [{k: t.to(device) for k, t in s.items()} for s in sequences]
        )

    def questions(self, indices: Sequence[int]) -> list[str]:
        return [question_key(self.rows[i].record) for i in indices]

    @torch.no_grad()
    def map(
        self, read: Callable[[Signals], Tensor], indices: Sequence[int], description: str
    ) -> Tensor:
        """`read` of each of `indices`, on the CPU. Processes share the work, and all get it all."""
        batches = self.runner.batches([self.rows[i] for i in indices])
        mine = batches[processes.rank() :: processes.world_size()]
        bar = tqdm(mine, description, unit="batch", delay=3, disable=processes.rank() > 0)
        parts = [(batch, read(self.signals([indices[i] for i in batch])).cpu()) for batch in bar]
        parts = [part for shard in processes.gather(parts) for part in shard]
        order = torch.tensor([i for batch, _ in parts for i in batch]).argsort()
        return torch.cat([values for _, values in parts])[order]

    def _fetch(self, indices: list[int]) -> list[dict[str, Tensor]]:
        if self.cache is not None:
            return [self.cache.get(self.keys[i], self.spec) for i in indices]
        signals = self.runner.run([self.rows[i] for i in indices], self.spec) if indices else None
        return signals.unbind() if signals else []
