"""The backbone adapter: where any transformers decoder keeps its layers, cache and logits.

No family is named. The parts are found by their structure, and `inspection` checks on a few tokens
that they give what the model itself does.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer
from transformers.generation.utils import ALL_CACHE_NAMES

from selfknow.errors import SelfKnowError
from selfknow.heads.signals import BackboneShape, SignalSpec
from selfknow.modeling.inspection import Traits, inspect_decoder
from selfknow.modeling.tap import Attention, Tap, install_tap, tapping

_UNLIMITED = 1 << 31
_WEIGHT_COPIES = 3.1  # scores, masked scores and their softmax
_INSPECTING = Lock()


class Decoder:
    """A view of a causal language model, which is cheap to make and follows changes to it.

    Attributes:
        config: That of the text decoder, which in a multimodal model is one part of the whole.
        module: The decoder: embeddings, layers and final norm, without the output head.
    """

    def __init__(self, model: Any) -> None:
        if "_decoder_paths" not in vars(model):
            model._decoder_paths = _locate(model)
        self.model, self.config = model, model.config.get_text_config(decoder=True)
        self.module, self.layers = map(model.get_submodule, model._decoder_paths)

    @property
    def device(self) -> torch.device:
        """Where tokens go in, and signals are gathered."""
        return self.module.device

    @property
    def context(self) -> int:
        """The most tokens in a text. Some recurrent models have no limit."""
        limits = (
            getattr(self.config, key, 0) for key in ("max_position_embeddings", "max_seq_len")
        )
        own = next((limit for limit in limits if limit and limit > 0), _UNLIMITED)
        return min(own, vars(self.model).get("_decoder_context", own))

    def limit_context(self, tokens: int) -> None:
        """For an engine that takes shorter texts than the model does."""
        self.model._decoder_context = min(tokens, self.context)

    @property
    def short_context(self) -> int:
        """Once any text of a batch is longer than this, LongRoPE rescales every position."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        rescales = rope.get("rope_type") == "longrope"
        return rope["original_max_position_embeddings"] if rescales else _UNLIMITED

    @property
    def traits(self) -> Traits:
        """The first use runs the model on a few tokens, and refuses one that cannot work."""
        with _INSPECTING:
            if "_decoder_traits" not in vars(self.model):
                install_tap(self.layers)
                self.model._decoder_traits = inspect_decoder(self)
        return self.model._decoder_traits

    @property
    def shape(self) -> BackboneShape:
        return self.traits.shape

    def check_fits(self, ids: Sequence[int]) -> None:
        if len(ids) > self.context:
            raise SelfKnowError(
                f"The text has {len(ids)} tokens, past the model's context of {self.context}. "
                "Shorten it: nothing is truncated for you."
            )
        if not 0 <= min(ids) <= max(ids) < self.config.vocab_size:
            raise SelfKnowError(
                f"The text has token ids outside the model's vocabulary of "
                f"{self.config.vocab_size}. Is the tokenizer this model's own?"
            )

    def run(
        self,
        input_ids: Tensor,
        kv: Any = None,
        *,
        use_cache: bool = False,
        tap: Tap | None = None,
        **inputs: Tensor | None,
    ) -> tuple[Tensor, Any]:
        """The last hidden states, after the final norm; and `kv` extended, or else a new cache.

        `inputs` are `attention_mask` and `position_ids`, for the decoders that take them.
        """
        accepted = _parameters(type(self.module).forward)
        given = {name: value for name, value in inputs.items() if name in accepted}
        if kv is not None:
            given[next(name for name in ALL_CACHE_NAMES if name in accepted)] = kv
        with tapping(tap):
            output = self.module(
                input_ids=input_ids, use_cache=use_cache or kv is not None, **given
            )
        return output[0], next((output[name] for name in ALL_CACHE_NAMES if name in output), kv)

    def placing(self, mask: Tensor, new: int) -> dict[str, Any]:
        """The `inputs` for the last `new` tokens of a left-padded batch.

        A model that takes one text at a time gets none, and counts positions in its own way.
        """
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -new:]
        return {"attention_mask": mask, "position_ids": positions} if self.traits.batches else {}

    def logits(self, hidden: Tensor) -> Tensor:
        """[rows, width] from `run`, to the model's own logits, [rows, vocabulary].

        Families cap, scale or mask what the output head gives. So the model's own `forward` is
        called, on a shallow copy whose decoder just returns these states.
        """
        inner = model = shallow_copy(self.model)
        for name in self.model._decoder_paths[0].split("."):
            inner._modules[name] = shallow_copy(inner._modules[name])
            inner = inner._modules[name]
        inner.forward = lambda *_, **__: _GivenStates(last_hidden_state=hidden[:, None])
        ids = torch.zeros(len(hidden), 1, dtype=torch.long, device=self.device)
        return model.forward(input_ids=ids, use_cache=False).logits[:, 0]

    def full_cache(self) -> DynamicCache:
        """An empty cache for plain attention, which keeps the keys that leave a sliding window."""
        kv = DynamicCache(config=self.config)
        kv.layers = [DynamicLayer() if isinstance(c, DynamicLayer) else c for c in kv.layers]
        return kv

    @torch.no_grad()
    def cache_bytes(self) -> int:
        """Of one token's keys and values. A model that keeps none counts its last state."""
        hidden, kv = self.run(
            torch.ones(1, 1, dtype=torch.long, device=self.device), use_cache=True
        )
        layers = [c for c in getattr(kv, "layers", ()) if getattr(c, "keys", None) is not None]
        return sum(c.keys.nbytes + c.values.nbytes for c in layers) or hidden.nbytes

    def eager_bytes(self, length: int) -> float:
        """The peak of one text's attention weights, if the model builds them, as gpt-oss does."""
        if self.config._attn_implementation != "eager":
            return 0
        heads = getattr(self.config, "num_attention_heads", 0)
        return _WEIGHT_COPIES * heads * length**2 * self.module.dtype.itemsize

    def tap(
        self,
        spec: SignalSpec,
        on_hidden: Callable[[int, Tensor], None],
        on_attention: Callable[[int, Attention], None],
    ) -> Tap:
        """Watches the layers of `spec`. States come as [batch, positions, width]."""
        traits = self.traits

        def hidden(layer: int, states: Tensor) -> None:
            on_hidden(layer, states if states.ndim == 3 else states.mean(dim=traits.stream_axis))

        def attention(layer: int, seen: Attention) -> None:
            if not seen.rules["sliding_window"]:  # some families put it in the mask alone
                seen.rules["sliding_window"] = traits.windows.get(layer)
            on_attention(layer, seen)

        layers = {*spec.attention_layers, *spec.map_layers}
        if lacking := sorted(layers - traits.tapped):
            raise SelfKnowError(
                f"This transformers gives no way to read the attention of layers {lacking}. If "
                "the head was trained under a newer one, upgrade transformers."
            )
        return Tap(spec.hidden_layers, hidden, layers, attention)


