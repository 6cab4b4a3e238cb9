"""Records as CSV, TSV, Excel and Parquet files. Their values must already have JSON's types."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from selfknow.data.cells import JSON_CELLS, encode_name, encode_row, is_formula, is_fragile
from selfknow.data.records import Record
from selfknow.errors import SelfKnowError

# Excel's limits. It counts a cell's length in UTF-16 units, and keeps 15 digits of a number.
MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_LENGTH = 32_767
_MAX_INTEGER = 10**15


def encode_delimited(records: Sequence[Record], delimiter: str) -> Iterator[bytes]:
    """UTF-8 with a byte-order mark, without which Excel reads a legacy code page."""

    def is_spoilt(text: str) -> bool:
        return is_fragile(text) or is_formula(text) or (delimiter == "\t" and "\t" in text)

    def line(cells: list[str]) -> bytes:
        text = io.StringIO(newline="")
        csv.writer(text, delimiter=delimiter).writerow(cells)
        return text.getvalue().encode()

    names = _names(records)
    yield "\ufeff".encode() + line([*map(encode_name, names), JSON_CELLS])
    for record in records:
        cells, listed = encode_row(record, is_spoilt)
        yield line([*(cells.get(name, "") for name in names), listed])


def encode_workbook(records: Sequence[Record]) -> Iterator[bytes]:
    """One sheet, in which numbers and booleans are Excel's own and no text is a formula."""
    import openpyxl

    names = _names(records)
    rows = list(_sheet_rows(records, names))  # refuse them before openpyxl opens its scratch file
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("records")
    sheet.freeze_panes = "A2"
    for row in rows:
        sheet.append([_sheet_cell(sheet, value) for value in row])
    content = io.BytesIO()
    book.save(content)
    yield content.getvalue()


def _sheet_rows(records: Sequence[Record], names: list[str]) -> Iterator[list[Any]]:
    if len(records) >= MAX_SHEET_ROWS or len(names) >= MAX_SHEET_COLUMNS:
        raise SelfKnowError(
            f"there are {len(records):,} rows of {len(names):,} columns, and an Excel sheet has "
            f"room for {MAX_SHEET_ROWS - 1:,} of {MAX_SHEET_COLUMNS - 1:,}."
        )
    header = [*map(encode_name, names), JSON_CELLS]
    yield [_fitted(name, "the header", name) for name in header]
    for number, record in enumerate(records, 1):
        cells, listed = encode_row(record, is_fragile)
        for name, value in record.items():
            if isinstance(value, float) or (isinstance(value, int) and abs(value) < _MAX_INTEGER):
                cells[name] = value
        row = [*map(cells.get, names), listed or None]
        yield [_fitted(cell, f"row {number}", name) for cell, name in zip(row, header, strict=True)]


def _fitted(cell: Any, where: str, name: str) -> Any:
    if isinstance(cell, str) and (length := len(cell.encode("utf-16-le")) // 2) > MAX_CELL_LENGTH:
        raise SelfKnowError(
            f"{name[:60]!r} in {where} has {length:,} characters, and an Excel cell holds "
            f"{MAX_CELL_LENGTH:,}."
        )
    return cell


def _sheet_cell(sheet: Any, value: Any) -> Any:
    from openpyxl.cell import WriteOnlyCell

    if isinstance(value, float):  # openpyxl would round it to 16 digits
        cell = WriteOnlyCell(sheet, repr(value))
        cell.data_type = "n"
    elif isinstance(value, str):
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # whatever it begins with
        if is_formula(value):
            cell.quotePrefix = True  # and still when someone edits it
    else:
        return value
    return cell


def encode_parquet(records: Sequence[Record]) -> Iterator[bytes]:
    """Typed columns, but for one whose values have no type in common, which is text."""
    import pyarrow

    names = _names(records)
    native = {name for name in names if _has_one_type([record.get(name) for record in records])}
    rows = [encode_row(record, is_fragile, native) for record in records]
    columns = {encode_name(name): [cells.get(name) for cells, _ in rows] for name in names}
    yield _parquet(pyarrow.table(columns | {JSON_CELLS: [listed for _, listed in rows]}))


def _has_one_type(values: list[Any]) -> bool:
    """Whether Parquet gives these back as they are. It would make 1 into 1.0 beside a 0.5."""
    import pyarrow
    import pyarrow.parquet

    try:
        content = _parquet(pyarrow.table({"column": values}))
        back = pyarrow.parquet.ParquetFile(io.BytesIO(content)).read().column(0).to_pylist()
    except (pyarrow.ArrowException, OSError, OverflowError, UnicodeError):
        return False
    return json.dumps(back, sort_keys=True) == json.dumps(values, sort_keys=True)


def _parquet(table: Any) -> bytes:
    import pyarrow.parquet

    content = io.BytesIO()
    pyarrow.parquet.write_table(table, content)
    return content.getvalue()


def _names(records: Sequence[Record]) -> list[str]:
    """Every column, in the order of its first appearance, with ``format_version`` last."""
    names = dict.fromkeys(name for record in records for name in record)
    return [*(name for name in names if name != "format_version"), "format_version"]
