"""Run a backbone on a few tokens, to learn what it allows and to refuse one that cannot work."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from statistics import mode
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import DynamicCache

from selfknow.errors import SelfKnowError
from selfknow.heads.signals import BackboneShape
from selfknow.kernels import pool_attention
from selfknow.modeling.memory import is_out_of_memory
from selfknow.modeling.tap import Attention, Tap

_TOKENS, _PADDING = 6, 2
_EXACT, _ROUNDED = 1e-4, 0.2  # relative errors: in float32 on a CPU, and anywhere else
_ONE_ROUNDING = 0.02  # of one fused operation in 16 bits
_KEYS_AND_VALUES = {"DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer"}
# Such layers look causal on a few tokens, but hide keys from a longer text.
_HIDES_KEYS = re.compile("chunk|sparse|compress|index|reference")


@dataclass(frozen=True)
class Traits:
    """What a backbone proved to allow.

    Attributes:
        stream_axis: Where a layer gives several residual streams, the axis that lists them.
        tapped: The layers whose attention can be watched at all.
        windows: The sliding window of each layer that has one.
        caches: Whether decoding from a cache is right. Otherwise each token rereads the text.
        batches: Whether that holds for a left-padded batch whose rows come and go.
        plain_cache: Whether the cache holds keys and values alone, and no recurrent state.
    """

    shape: BackboneShape
    stream_axis: int
    tapped: frozenset[int]
    windows: dict[int, int]
    caches: bool
    batches: bool
    plain_cache: bool

    @property
    def attention_only(self) -> bool:
        """Whether texts can share keys, as in a common prefix or a packed batch."""
        return self.batches and self.plain_cache


@torch.no_grad()
def inspect_decoder(decoder: Any) -> Traits:
    model = decoder.model
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:  # dropout would fail every comparison
            module.training = False
        return _Inspection(decoder).traits()
    except Exception as error:  # each architecture fails in a way of its own
        if is_out_of_memory(error):
            raise
        reason = error if isinstance(error, SelfKnowError) else f"a trial gave {error!r:.300}"
        raise SelfKnowError(
            f"Cannot use {model.name_or_path} ({model.config.model_type}): {reason}."
        ) from error
    finally:
        for module in training:
            module.training = True


class _Inspection:
    def __init__(self, decoder: Any) -> None:
        self.decoder, model = decoder, decoder.model
        exact = decoder.device.type == "cpu" and model.dtype == torch.float32
        self.tolerance = _EXACT if exact and not hasattr(model, "hf_quantizer") else _ROUNDED
        # From the vocabulary's first half, which leaves out the tokens that stand for images.
        tokens = torch.arange(1, _TOKENS + 1) * (decoder.config.vocab_size // (2 * _TOKENS))
        self.ids = tokens[None].to(decoder.device)
        self.states: dict[int, Tensor] = {}
        self.calls: dict[int, list[Attention]] = defaultdict(list)
        layers = range(len(decoder.layers))
        tap = Tap(layers, self.states.__setitem__, layers, lambda i, a: self.calls[i].append(a))
        self.hidden = decoder.run(self.ids, tap=tap)[0][0]

    def traits(self) -> Traits:
        decoder = self.decoder
        own = decoder.model(input_ids=self.ids, use_cache=False).logits[0]
        if _differ(
            decoder.logits(self.hidden).log_softmax(-1), own.log_softmax(-1), self.tolerance
        ):
            raise SelfKnowError("its logits do not follow from its decoder's last states")
        opening, kv = decoder.run(self.ids[:, :-_PADDING], use_cache=True)
        if _differ(opening[0], self.hidden[:-_PADDING], 10 * _EXACT + self.tolerance):
            raise SelfKnowError("it is not a causal decoder, since tokens see those after them")

        cached = getattr(kv, "layers", ())
        plain = type(kv) is DynamicCache and {type(c).__name__ for c in cached} <= _KEYS_AND_VALUES
        windows = {
            i: c.sliding_window for i, c in enumerate(cached) if hasattr(c, "sliding_window")
        }
        batches = kv is not None and self._decodes(_PADDING, plain)
        caches = batches or (kv is not None and self._decodes(0, plain))
        if not caches:
            warnings.warn(
                f"{decoder.model.name_or_path} has no cache that gives the right states, so each "
                "token that it writes rereads the whole text.",
                stacklevel=2,
            )
        kinds = dict(enumerate(getattr(decoder.config, "layer_types", None) or ()))
        heads = {
            layer: calls[0].q.shape[1]
            for layer, calls in self.calls.items()
            if len(calls) == 1
            and (plain or layer not in windows)  # any other cache drops the keys of a window
            and not _HIDES_KEYS.search(kinds.get(layer, ""))
            and self._is_softmax(calls[0])
        }
        usual = mode(heads.values() or [0])
        states = self.states[len(decoder.layers) // 2]
        attention_layers = tuple(layer for layer in heads if heads[layer] == usual)
        shape = BackboneShape(states.shape[-1], len(decoder.layers), usual, attention_layers)
        stream_axis = 2 if states.shape[:2] == self.ids.shape else 0
        tapped = frozenset(self.calls)
        return Traits(shape, stream_axis, tapped, windows, caches, batches, plain and caches)

    def _decodes(self, padding: int, plain: bool) -> bool:
        """Whether a cached step is right. With `padding`, for a padded row that changes place."""
        decoder, text = self.decoder, self.ids[:, : _TOKENS - padding]
        ids = torch.cat([self.ids, functional.pad(text, (padding, 0))]) if padding else text
        mask = torch.ones_like(ids)
        mask[-1, :padding] = 0
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)
        order = list(reversed(range(len(ids))))
        try:
            inputs = {"attention_mask": mask[:, :-1], "position_ids": positions[:, :-1]}
            kv = decoder.full_cache() if plain else None
            kv = decoder.run(ids[:, :-1], kv, use_cache=True, **inputs if padding else {})[1]
            if padding:
                kv.reorder_cache(torch.tensor(order))
            else:  # some models keep state in their modules, where another text overwrites it
                decoder.run(ids.flip(1), use_cache=True)
            inputs = {"attention_mask": mask[order], "position_ids": positions[order, -1:]}
            found = decoder.run(ids[order, -1:], kv, **inputs if padding else {})[0][:, 0]
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False
        return not _differ(found, self.hidden[positions[order, -1].tolist()], self.tolerance)

    def _is_softmax(self, seen: Attention) -> bool:
        """Whether Q and K give the layer's output, with no bias that the statistics would miss."""
        if not seen.q.shape[2] == seen.k.shape[2] == _TOKENS:
            return False
        weights = pool_attention(seen.q, seen.k, _TOKENS, backend="reference", **seen.rules).maps
        assert weights is not None
        values = seen.v.float().repeat_interleave(seen.q.shape[1] // seen.v.shape[1], dim=1)
        expected = (weights @ values).transpose(1, 2)
        eager = self.decoder.config._attn_implementation == "eager"  # which rounds the scores too
        tolerance = self.tolerance if eager else min(self.tolerance, _ONE_ROUNDING)
        return seen.output.numel() == expected.numel() and not _differ(
            seen.output.reshape(_TOKENS, -1), expected.reshape(_TOKENS, -1), tolerance
        )


def _differ(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """By half the rows or more: rounding can send one token to another expert. NaN passes."""
    found, expected = found.float().cpu(), expected.float().cpu()
    known = expected.abs() < 1e4  # not the logits that a model rules out
    errors = (found - expected).where(known, 0).norm(dim=-1) / expected.where(known, 0).norm(dim=-1)
    return bool((errors > tolerance).float().mean() >= 0.5)
