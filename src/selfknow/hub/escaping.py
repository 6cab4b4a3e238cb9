"""Show a user's text in a model card as text, and never as Markdown or HTML."""

from __future__ import annotations

import html
import re
from typing import Any

# An underscore within a word, and brackets that no address follows, mean nothing in Markdown.
_MARKUP = re.compile(r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|(?<=www)\.|:(?=//)")
_NAME = re.compile(r"[\w.:/@+ -]+")


def as_text(value: Any) -> str:
    return _MARKUP.sub(r"\\\g<0>", html.escape(_one_line(value), quote=False))


def as_code(value: Any) -> str:
    """In backticks, if it is a plain name."""
    return f"`{value}`" if _NAME.fullmatch(str(value)) else as_text(value)


def as_metadata(value: Any) -> str:
    """For the YAML header, in which nothing can be escaped."""
    return re.sub(r"[<>]|(?<=\])\(", "_", _one_line(value))


def _one_line(value: Any) -> str:
    return "".join(character if character.isprintable() else " " for character in str(value))
