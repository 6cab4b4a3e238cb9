"""A key-value cache that decoding extends and thins out in place.

The stock one copies itself for each new token and each finished row. In a large batch of long
responses, those copies cost as much as the model does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

_SPARE = 32  # positions


class _RoomyLayer(DynamicLayer):
    """`keys` and `values` are views of `_store`, [2, batch, heads, capacity, d]."""

    _store: Tensor

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self._move_in(keys, values)

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        start, end = self._length, self._length + key_states.shape[2]
        if end > self._store.shape[3]:
            self._move_in(*self._store[:, :, :, :start])
        self._store[0, :, :, start:end], self._store[1, :, :, start:end] = key_states, value_states
        self._show(end)
        return self.keys, self.values

    def select(self, slots: Sequence[int]) -> None:
        if len(slots) > self._store.shape[1]:
            self._store = self._store[:, list(slots)]
        elif moves := [(new, old) for new, old in enumerate(slots) if new != old]:
            new, old = map(list, zip(*moves, strict=True))
            self._store[:, new] = self._store[:, old]
        self._store = self._store[:, : len(slots)]
        self._show(self._length)

    def _move_in(self, keys: Tensor, values: Tensor) -> None:
        batch, heads, length, width = keys.shape
        self._store = keys.new_empty(2, batch, heads, length + max(length // 8, _SPARE), width)
        self._store[0, :, :, :length], self._store[1, :, :, :length] = keys, values
        self._show(length)

    def _show(self, length: int) -> None:
        self._length = length
        self.keys, self.values = torch.unbind(self._store[:, :, :, :length])


def make_roomy(kv: DynamicCache) -> None:
    """Call it after the prefill. From then on the cache takes one position at a time."""
    layer: Any
    for i, layer in enumerate(kv.layers):
        kv.layers[i] = _RoomyLayer(layer.keys, layer.values)


def select_slots(kv: DynamicCache, slots: Sequence[int]) -> None:
    """Keep these rows of a roomy cache. One that stays where it is costs nothing."""
    for layer in kv.layers:
        assert isinstance(layer, _RoomyLayer)
        layer.select(slots)


def fewest_moves(slots: Sequence[int]) -> list[int]:
    """An order for rows, now in `slots`, that leaves as many as possible where they are."""
    staying = {slot: row for row, slot in enumerate(slots) if slot < len(slots)}
    movers = (row for row, slot in enumerate(slots) if staying.get(slot) != row)
    return [staying[slot] if slot in staying else next(movers) for slot in range(len(slots))]
