"""A model that another engine runs. Its weights are mapped from their files, and never computed on.

So it takes almost no memory, and its head is still checked against those weights.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import torch
from safetensors.torch import load_file
from transformers import GenerationConfig
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from selfknow.errors import SelfKnowError
from selfknow.heads.signals import BackboneShape
from selfknow.modeling.config import config_in
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.families import class_for
from selfknow.modeling.head_file import find_file
from selfknow.modeling.inspection import Traits
from selfknow.modeling.pretrained import auto_config, hub_arguments, open_pretrained, read_config
from selfknow.modeling.shipped import PathOrId, locate
from selfknow.modeling.wrapper import SelfKnowMixin

_SOFTMAX = {"full_attention", "sliding_attention"}


def load_mapped(path: PathOrId = None, **kwargs: Any) -> SelfKnowMixin:
    """As `load_model`, for a text model with softmax attention in every layer."""
    source = locate(path, kwargs.get("revision"), kwargs.get("with_head", True))
    block = config_in(read_config(source, hub := hub_arguments(kwargs)), source)
    if block and block.backbone.adapters and not block.backbone.bundled:
        raise SelfKnowError(
            f"The adapters in {source} change its backbone. Merge them with `selfknow export`, and "
            "use that folder."
        )
    auto_config(source, hub)
    return open_pretrained(_map, source, kwargs)


def _map(source: str, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
    config = auto_config(source, hub := hub_arguments(kwargs))
    kinds = set(getattr(config, "layer_types", None) or ())
    if config.get_text_config() is not config or kinds - _SOFTMAX or not _has_heads(config):
        raise SelfKnowError(
            f"{source} ({config.model_type}) is not a text model with softmax attention in every "
            "layer, and only those have been proved with --engine vllm."
        )
    if (config.architectures or [""])[0].startswith("SelfKnow"):
        raise SelfKnowError(f"vLLM cannot load {source} as it is. Run `selfknow export` on it.")
    with torch.device("meta"):
        model = class_for(config)(config)
    shapes, tensors = {name: t.shape for name, t in model.named_parameters()}, {}
    for file in _weight_files(source, hub):
        # Quantised tensors, and those that transformers would rename or fuse, stay on no device.
        stored = ((name, t) for name, t in load_file(file).items() if t.is_floating_point())
        tensors.update({name: t for name, t in stored if t.shape == shapes.get(name)})
    model.load_state_dict(tensors, strict=False, assign=True)
    model.tie_weights()
    decoder = Decoder(model)
    if decoder.device.type == "meta":
        raise SelfKnowError(f"The tensors in {source} are not named as transformers names them.")
    with suppress(OSError):  # it may name more end tokens
        model.generation_config = GenerationConfig.from_pretrained(source, **hub)
    shape = BackboneShape.of(config)
    model._decoder_traits = Traits(shape, 0, frozenset(), {}, False, False, False)
    decoder.module.forward, config._attn_implementation = _refuse, "sdpa"  # no weights are built
    return model.eval(), {"missing_keys": ()}


def _has_heads(config: Any) -> bool:
    return hasattr(config, "num_attention_heads") and hasattr(config, "max_position_embeddings")


def _weight_files(source: str, hub: dict[str, Any]) -> list[str]:
    names = {SAFE_WEIGHTS_NAME}
    if index := find_file(source, SAFE_WEIGHTS_INDEX_NAME, hub):
        names = set(json.loads(Path(index).read_bytes())["weight_map"].values())
    files = [file for name in sorted(names) if (file := find_file(source, name, hub))]
    if len(files) < len(names):
        raise FileNotFoundError(f"it needs {', '.join(sorted(names))}")
    return files


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise SelfKnowError(
        "This step runs the model in transformers, as the baselines that ask it for a likelihood "
        "do. Leave out that baseline, or --engine vllm."
    )
