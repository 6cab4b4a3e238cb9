"""The model, sampling settings and grader of a run, saved beside its records as NAME.run.json."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfknow.data.files import write_whole
from selfknow.data.readers import source_name
from selfknow.data.records import Record
from selfknow.data.writers import write_records
from selfknow.errors import SelfKnowError
from selfknow.options import GradeOptions

if TYPE_CHECKING:
    from selfknow.inference.runner import Row, Runner

FORMAT_VERSION = 1
_GIVEN = "labels given with the data"


def describe_generation(runner: Runner, records: Sequence[Record]) -> dict[str, Any]:
    backbone = runner.model.weights_source
    tasks = sorted({record["task"] for record in records})
    return {
        "model": backbone.id,
        "revision": backbone.revision,
        "adapters": backbone.checksums,
        "engine": "server" if runner.engine_name else "transformers",
        "served_as": runner.engine_name or None,
        "seed": runner.seed,
        "tasks": {task: asdict(runner.settings(task)) for task in tasks},
    }


def describe_origin(runner: Runner, rows: Sequence[Row], data: Any) -> dict[str, Any]:
    """Call it before generating: `runner` is not credited with responses that came in `data`."""
    own = describe_generation(runner, [row.record for row in rows])
    if all(row.answered for row in rows):
        return {"tasks": own["tasks"]} | read_run(data)
    return own | {"mixed_responses": any(row.answered for row in rows)}


def describe_labelling(options: GradeOptions, records: Sequence[Record]) -> dict[str, str]:
    """Call it before grading: a grader is not credited with labels that it leaves as they are."""
    kept = [not options.regrade and record.get("correct") is not None for record in records]
    names = str(read_run(options.data).get("grader", _GIVEN)).split(", ") if any(kept) else []
    if not all(kept):
        names.append(describe_grader(options))
    return {"grader": ", ".join(dict.fromkeys(names))}


def describe_grader(options: GradeOptions) -> str:
    if options.judge:
        return f"the judge {source_name(options.judge, None)}"
    if callable(options.grader):
        return getattr(options.grader, "__qualname__", type(options.grader).__name__)
    return Path(options.grader).name if options.grader else "built-in"


def read_run(data: Any) -> dict[str, Any]:
    """What was saved beside the records `data`, if they are a file that one of our runs wrote."""
    if isinstance(data, list) and len(data) == 1:
        data = data[0]
    if not isinstance(data, str | os.PathLike) or not _beside(data).is_file():
        return {}
    try:
        run = json.loads(_beside(data).read_bytes())
        newer = run.pop("format_version") > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SelfKnowError(f"{_beside(data)} is damaged ({error}). Mend or delete it.") from error
    if newer:
        raise SelfKnowError(f"{_beside(data)} has a newer format version. Upgrade selfknow.")
    return run


def write_run(out: Any, records: Sequence[Record], run: dict[str, Any]) -> None:
    write_records(out, records)
    if Path(out).expanduser().is_file():
        text = json.dumps({"format_version": FORMAT_VERSION, **run}, indent=1)
        write_whole(_beside(out), [text.encode()])


def _beside(records: str | os.PathLike[str]) -> Path:
    return Path(f"{os.fspath(records)}.run.json").expanduser()
