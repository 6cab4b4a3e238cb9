"""Load a model or its tokenizer by path or Hub id, without remote code."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from selfknow.errors import SelfKnowError
from selfknow.heads.correctness import CorrectnessHead
from selfknow.modeling.config import Backbone, SelfKnowConfig
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.families import class_for
from selfknow.modeling.head_file import find_file
from selfknow.modeling.pretrained import auto_config, hub_arguments
from selfknow.modeling.shipped import PathOrId, locate, shipped_backbone
from selfknow.modeling.wrapper import SelfKnowMixin

_VOCABULARY_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model")


def load_model(path: PathOrId = None, *, new_head: bool = False, **kwargs: Any) -> SelfKnowMixin:
    """Open a checkpoint as a transformers model with `score`, `signals` and `build_prompt`.

    Args:
        path: A folder or Hub id: one of our checkpoints or exports, a released Gnosis checkpoint,
            or a plain backbone. By default, the starter model. The id of a backbone for which a
            head ships brings that head.
        new_head: Attach an untrained head, whose scores mean nothing until it is trained.
        **kwargs: Passed to `from_pretrained`, such as `dtype`, `device_map` and `revision`.
    """
    kwargs.setdefault("with_head", not new_head)
    source = _source(path, kwargs)
    model = class_for(auto_config(source, hub_arguments(kwargs))).from_pretrained(source, **kwargs)
    if new_head:
        model.set_head(CorrectnessHead.for_backbone(Decoder(model).shape))
    return model


def load_weightless(path: PathOrId = None, **kwargs: Any) -> SelfKnowMixin:
    """A model's config and prompts with no weights, for when a server does the generating."""
    source, hub = _source(path, kwargs), hub_arguments(kwargs)
    config = auto_config(source, hub)
    family = class_for(config)
    with torch.device("meta"):
        model = family(config if type(config) is family.config_class else config.get_text_config())
    model.selfknow = SelfKnowConfig(Backbone(source, hub.get("revision")))
    if stored := getattr(config, "selfknow", None):
        model.selfknow = SelfKnowConfig.from_dict(stored, source)
    model.weights_source = model.selfknow.backbone
    return model


def load_tokenizer(path: PathOrId = None, **kwargs: Any) -> Any:
    """The checkpoint's tokenizer. A shipped head has none, and takes its backbone's."""
    source, hub = _source(path, kwargs), hub_arguments(kwargs)
    if backbone := shipped_backbone(source):
        moved = kwargs.get("backbone")
        source = os.path.expanduser(moved or backbone["id"])
        hub = {**hub, "revision": None if moved else backbone["revision"]}
    else:
        class_for(auto_config(source, hub))
    # Given no vocabulary, AutoTokenizer can return an empty tokenizer in silence.
    if not any(find_file(source, name, hub) for name in _VOCABULARY_FILES):
        raise SelfKnowError(
            f"{source} has no tokenizer files. Save the backbone's tokenizer there with "
            "tokenizer.save_pretrained."
        )
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False, **hub)
        # A multimodal model may keep its template with its processor alone.
        if not tokenizer.chat_template and (path := find_file(source, "chat_template.json", hub)):
            tokenizer.chat_template = json.loads(Path(path).read_bytes())["chat_template"]
        return tokenizer
    except (OSError, ValueError, KeyError) as error:
        raise SelfKnowError(f"Cannot read the tokenizer of {source}: {error!r}") from error


def _source(path: PathOrId, kwargs: dict[str, Any]) -> str:
    return locate(path, kwargs.get("revision"), kwargs.get("with_head", True))
