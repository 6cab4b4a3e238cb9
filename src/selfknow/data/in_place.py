"""Tell whether records can be written over the file that they were read from, with nothing lost.

The file is compared as stored with what would replace it, so this holds whatever a reader renames,
splits or leaves out.
"""

import codecs
import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from selfknow.data.cells import decode_row, is_encoded
from selfknow.data.records import FIELDS, Record
from selfknow.data.writers import encode_records

Row = dict[Any, Any]
_WORKBOOK_EXTRAS = re.compile(r"xl/(chart|comment|drawing|media|pivot|table|vba)")


class LossError(Exception):
    """Says what would be lost, as the end of a sentence."""


def as_stored(path: Path, records: Sequence[Record]) -> Iterator[Record]:
    """The records with the file's order of columns, and the blank cells that a reader drops."""
    return map(_laid_over, _read(_lines(path), path)[1], records)


def check_nothing_lost(path: Path, records: Sequence[Record]) -> None:
    """Raise `LossError` unless every row, column and value of the file, and its format, stay."""
    layout, before = _read(_lines(path), path)
    if (count := sum(1 for _ in before)) != len(records):
        raise LossError(f"its {count:,} rows would become {len(records):,}")
    if not isinstance(before, list):  # counting has used them up
        before = _read(_lines(path), path)[1]
    new_layout, after = _read(encode_records(as_stored(path, records), path), path)
    if layout != new_layout or (isinstance(after, list) and len(after) != count):
        raise LossError(f"it would no longer be {layout}")
    for number, (old, new, record) in enumerate(zip(before, after, records, strict=True), 1):
        for key, value in old.items():
            if key not in new:
                raise LossError(f"its column {key!r:.80} would be renamed or dropped")
            flag = isinstance(record.get(key), bool)  # "yes" and 1 are written as true
            if not flag and not _holds(key, new[key], value):
                raise LossError(f"{key!r:.80} in row {number} would not keep its value")


def _laid_over(row: Row, record: Record) -> Record:
    """A workbook's reader gives numbers as text, so those in other columns are put back."""
    numbers = {
        key: value
        for key, value in row.items()
        if key not in FIELDS and isinstance(value, int | float) and type(record.get(key)) is str
    }
    placed = {key: value for key, value in row.items() if key in record or _is_blank(value)}
    return {**placed, **record, **numbers}


def _is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value in (None, []) or value != value


def _holds(key: Any, new: Any, old: Any) -> bool:
    """Whether `new` says all that `old` does. In a field, 7 may become "7", and that ["7"]."""
    return new == old or _is_blank(old) or (key in FIELDS and _plain(new) == _plain(old))


def _plain(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, list):
        return _plain(value[0]) if len(value) == 1 else list(map(_plain, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() if isinstance(value, str | int | float) else value


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from file


def _read(parts: Iterable[bytes], path: Path) -> tuple[str, Iterable[Row]]:
    """The layout's name, and the rows exactly as they are stored. JSON lines come one by one."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        return "a workbook", _table(_sheet(b"".join(parts)))
    if suffix == ".parquet":
        return "Parquet", _parquet(b"".join(parts))
    texts = _texts(parts)
    if suffix in (".csv", ".tsv"):
        text = "".join(texts)
        delimiter = "," if suffix == ".csv" else "\t"
        header = text.partition("\n")[0]
        if delimiter not in header and re.search("[,;\t|]", header):
            raise LossError(f"its cells would be separated by {delimiter!r}")
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        return "a table", _table(list(csv.reader(io.StringIO(text, ""), delimiter=delimiter)))
    first = next(filter(str.strip, texts), "")
    if first.lstrip().startswith("["):
        return "a JSON list", _parsed(first + "".join(texts))
    lines = (line for text in chain([first], texts) for line in io.StringIO(text, None))
    return "JSON lines", map(_parsed, filter(str.strip, lines))


def _texts(parts: Iterable[bytes]) -> Iterator[str]:
    try:
        yield from codecs.iterdecode(parts, "utf-8-sig")
    except UnicodeError:
        raise LossError("its encoding would become UTF-8") from None


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    raise LossError("it would no longer be one JSON document")


def _table(cells: Sequence[Sequence[Any]]) -> list[Row]:
    header, *lines = [line for line in cells if not all(map(_is_blank, line))] or [[]]
    names = {i: str(name).strip() for i, name in enumerate(header) if not _is_blank(name)}
    unnamed = (cell for line in lines for i, cell in enumerate(line) if i not in names)
    if len(set(names.values())) < len(names) or not all(map(_is_blank, unnamed)):
        raise LossError("its first row does not give each column a name of its own")
    rows = [{name: line[i] for i, name in names.items() if i < len(line)} for line in lines]
    blank = dict.fromkeys(names.values())
    return _decoded([blank | {k: v for k, v in row.items() if v != ""} for row in rows]) or rows


def _decoded(rows: list[Row]) -> list[Row] | None:
    """The values in a table that selfknow wrote; None if it is another."""
    return list(map(decode_row, rows)) if rows and is_encoded(rows[0]) else None


def _sheet(content: bytes) -> list[list[Any]]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(content))  # with formulas, and not their values
    except Exception as error:  # its errors share no base
        raise LossError(f"what it holds besides its cells cannot be checked ({error})") from error
    if len(book.sheetnames) > 1:
        raise LossError("its other sheets would be lost")
    sheet, parts = book.worksheets[0], zipfile.ZipFile(io.BytesIO(content)).namelist()
    if not re.fullmatch(r"records|Sheet ?\d*", sheet.title):
        raise LossError("the name of its sheet would be lost")
    cells = [cell for line in sheet.iter_rows(min_row=2) for cell in line]
    if any(cell.data_type == "f" for cell in cells):
        raise LossError("its formulas would be lost")
    if (
        any(map(_WORKBOOK_EXTRAS.match, parts))
        or sheet.merged_cells.ranges
        or sheet.conditional_formatting
        or sheet.data_validations.count
        or any(cell.hyperlink or cell.fill.fill_type for cell in cells)
        or len({repr(cell.font) for cell in {c.style_id: c for c in cells}.values()}) > 1
    ):
        raise LossError("its formatting, comments, links or charts would be lost")
    return [list(line) for line in sheet.iter_rows(values_only=True)]


def _parquet(content: bytes) -> list[Row]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(io.BytesIO(content)).read()
    if b"ClassLabel" in (table.schema.metadata or {}).get(b"huggingface", b""):
        raise LossError("the names of its class labels would be lost")
    rows = table.to_pylist()
    return _decoded(rows) or rows
