"""Tell Hub ids from local paths, which must not be published."""

from __future__ import annotations

import re
from pathlib import Path

from selfknow.data.readers.hub import HUB_ID
from selfknow.modeling.config import Backbone

_DATA_SET = re.compile(rf"(?:hf:)?({HUB_ID.pattern})(?::[^@/,]+)?(?:@[^/,]+)?", re.ASCII)
_PATH = re.compile(r"(?<!\S)(?:~|\.{1,2}|[A-Za-z]:)?[/\\](?:[^,]*[/\\])?(?=[^/\\,\s])")


def data_set_id(name: str) -> str | None:
    """The Hub id in `owner/name[:config][@split]`; None for any other name."""
    return found[1] if (found := _DATA_SET.fullmatch(name)) else None


def is_on_hub(backbone: Backbone) -> bool:
    """A local backbone is stored by its absolute path, or in a full export by its folder's name."""
    return backbone.revision is not None or bool(HUB_ID.fullmatch(backbone.id))


def public_name(backbone: Backbone) -> str:
    return backbone.id if is_on_hub(backbone) else Path(backbone.id).name


def without_paths(text: str) -> str:
    """Cut each path in a comma-separated text down to its last part."""
    return _PATH.sub("", text)
