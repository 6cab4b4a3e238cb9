"""The settings of `export` and `push`."""

from dataclasses import dataclass

from selfknow.engines.options import CheckpointOptions
from selfknow.jobs.options import PathLike, option


@dataclass(kw_only=True)
class PackOptions(CheckpointOptions):
    light: bool = option(
        "hold only the head and adapters, and name the backbone in place of copying it", False
    )
    metrics: PathLike | None = option("what `selfknow evaluate` wrote, for the model card")


@dataclass(kw_only=True)
class ExportOptions(PackOptions):
    out: PathLike | None = option("the folder to write")


@dataclass(kw_only=True)
class PushOptions(PackOptions):
    out: str | None = option("the Hub repository to write, as owner/name")
    private: bool = option("make a new repository private", False)
