"""Our class for any family: the wrapper over the stock class, and nothing more.

`SelfKnowXForCausalLM` is made on first use: by us, by pickle or by an export's config.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import transformers

from selfknow.errors import SelfKnowError
from selfknow.modeling.wrapper import SelfKnowMixin

_PREFIX = "SelfKnow"


@cache
def wrapped(stock: Any) -> Any:
    # These checks read the class's source file, so a subclass would lose its fast paths.
    checks = ("_can_set_attn_implementation", "_can_set_experts_implementation")
    members = {name: getattr(stock, name) for name in checks}
    members |= {"__module__": __name__, "stock_class": stock}
    return type(_PREFIX + stock.__name__, (SelfKnowMixin, stock), members)


def class_for(config: Any) -> Any:
    """For a causal language model, or for a multimodal one that writes text."""
    name = f"{config.name_or_path} ({config.model_type})"
    if getattr(config, "is_encoder_decoder", False):
        raise SelfKnowError(f"{name} is an encoder-decoder. A head needs a decoder-only model.")
    classes: Any
    for classes in (
        transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
        transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    ):
        if type(config) in classes:
            found = classes[type(config)]  # loading an export may have registered its class
            return wrapped(getattr(found, "stock_class", found))
    raise SelfKnowError(f"{name} is not a causal language model, so it writes no answers.")


def __getattr__(name: str) -> Any:
    if not name.startswith(_PREFIX):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return wrapped(getattr(transformers, name.removeprefix(_PREFIX)))