def shallow_copy(module: nn.Module) -> Any:
    """It shares weights and submodules, but not accelerate's `forward`, which is the original's."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), _modules=dict(module._modules))
    vars(copy).pop("forward", None)
    return copy


class _GivenStates(dict[str, Tensor]):
    """A decoder's output, read by name or by place. Every other field is None."""

    def __getitem__(self, key: Any) -> Any:
        return self.get(key) if isinstance(key, str) else tuple(self.values())[key]

    def __getattr__(self, name: str) -> Tensor | None:
        return self.get(name)


def _locate(model: Any) -> tuple[str, str]:
    """The names of the decoder and of its layers: the list of modules with the most weights."""

    def lists(root: nn.Module) -> list[nn.Module]:
        return [module for module in root.modules() if isinstance(module, nn.ModuleList)]

    found = lists(model.get_decoder()) or lists(model)
    layers = max(found, key=lambda m: sum(p.numel() for p in m.parameters()), default=None)
    modules = dict(model.named_modules())
    path = next((name for name, module in modules.items() if module is layers), "")
    owners = [
        name
        for name, module in modules.items()
        if isinstance(module, PreTrainedModel) and path.startswith(f"{name}.")
    ]
    if not owners:
        raise SelfKnowError(f"Cannot find a stack of decoder layers in {type(model).__name__}.")
    return owners[-1], path


@cache
def _parameters(forward: Any) -> frozenset[str]:
    return frozenset(inspect.signature(forward).parameters)
