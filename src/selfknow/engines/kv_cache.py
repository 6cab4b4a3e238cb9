"""A key-value cache that decoding extends and thins out in place.

The stock one copies itself for each new token and each finished row. In a large batch of long
responses, those copies cost as much as the model does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers.cache_utils import DynamicLayer

_SPARE = 32  # positions


class _PreallocatedLayer(DynamicLayer):
    """`keys` and `values` are views of `_stores`, each [batch, heads, capacity, d]."""

    def __init__(self, keys: Tensor, values: Tensor, length: int) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self._stores = [_with_spare(keys, length), _with_spare(values, length)]
        self._show(keys.shape[2])

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        start, end = self._length, self._length + key_states.shape[2]
        if end > self._stores[0].shape[2]:
            self._stores = [_with_spare(store[:, :, :start], end) for store in self._stores]
        self._stores[0][:, :, start:end], self._stores[1][:, :, start:end] = (
            key_states,
            value_states,
        )
        self._show(end)
        return self.keys, self.values

    def reorder_cache(self, beam_idx: Tensor) -> None:
        """A row that stays where it is costs nothing."""
        slots = beam_idx.tolist()
        if len(slots) > len(self._stores[0]):
            self._stores = [store[slots] for store in self._stores]
        elif moves := [(new, old) for new, old in enumerate(slots) if new != old]:
            new, old = map(list, zip(*moves, strict=True))
            for store in self._stores:
                store[new] = store[old]
        self._stores = [store[: len(slots)] for store in self._stores]
        self._show(self._length)

    def _show(self, length: int) -> None:
        self._length = length
        self.keys, self.values = (store[:, :, :length] for store in self._stores)


def _with_spare(states: Tensor, length: int) -> Tensor:
    batch, heads, held, width = states.shape
    store = states.new_empty(batch, heads, length + max(length // 8, _SPARE), width)
    store[:, :, :held] = states
    return store


def preallocate(kv: Any, length: int) -> None:
    """Give a cache that has had its first pass room for `length` positions, and some more."""
    for i, layer in enumerate(getattr(kv, "layers", ())):
        if type(layer) is DynamicLayer and layer.keys is not None and layer.values is not None:
            kv.layers[i] = _PreallocatedLayer(layer.keys, layer.values, length)


def fewest_moves(slots: Sequence[int]) -> list[int]:
    """An order for rows, now in `slots`, that leaves as many as possible where they are."""
    staying = {slot: row for row, slot in enumerate(slots) if slot < len(slots)}
    movers = (row for row, slot in enumerate(slots) if staying.get(slot) != row)
    return [staying[slot] if slot in staying else next(movers) for slot in range(len(slots))]
