"""The model, sampling settings and grader of a run, saved beside its records as NAME.run.json."""

import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from selfknow.data.readers import read_records
from selfknow.data.records import Record, question_text
from selfknow.errors import SelfKnowError
from selfknow.jobs.files import file_digest, real_path
from selfknow.jobs.journal import digest
from selfknow.jobs.manifest import read_versioned

log = logging.getLogger("selfknow")

FORMAT_VERSION = 2
GIVEN_LABELS = "labels given with the data"
_OF_THE_FILE = ("format_version", "command", "sha256", "replaces", "responses", "checksum")
_LABELS: dict[Any, str] = {True: "+", False: "-"}


def read_run(data: Any) -> dict[str, Any]:
    """What was saved beside the records `data`, as far as it is still true of them."""
    if isinstance(data, list) and len(data) == 1:
        data = data[0]
    if not isinstance(data, str | os.PathLike):
        return {}
    path = Path(data).expanduser()
    stored = load_run(run_path(path)) or load_run(Path(f"{path}.run.json"))
    run = {key: value for key, value in stored.items() if key not in _OF_THE_FILE}
    if not run or "sha256" not in stored or (now := file_digest(path)) == stored["sha256"]:
        return run
    share, relabelled = _compare(path, now, str(stored.get("responses")))
    if share <= 0.5:  # another model gives some of the same answers
        return {}
    if relabelled:
        graders = [*str(run.get("grader", GIVEN_LABELS)).split(", "), GIVEN_LABELS]
        run["grader"] = ", ".join(dict.fromkeys(graders))
    return run | ({"mixed_responses": True} if share < 1 else {})


def run_path(records: Path) -> Path:
    """Beside the file itself, if `records` is a symlink."""
    return Path(f"{real_path(records)}.run.json")


def load_run(path: Path) -> dict[str, Any]:
    """The run file at `path` as it is stored; empty if there is none."""
    if not os.path.lexists(path) or (path.is_file() and not path.stat().st_size):
        return {}
    return read_versioned(path, FORMAT_VERSION, dict)


def encode_run(
    run: Mapping[str, Any], records: Sequence[Record], stamps: Mapping[str, Any]
) -> bytes:
    """`stamps` say which command wrote the records' file, and give its digests."""
    responses = " ".join(sorted(_marks(records)))
    stored = json.loads(json.dumps({"format_version": FORMAT_VERSION, **run, **stamps}))
    stored["responses"] = responses
    return json.dumps(stored | {"checksum": digest(stored)}, indent=1).encode()


def is_unedited(stored: Mapping[str, Any]) -> bool:
    rest = {key: value for key, value in stored.items() if key != "checksum"}
    return stored.get("checksum") == digest(rest)


def _marks(records: Iterable[Record]) -> set[str]:
    """A short hash of each question with its response, and then a character for its label."""
    return {
        digest(question_text(record).split(), record["response"].split())[:8]
        + _LABELS.get(record.get("correct"), "?")
        for record in records
        if record.get("response") is not None
    }


@lru_cache(maxsize=8)  # a command asks several times, and should warn once
def _compare(path: Path, sha256: str | None, responses: str) -> tuple[float, bool]:
    """The share of an edited file's responses that its run wrote, and whether a label is new."""
    try:
        now = _marks(read_records(path, need=(), quiet=True, spooled=True))
    except SelfKnowError:
        now = set()
    then = set(responses.split())
    known = {mark[:-1] for mark in then}
    share = sum(mark[:-1] in known for mark in now) / max(len(now), 1)
    if share < 1:
        log.warning(
            "%s holds responses that its run file does not describe, so their origin is unknown.",
            path,
        )
    return share, any(not mark.endswith("?") for mark in now - then)
