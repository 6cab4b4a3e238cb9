"""Data sets that the ``datasets`` library loads, and presets for well-known ones."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from selfknow.data.readers.files import SUFFIXES
from selfknow.data.readers.rows import Rows
from selfknow.errors import SelfKnowError

logger = logging.getLogger("selfknow")

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_REFERENCE = re.compile(rf"(hf:)?({HUB_ID.pattern})(?::([^@/]+))?(?:@([^/]+))?", re.ASCII)
_FILE_SUFFIXES = (*SUFFIXES, ".xls", ".ods", ".gz", ".zip", ".arrow", ".yaml", ".yml")


class Preset(NamedTuple):
    """Defaults for one data set. Its columns are recognised by their shape, in ``layouts``."""

    task: str | None = None
    config: str | None = None
    split: str | None = None
    bulky: tuple[str, ...] = ()  # columns to leave out; the rest is streamed


PRESETS = {
    "open-r1/dapo-math-17k-processed": Preset("math", "en", "train"),
    "mandarjoshi/trivia_qa": Preset(
        "trivia", "rc.nocontext", "train", ("entity_pages", "search_results")
    ),
    "math-ai/aime24": Preset("math"),
    "math-ai/aime25": Preset("math"),
    "matharena/hmmt_feb_2025": Preset("math"),
    "ai-mo/aimo-validation-amc": Preset("math"),
    "tiger-lab/mmlu-pro": Preset("choice", split="test"),
    "akariasai/popqa": Preset("trivia", split="test"),
    "openai/gsm8k": Preset("math", "main", "train"),
    "allenai/ai2_arc": Preset("choice", "ARC-Easy", "train"),
}


def preset_for(name: str) -> Preset:
    """The preset of a Hub id, or one with no defaults."""
    return PRESETS.get(name.lower(), Preset())


def parse_reference(text: str) -> tuple[str, str | None, str | None] | None:
    """The id, config and split in ``owner/name[:config][@split]``; None if it looks like a path."""
    match = _REFERENCE.fullmatch(text)
    if not match:
        return None
    forced, name, config, split = match.groups()
    path = Path(name)
    local = path.suffix.lower() in _FILE_SUFFIXES or path.parent.is_dir()
    return (name, config, split) if forced or name.lower() in PRESETS or not local else None


def dataset_rows(name: str, config: str | None, split: str | None) -> Rows:
    """The rows of a Hub data set, or of a folder that ``datasets`` saved or can load."""
    import datasets

    preset = preset_for(name)
    split = split or preset.split
    try:
        if is_saved_dataset(Path(name)):
            loaded = datasets.load_from_disk(name)
        else:
            loaded = datasets.load_dataset(
                name, config or preset.config, split=split, streaming=bool(preset.bulky)
            )
        if isinstance(loaded, Mapping):
            split, loaded = _choose_split(name, loaded, split)
        if bulky := [column for column in preset.bulky if column in (loaded.column_names or ())]:
            loaded = loaded.remove_columns(bulky)
        label = f"{name}@{split}" if split else name
        logger.info("Reading %s.", label)
        for number, row in enumerate(loaded.with_format(None), 1):
            yield f"{label}, row {number}", row
    except SelfKnowError:
        raise
    except Exception as error:  # datasets passes on the errors of its network and file libraries
        what = "Cannot load the data set" if Path(name).exists() else "No file or loadable data set"
        raise SelfKnowError(f"{what} {name}: {' '.join(str(error).split())}") from error


def is_saved_dataset(path: Path) -> bool:
    """Whether ``save_to_disk`` wrote this folder."""
    return (path / "dataset_dict.json").is_file() or (
        (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
    )


def _choose_split(name: str, splits: Mapping[str, Any], wanted: str | None) -> tuple[str, Any]:
    only = list(splits) if len(splits) == 1 else []
    for split in [wanted] if wanted else ["train", "validation", "test", *only]:
        if split in splits:
            return split, splits[split]
    raise SelfKnowError(f"Choose one of the splits of {name}: {', '.join(splits)}.")
