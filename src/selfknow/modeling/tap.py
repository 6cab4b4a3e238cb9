"""Watch a stock backbone's layers during one call, with no copied modeling code.

An attention module looks up its attention function by the name in its config. Each one is given a
proxy config that names `_tapped_attention` while a tap wants that layer, and the real
implementation at all other times. The model's own config is left alone: renaming the
implementation there would lose masks and sinks in silence.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS


class Attention(NamedTuple):
    """One layer's attention. q, k and v are [batch, heads, positions, d].

    Attributes:
        rules: What else decides the weights, as keywords of `pool_attention`.
        output: [batch, positions, heads, d].
    """

    q: Tensor
    k: Tensor
    rules: dict[str, Any]
    v: Any = None
    output: Any = None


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


def install_tap(layers: Iterable[nn.Module]) -> None:
    """Make a stock decoder's layers tappable. They compute what they did before."""
    module: Any
    for index, layer in enumerate(layers):
        layer.register_forward_hook(partial(_after_layer, index))
        for module in layer.modules():
            if "ALL_ATTENTION_FUNCTIONS" in _forward_of(module).__code__.co_names:
                module.config = _ProxyConfig(module.config, index)


def _active() -> Tap | None:
    # Reading a context variable would break the graph of a compiled `generate`.
    return None if torch.compiler.is_compiling() else _ACTIVE.get()


class _ProxyConfig:
    def __init__(self, config: Any, layer: int) -> None:
        self._config = config
        self._layer = layer

    @property
    def _attn_implementation(self) -> str:
        tap, real = _active(), self._config._attn_implementation
        return _tapped_name(real) if tap and self._layer in tap.attention_layers else real

    def __getattr__(self, name: str) -> Any:
        if name == "_config" or name.startswith("__"):  # copy and pickle ask before __init__
            raise AttributeError(name)
        return getattr(self._config, name)


@cache
def _tapped_name(real: str) -> str:
    """It holds the real name, in which some modules look for "flash".

    An export has a copy of this module with a tap of its own, so each copy has names of its own.
    """
    name = f"{real}_selfknow_tap_{abs(hash(__name__))}"
    AttentionInterface.register(name, _tapped_attention)
    return name


def _forward_of(module: nn.Module) -> Any:
    return inspect.unwrap(type(module).forward)


def _after_layer(index: int, _layer: object, _inputs: object, output: Any) -> None:
    tap = _active()
    if tap is not None and index in tap.hidden_layers:
        tap.on_hidden(index, output if isinstance(output, Tensor) else output[0])


def _tapped_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
) -> Any:
    tap = _ACTIVE.get()
    assert tap is not None
    with tapping(None):  # flash attention reads the implementation's name from the config again
        name = module.config._attn_implementation
        eager = _forward_of(module).__globals__.get("eager_attention_forward")
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(name, eager)
        result = attend(module, query, key, value, *args, **kwargs)
    rules = {
        "scale": kwargs.get("scaling"),
        "sliding_window": kwargs.get("sliding_window"),
        "softcap": None if name == "sdpa" else kwargs.get("softcap"),  # SDPA ignores it
        "sinks": kwargs.get("s_aux"),
    }
    tap.on_attention(module.config._layer, Attention(query, key, rules, value, result[0]))
    return result
