"""Load a user's grader by name."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from selfknow.errors import SelfKnowError

Grader = Callable[[dict[str, Any]], bool | None]


def resolve_grader(name: str) -> Grader:
    """The callable named by "package.module:function" or "file.py:function"."""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise SelfKnowError(
            f"A grader is named as package.module:function or file.py:function, not {name!r}."
        )
    if source.endswith(".py") and not Path(source).expanduser().is_file():
        raise SelfKnowError(f"The grader's file {source} does not exist.")
    try:
        module = _run_file(source) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        raise SelfKnowError(
            f"Cannot import the grader from {source}: {type(error).__name__}: {error}"
        ) from error
    try:
        grader: Any = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise SelfKnowError(f"{source} defines no {attribute!r} to use as a grader.") from None
    if not callable(grader):
        raise SelfKnowError(f"The grader {name} is a {type(grader).__name__}, not a function.")
    return grader


def _run_file(source: str) -> ModuleType:
    path = Path(source).expanduser()
    spec = importlib.util.spec_from_file_location(f"_selfknow_grader_{path.stem}", path)
    assert spec is not None and spec.loader is not None  # True of every .py file.
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # Dataclasses and pickle look their module up here.
    spec.loader.exec_module(module)
    return module
