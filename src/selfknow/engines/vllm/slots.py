"""The head's state for many requests, in tensors that are allocated once.

A step is one batched update. It has no loop over requests, and never waits on the device.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from selfknow.engines.vllm.source_slots import SourceSlots, to_device
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.signals import Signals, SignalSpec
from selfknow.modeling.collect import token_confidence

SPARE = 0  # the slot of every request that has none of its own. What it gives is NaN
_COPIES = 5  # of the head's state that a step holds at its peak


class Slots:
    """A request keeps its slot until it ends, even while it is preempted.

    Attributes:
        working_bytes: About the most memory that a step takes, beyond the slots' own.
    """

    def __init__(
        self,
        spec: SignalSpec,
        head: CorrectnessHead | None,
        count: int,
        vocabulary: int,
        context: int,
        device: torch.device,
    ) -> None:
        self._spec, self._head, self._device = spec, head, device
        self.held: dict[str, int] = {}
        self._free, count = list(range(count, SPARE, -1)), count + 1
        with device:
            self.prompt_lengths = torch.zeros(count, dtype=torch.int32)
            self._rows = torch.full((count,), -1)  # that have been read; -1 is never the next
            self._tokens = torch.zeros(count, dtype=torch.long)  # the newest, as yet unread
            self._stats = torch.zeros(count, 3)  # of the logits that it was drawn from
        self._start = head.start(1) if head else {}
        self._state = {name: t.repeat_interleave(count, dim=0) for name, t in self._start.items()}
        marks = head and head.spec.sources
        self.sources = SourceSlots(marks, count, vocabulary, context, device) if marks else None
        self.working_bytes = _COPIES * sum(t.nbytes for t in self._state.values())
        self.working_bytes += 4 * count * vocabulary  # the logits, as they were before sampling
        self.working_bytes += self.sources.working_bytes if self.sources else 0

    def admit(self, name: str, prompt: list[int], is_scored: bool = True) -> int:
        """Its slot, or `SPARE` if there is no room. Unless it is scored, it has only signals."""
        if name in self.held:
            return self.held[name]
        sources = self.sources if is_scored else None
        if not self._free or (sources and not sources.admit(self._free[-1], prompt)):
            return SPARE
        slot = self.held[name] = self._free.pop()
        self.prompt_lengths[slot].fill_(len(prompt))
        self._rows[slot].zero_()
        self._stats[slot].zero_()
        for key, state in self._state.items():
            state[slot] = self._start[key][0]
        return slot

    def release(self, name: str) -> None:
        if (slot := self.held.pop(name, None)) is not None:
            self._free.append(slot)
            if self.sources:
                self.sources.release(slot)

    def index(self, slots: np.ndarray) -> Tensor:
        return to_device(torch.from_numpy(slots), self._device)

    def step(
        self,
        slots: np.ndarray,
        lengths: Tensor,
        hidden: Tensor,
        row_stats: Tensor | None,
        stats: Tensor,
        tokens: Tensor,
    ) -> tuple[Signals, Tensor | None]:
        """Take one pass of the backbone, at each request's last position in it.

        That is no new row for a chunk of a prompt, or of a text that is read again after a
        preemption. The state then stays as it was, and the confidence and the readings are NaN.

        Args:
            slots: [batch], and `lengths` likewise: how many tokens the backbone has now read.
            hidden: [batch, layers, width], and `row_stats` [batch, layers, heads, 5].
            stats: [batch, 3], `logit_stats` of the `tokens` that were drawn in this pass.

        Returns:
            The rows' signals; and if there is a head, [batch, columns] for `Reading.of_columns`.
        """
        index = self.index(slots)
        rows, token, before = self._rows[index], self._tokens[index], self._stats[index]
        new = lengths - self.prompt_lengths[index] == rows
        self._rows[index] = rows + new
        self._tokens[index] = tokens.where(new, token)
        self._stats[index] = stats.where(new[:, None], before)
        confidence = token_confidence(stats[:, None], before[:, None])
        signals = Signals(
            self._spec,
            new.long(),
            lengths,
            hidden[:, None],
            None if row_stats is None else row_stats[:, None],
            confidence.where(new[:, None, None], torch.nan),
        )
        if (head := self._head) is None:
            return signals, None

        read = replace(signals, spec=head.spec)
        if self.sources:
            read.token_sources = self.sources.step(slots, index, token, new & (rows > 0))[:, None]
        state = head.update({key: values[index] for key, values in self._state.items()}, read)
        for key, values in self._state.items():
            values[index] = state[key]
        logits, distances = head.read_both(state), head.unfamiliarity(read)
        columns = [logits, logits[:, :1] * 0 if distances is None else distances[:, None]]
        if head.sentences:
            columns.append(head.sentences.encode(read, rows)[:, 0])
        return signals, torch.cat(columns, dim=1).where(new[:, None], torch.nan)
