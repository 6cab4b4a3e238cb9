"""Read records from files and from memory."""

import json
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from selfknow.data.records import Record
from selfknow.errors import SelfKnowError


def parse_columns(text: str) -> dict[str, str]:
    """Turn "question=Frage,answers=Antwort" into a mapping from field to column."""
    return dict(pair.split("=", 1) for pair in text.split(","))


def read_records(
    data: Any,
    *,
    need: Sequence[str] = ("question",),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    task: str | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> list[Record]:
    """Read a JSONL file or a list of dicts."""
    if isinstance(data, str | Path):
        if not Path(data).is_file():
            raise SelfKnowError(f"No such file: {data}")
        with open(data, encoding=encoding or "utf-8") as file:
            data = [json.loads(line) for line in file if line.strip()]
    records = [dict(row) for row in islice(data, limit)]
    for number, record in enumerate(records, 1):
        record.setdefault("id", str(number))
        if task:
            record.setdefault("task", task)
    return records
