"""Compute the tokens that a batch's prompts share once, and start every row from their cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from selfknow.chat.turns import common_length
from selfknow.modeling.decoder import Decoder

_MIN_SAVED_TOKENS = 64  # about what one more pass over the weights costs
_MAX_SHARING_TOKENS = 2048  # with a cache, transformers builds a tokens × tokens mask


def shared_length(decoder: Decoder, prompts: Sequence[list[int]], longest: int) -> int:
    """How many leading tokens to compute once, for texts of up to `longest`; 0 if none."""
    shared = common_length([prompt[:-1] for prompt in prompts])
    pays = shared * (len(prompts) - 1) >= _MIN_SAVED_TOKENS
    fits = longest <= min(_MAX_SHARING_TOKENS, decoder.short_context)
    return shared if pays and fits and decoder.traits.attention_only else 0


def head_start(pads: list[int]) -> int:
    """How many slots past the prefix only the longest rows should compute; 0 if it would not pay.

    A row with at least that much padding finds those slots in the prefix.
    """
    saved, slots = max((pad * sum(other >= pad for other in pads), pad) for pad in pads)
    return slots if saved >= _MIN_SAVED_TOKENS else 0


def prefill_shared(
    decoder: Decoder, ids: list[int], pads: list[int], extra: int = 0, kv: Any = None
) -> tuple[DynamicCache, Tensor]:
    """Give each row a cache of `len(ids) + extra` slots: `pads[row]` of padding, then `ids`.

    A padded row thus holds less of the prefix, and computes the rest where it would otherwise
    compute padding. Its tokens stay adjacent, which sliding windows need. A row that `ids` does
    not fill must go through `recompute_end`. `kv` may hold the start of `ids` already.

    Returns:
        The cache, and the last hidden states of what was read, [tokens, width].
    """
    kv = decoder.full_cache() if kv is None else kv
    hidden, kv = decoder.run(torch.tensor([ids[kv.get_seq_length() :]], device=decoder.device), kv)
    slots = (torch.arange(len(ids) + extra) - torch.tensor(pads)[:, None]).clamp(0, len(ids) - 1)
    rows = decoder.full_cache()
    for i, layer in _filled(kv).items():
        index = slots.to(layer.keys.device)
        rows.update(*(t[0][:, index].transpose(0, 1) for t in (layer.keys, layer.values)), i)
    return rows, hidden[0]


def recompute_end(
    decoder: Decoder, kv: DynamicCache, rows: list[int], input_ids: Tensor, **inputs: Any
) -> None:
    """Overwrite the last slots of these rows with `input_ids`, [len(rows), slots]."""
    part, start, layers = decoder.full_cache(), -input_ids.shape[1], _filled(kv)
    for i, layer in layers.items():
        part.update(layer.keys[rows, :, :start], layer.values[rows, :, :start], i)
    decoder.run(input_ids, part, **inputs)
    for i, done in _filled(part).items():
        layers[i].keys[rows], layers[i].values[rows] = done.keys, done.values


def _filled(kv: DynamicCache) -> dict[int, Any]:
    """A layer that reads another's keys has none."""
    return {i: c for i, c in enumerate(kv.layers) if getattr(c, "keys", None) is not None}
