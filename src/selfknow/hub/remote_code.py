"""Flatten the model classes, and all that they import, into sibling modules.

transformers follows only imports of the form `from .sibling import name` in remote code.
"""

from __future__ import annotations

import re
from pathlib import Path

from selfknow import __version__
from selfknow.modeling import families, pipeline

ENTRY = "modeling_selfknow"  # the module that auto_map names
PIPELINE = {"impl": "selfknow_modeling_pipeline.SelfKnowPipeline", "pt": ["AutoModelForCausalLM"]}

_SOURCE = Path(__file__).parents[2]
_LAYERS = ("errors", "kernels", "heads", "chat", "modeling")
_IMPORT = re.compile(r"^( *)from (selfknow\.[\w.]+) import ", re.MULTILINE)
_ANY_IMPORT = re.compile(r"^ *(from|import) (selfknow\b|\.).*", re.MULTILINE)


def flatten() -> dict[str, str]:
    """Each file's name and text."""
    files: dict[str, str] = {}
    waiting = [families.__name__, pipeline.__name__]
    while waiting:
        module = waiting.pop()
        if (name := f"{_flat_name(module)}.py") in files:
            continue
        source = _path_of(module).read_text(encoding="utf-8")
        if stray := _ANY_IMPORT.search(_IMPORT.sub("", source)):
            raise RuntimeError(f"{module} has an import that cannot be flattened: {stray[0]}")
        waiting += [imported for _, imported in _IMPORT.findall(source)]
        header = f"# {module}, from selfknow {__version__} (Apache-2.0).\n"
        files[name] = header + _IMPORT.sub(
            lambda found: f"{found[1]}from .{_flat_name(found[2])} import ", source
        )
    return files


def _flat_name(module: str) -> str:
    return ENTRY if module == families.__name__ else module.replace(".", "_")


def _path_of(module: str) -> Path:
    parts = module.split(".")
    if parts[1] not in _LAYERS:
        raise RuntimeError(f"The model classes import {module}, which cannot travel in an export.")
    path = _SOURCE.joinpath(*parts)
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
