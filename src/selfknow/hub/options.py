"""The settings of `export` and `push`."""

from dataclasses import dataclass
from typing import Any

from selfknow.jobs.options import Options, option


@dataclass(kw_only=True)
class PackOptions(Options):
    model: Any = option("a checkpoint folder or Hub id (default: the starter model)")
    revision: str | None = option("the model's Hub branch, tag or commit", kind=str)
    light: bool = option(
        "hold only the head and adapters, and name the backbone in place of copying it", False
    )
    metrics: Any = option("what `selfknow evaluate` wrote, for the model card")


@dataclass(kw_only=True)
class ExportOptions(PackOptions):
    out: Any = option("the folder to write")


@dataclass(kw_only=True)
class PushOptions(PackOptions):
    out: str | None = option("the Hub repository to write, as owner/name", kind=str)
    private: bool = option("make a new repository private", False)
