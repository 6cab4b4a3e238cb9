"""Write the files of a light checkpoint."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from selfknow.modeling.adapters import write_adapters
from selfknow.modeling.config import EXPORT_KEYS
from selfknow.modeling.head_file import write_head
from selfknow.modeling.pretrained import backbone_config
from selfknow.modeling.wrapper import SelfKnowMixin


def write_light(model: SelfKnowMixin, folder: Path) -> None:
    """Write the head, the adapters and a config that names the backbone in place of its weights."""
    source = model.weights_source
    backbone = replace(model.selfknow.backbone, id=source.id, revision=source.revision)
    block = replace(model.selfknow, backbone=replace(backbone, bundled=False))
    config: Any = backbone_config(source)
    for key in EXPORT_KEYS:
        config.__dict__.pop(key, None)
    config.architectures = [type(model).__name__]
    config.selfknow = block.to_dict()
    config.save_pretrained(folder)
    write_adapters(model, folder)
    if block.head:
        write_head(model.require_head(), block, folder)
