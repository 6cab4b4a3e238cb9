"""Compute the tokens that a batch's prompts share once, and start every row from their cache."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from selfknow.modeling.texts import common_length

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


def prefill_shared(decoder: Any, ids: list[int], pads: list[int]) -> tuple[DynamicCache, Tensor]:
    """Give each row a cache of `len(ids)` slots: `pads[row]` of padding, then the first of `ids`.

    A padded row thus holds less of the prefix, and computes the rest where it would otherwise
    compute padding. Its tokens stay adjacent, which sliding windows need.

    Returns:
        The cache, and the prefix's last hidden states, [len(ids), width].
    """
    kv = DynamicCache()  # given the config, it would drop keys that leave a sliding window
    hidden = run_decoder(decoder, torch.tensor([ids], device=decoder.device), kv)[0]
    slots = (torch.arange(len(ids)) - torch.tensor(pads)[:, None]).clamp(min=0)
    layer: Any
    for layer in kv.layers:
        index = slots.to(layer.keys.device)
        layer.keys = layer.keys[0][:, index].transpose(0, 1)
        layer.values = layer.values[0][:, index].transpose(0, 1)
    return kv, hidden


@cache
def _cache_argument(forward: Any) -> str:
    """Its name differs between releases of transformers."""
    return "cache" if "cache" in inspect.signature(forward).parameters else "past_key_values"
