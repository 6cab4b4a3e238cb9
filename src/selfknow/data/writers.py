"""Encode records in the format that a file's extension names."""

import base64
import datetime
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from selfknow.data.records import FORMAT_VERSION, Record
from selfknow.data.spool import Spool
from selfknow.data.table_writers import encode_delimited, encode_parquet, encode_workbook
from selfknow.errors import SelfKnowError

_LINES = (".jsonl", ".ndjson", "")  # a pipe or a device has no extension
_TABLES: dict[str, Callable[[Sequence[Record]], Iterator[bytes]]] = {
    ".csv": partial(encode_delimited, delimiter=","),
    ".tsv": partial(encode_delimited, delimiter="\t"),
    ".xlsx": encode_workbook,
    ".parquet": encode_parquet,
}
# Legal inside a JSON string, but some tools take them for the end of a line.
_LINE_BREAKS = re.compile("[\u0085\u2028\u2029]")


def check_format(path: str | os.PathLike[str]) -> None:
    """Refuse a file name whose extension names no format that can be written."""
    if (suffix := Path(path).suffix.lower()) not in (*_LINES, ".json", *_TABLES):
        raise SelfKnowError(
            f"Cannot write {path}: end its name in .jsonl, .json, .csv, .tsv, .xlsx or .parquet, "
            f"not {suffix!r}."
        )


def encode_records(
    records: Iterable[Mapping[str, Any]], path: str | os.PathLike[str]
) -> Iterable[bytes]:
    """The content of a file of these records, in the format that the extension of ``path`` names.

    Raises:
        SelfKnowError: If the format cannot hold them. That may be while the parts are taken.
    """
    check_format(path)
    suffix = Path(path).suffix.lower()
    if suffix in _TABLES:
        return _table(records, path)
    return _json_list(records) if suffix == ".json" else map(record_line, records)


def print_records(records: Iterable[Mapping[str, Any]]) -> None:
    """Write JSON lines to standard output."""
    lines = map(record_line, records)
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):  # bytes, so that the console's code page does not matter
        sys.stdout.buffer.writelines(lines)
    else:
        sys.stdout.writelines(line.decode() for line in lines)
    sys.stdout.flush()


def record_line(record: Mapping[str, Any]) -> bytes:
    """One record as a line of strict JSON in UTF-8, with its ``format_version`` and line end."""
    stamped = {**record, "format_version": FORMAT_VERSION}
    try:
        text = json.dumps(stamped, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        text = json.dumps(_jsonable(stamped), ensure_ascii=False, allow_nan=False)
    text = _LINE_BREAKS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text.encode("utf-8", "backslashreplace") + b"\n"  # a lone surrogate becomes \udXXX


def _json_list(records: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    yield b"["
    for number, record in enumerate(records):
        yield (b",\n" if number else b"\n") + record_line(record).rstrip()
    yield b"\n]\n"


def _table(records: Iterable[Mapping[str, Any]], path: str | os.PathLike[str]) -> Iterator[bytes]:
    typed = (json.loads(record_line(record)) for record in records)  # the same in every format
    rows = list(map(Spool().keep, typed))
    try:
        yield from _TABLES[Path(path).suffix.lower()](rows)
    except SelfKnowError as error:
        raise SelfKnowError(f"Cannot write {path}: {error} Write .csv or .jsonl instead.") from None


def _jsonable(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_jsonable(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if hasattr(value, "tolist"):  # arrays, tensors and their scalars
        return _jsonable(value.tolist())
    return str(value)
