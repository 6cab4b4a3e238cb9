"""Watch a stock backbone's layers during one call, with no copied modeling code.

An attention module looks up its attention function by the name in its config. Each one is given a
proxy config that names `_tapped_attention` while a tap wants that layer, and the real
implementation at all other times. The model's own config is left alone: renaming the
implementation there would lose masks and sinks in silence.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

# An export holds a copy of this module with a tap of its own, so each copy registers its own name.
_NAME = f"selfknow_tap_{abs(hash(__name__))}"


class Attention(NamedTuple):
    """What decides one layer's attention weights. q and k are [batch, heads, positions, d]."""

    q: Tensor
    k: Tensor
    scale: float | None
    sliding_window: int | None
    sinks: Tensor | None


@dataclass
class Tap:
    """Callbacks that get a layer's index, with its output or its attention."""

    hidden_layers: Collection[int]
    on_hidden: Callable[[int, Tensor], None]
    attention_layers: Collection[int]
    on_attention: Callable[[int, Attention], None]


# A context variable belongs to one thread, so threads can share a model.
_ACTIVE: ContextVar[Tap | None] = ContextVar("selfknow_tap", default=None)


@contextmanager
def tapping(tap: Tap | None) -> Iterator[None]:
    token = _ACTIVE.set(tap)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def install_tap(decoder: Any) -> None:
    """Make a stock decoder tappable. It computes what it did before."""
    for layer in decoder.layers:
        layer.self_attn.config = _ProxyConfig(decoder.config, layer.self_attn.layer_idx)
        layer.register_forward_hook(_after_layer)


def _active() -> Tap | None:
    # Reading a context variable would break the graph of a compiled `generate`.
    return None if torch.compiler.is_compiling() else _ACTIVE.get()


class _ProxyConfig:
    def __init__(self, config: Any, layer: int) -> None:
        self._config = config
        self._layer = layer

    @property
    def _attn_implementation(self) -> str:
        tap = _active()
        if tap is not None and self._layer in tap.attention_layers:
            return _NAME
        return self._config._attn_implementation

    def __getattr__(self, name: str) -> Any:
        if name == "_config" or name.startswith("__"):  # copy and pickle ask before __init__
            raise AttributeError(name)
        return getattr(self._config, name)


def _after_layer(layer: Any, _inputs: object, output: Tensor) -> None:
    tap = _active()
    if tap is not None and layer.self_attn.layer_idx in tap.hidden_layers:
        tap.on_hidden(layer.self_attn.layer_idx, output)


def _tapped_attention(module: Any, query: Tensor, key: Tensor, *args: Any, **kwargs: Any) -> Any:
    tap = _ACTIVE.get()
    assert tap is not None
    settings = kwargs.get("scaling"), kwargs.get("sliding_window"), kwargs.get("s_aux")
    tap.on_attention(module.layer_idx, Attention(query, key, *settings))
    with tapping(None):  # flash attention reads the implementation's name from the config again
        return _real_attention(module)(module, query, key, *args, **kwargs)


def _real_attention(module: nn.Module) -> Callable[..., Any]:
    eager = sys.modules[type(module).__module__].eager_attention_forward
    config: Any = module.config
    return ALL_ATTENTION_FUNCTIONS.get_interface(config._attn_implementation, eager)


AttentionInterface.register(_NAME, _tapped_attention)
