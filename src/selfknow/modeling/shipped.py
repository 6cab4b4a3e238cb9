"""The heads that ship in the package, and which checkpoint a model's name means."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from selfknow.modeling.pretrained import read_config

SHIPPED = Path(__file__).parent.parent / "shipped"
STARTER = SHIPPED / "smollm2-360m-instruct"

PathOrId = str | os.PathLike[str] | None


def locate(path: PathOrId, revision: str | None = None, with_head: bool = True) -> str:
    """No name means the starter, and a backbone's id means the head that ships for it.

    That head fits one revision. Any other, or `with_head=False`, gives the plain backbone.
    """
    source = os.path.expanduser(STARTER if path is None else path)
    if with_head and not Path(source).exists():
        for config in SHIPPED.glob("*/config.json"):
            backbone = shipped_backbone(config.parent)
            named = backbone["id"].casefold() == source.casefold()
            if named and revision in (None, backbone["revision"]):
                return str(config.parent)
    return source


def shipped_backbone(source: str | Path) -> dict[str, Any]:
    """The backbone that a shipped head names; empty for any other checkpoint."""
    if Path(source).parent != SHIPPED or not Path(source).is_dir():
        return {}
    return read_config(str(source), {})["selfknow"]["backbone"]
