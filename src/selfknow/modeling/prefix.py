"""Compute the tokens that a batch's prompts share once, and start every row from their cache."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from selfknow.chat.turns import common_length

_MIN_SAVED_TOKENS = 64  # about what one more pass over the weights costs
MAX_SHARING_TOKENS = 2048  # with a cache, transformers builds a tokens × tokens mask


def run_decoder(decoder: Any, input_ids: Tensor, kv: DynamicCache | None, **inputs: Any) -> Tensor:
    """The last hidden states, after the final norm. Extends `kv` in place."""
    inputs[_cache_argument(type(decoder).forward)] = kv
    return decoder(input_ids=input_ids, use_cache=kv is not None, **inputs)[0]


def shared_length(prompts: Sequence[list[int]]) -> int:
    """How many leading tokens to compute once; 0 if that would not pay."""
    shared = common_length([prompt[:-1] for prompt in prompts])
    pays = shared * (len(prompts) - 1) >= _MIN_SAVED_TOKENS
    return shared if pays and max(map(len, prompts)) <= MAX_SHARING_TOKENS else 0


def head_start(pads: list[int]) -> int:
    """How many slots past the prefix only the longest rows should compute; 0 if it would not pay.

    A row with at least that much padding finds those slots in the prefix.
    """
    saved, slots = max((pad * sum(other >= pad for other in pads), pad) for pad in pads)
    return slots if saved >= _MIN_SAVED_TOKENS else 0


def prefill_shared(
    decoder: Any, ids: list[int], pads: list[int], extra: int = 0
) -> tuple[DynamicCache, Tensor]:
    """Give each row a cache of `len(ids) + extra` slots: `pads[row]` of padding, then `ids`.

    A padded row thus holds less of the prefix, and computes the rest where it would otherwise
    compute padding. Its tokens stay adjacent, which sliding windows need. A row that `ids` does
    not fill must go through `recompute_end`.

    Returns:
        The cache, and the prefix's last hidden states, [len(ids), width].
    """
    kv = DynamicCache()  # given the config, it would drop keys that leave a sliding window
    hidden = run_decoder(decoder, torch.tensor([ids], device=decoder.device), kv)[0]
    slots = (torch.arange(len(ids) + extra) - torch.tensor(pads)[:, None]).clamp(0, len(ids) - 1)
    layer: Any
    for layer in kv.layers:
        index = slots.to(layer.keys.device)
        layer.keys = layer.keys[0][:, index].transpose(0, 1)
        layer.values = layer.values[0][:, index].transpose(0, 1)
    return kv, hidden


def recompute_end(
    decoder: Any, kv: DynamicCache, rows: list[int], input_ids: Tensor, **inputs: Any
) -> None:
    """Overwrite the last slots of these rows with `input_ids`, [len(rows), slots]."""
    part, start = DynamicCache(), -input_ids.shape[1]
    layers: list[Any] = kv.layers
    for i, layer in enumerate(layers):
        part.update(layer.keys[rows, :, :start], layer.values[rows, :, :start], i)
    run_decoder(decoder, input_ids, part, **inputs)
    done: Any
    for layer, done in zip(layers, part.layers, strict=True):
        layer.keys[rows], layer.values[rows] = done.keys, done.values


@cache
def _cache_argument(forward: Any) -> str:
    """Its name differs between releases of transformers."""
    return "cache" if "cache" in inspect.signature(forward).parameters else "past_key_values"
