"""Excel workbooks: choose the sheet, and give its cells as a grid."""

import re
import shlex
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from selfknow.data.readers.columns import Columns
from selfknow.data.readers.report import listed, printable
from selfknow.data.readers.rows import Rows
from selfknow.data.readers.sheet_values import cell_text
from selfknow.data.readers.tables import HEADER_WITHIN, Unreadable, find_header, table_rows
from selfknow.data.table_writers import MAX_SHEET_ROWS
from selfknow.errors import SelfKnowError

MAX_UNPACKED = 1_000_000_000  # bytes
MAX_CELLS = 50_000_000  # with the empty ones before a row's last
_MAX_RATIO, _RATIO_FROM = 200, 50_000_000  # text packs about 10 to 1, and a zip bomb 1,000 to 1
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # an .xls file, or the envelope of an encrypted workbook
_UNCALCULATED = (
    "is a formula whose result was never saved. Open the workbook in a spreadsheet, recalculate "
    "it and save it."
)


class _Markup(NamedTuple):
    """What openpyxl's streaming reader leaves out."""

    uncalculated: set[str]  # references, such as "B7"
    merged: dict[int, list[tuple[int, int]]]  # by first row: the column and the last row


def workbook_rows(path: Path, name: str | None, columns: Columns) -> Rows:
    """The rows of the sheet of that name, or else of the only visible one that holds a table."""
    with _opened(path) as (book, stale):
        sheet = _choose_sheet(path, book, name, columns)
        if len(book.worksheets) > 1:
            columns.report.source = f"{path}, sheet {listed([sheet.title])}"
        lines = list(_lines(path, sheet, _markup(sheet, stale)))
    if lines:
        above = find_header([cells for _, cells in lines[:HEADER_WITHIN]], columns)
        place = f"{path}, sheet {listed([sheet.title])}, row"
        grid = ((f"{place} {number}", cells) for number, cells in lines[above:])
        yield from table_rows(grid, columns)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, bool]]:
    """The workbook, and whether the program that wrote it left its formulas to be calculated."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of unread features
        if file.read(4) == _COMPOUND_FILE:
            raise SelfKnowError(
                f"{path} is protected by a password, or is in Excel's old .xls format. Save a copy "
                "as .xlsx without a password."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                _check_size(path, sum(part.file_size for part in archive.infolist()))
                parts = (part for part in archive.namelist() if part.endswith("workbook.xml"))
                settings = b"".join(map(archive.read, parts))
            stale = bool(re.search(rb'fullCalcOnLoad="(?:1|true)"', settings))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            yield book, stale
        except SelfKnowError:
            raise
        except Exception as error:  # openpyxl passes on the errors of zip, XML and its own checks
            raise SelfKnowError(
                f"{path} is damaged, or is not an Excel workbook ({printable(error)[:200]}). Open "
                "it in a spreadsheet, and save it as .xlsx or .csv."
            ) from error


def _check_size(path: Path, unpacked: int) -> None:
    if unpacked > min(MAX_UNPACKED, max(_RATIO_FROM, _MAX_RATIO * path.stat().st_size)):
        raise SelfKnowError(
            f"{path} would unpack to {unpacked // 10**6:,} MB, which is too large for a workbook "
            "of its size. If it is sound, save it as .csv."
        )


def _choose_sheet(path: Path, book: Any, name: str | None, columns: Columns) -> Any:
    sheets = book.worksheets
    if name is not None:
        for sheet in sheets:
            if sheet.title.strip().casefold() == str(name).strip().casefold():
                return sheet
        titles = listed(sheet.title for sheet in sheets)
        raise SelfKnowError(f"{path} has no sheet {name!r}. Its sheets are {titles}.")
    if len(sheets) == 1:
        return sheets[0]

    filled, tables = [], []
    for sheet in sheets:
        top = [cells for _, cells in islice(_lines(path, sheet, _Markup(set(), {})), HEADER_WITHIN)]
        if top:
            filled.append(sheet)
            above = find_header(top, columns)
            if any(map(columns.is_text, top[above])) and top[above + 1 :]:
                tables.append(sheet)
    found = tables or filled or sheets[:1]
    visible = [sheet for sheet in found if sheet.sheet_state == "visible"]
    if len(visible) == 1:
        return visible[0]
    titles = ", ".join(listed([s.title]) + " (hidden)" * (s not in visible) for s in found[:40])
    example = shlex.quote(printable(f"{path}@{(visible or found)[0].title}"))
    raise SelfKnowError(f"{path}: choose one of the sheets {titles}, as in --data {example}")


def _markup(sheet: Any, stale: bool) -> _Markup:
    from openpyxl.utils import range_boundaries

    markup = _Markup(set(), {})
    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "c" and len(element) and element[0].tag.endswith("}f"):
                saved = element.findtext("{*}v")  # XlsxWriter saves 0 for every result
                if (not saved and element.get("t") != "str") or (stale and saved == "0"):
                    markup.uncalculated.add(element.get("r", ""))
            elif tag == "mergeCell":
                column, first, _, last = range_boundaries(element.get("ref", ""))
                if column and first and last:
                    markup.merged.setdefault(first, []).append((column - 1, last))
            elif tag == "row":
                element.clear()
    return markup


def _lines(path: Path, sheet: Any, markup: _Markup) -> Iterator[tuple[int, list[str]]]:
    """The number and cells of each row that has any. Rows that share a merged cell each get it."""
    sheet.reset_dimensions()  # some programs state them wrongly
    shared: dict[int, tuple[str, int]] = {}  # by column: the text, and the last row that has it
    visited = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        visited += len(row)
        if visited > MAX_CELLS or number > MAX_SHEET_ROWS:
            raise SelfKnowError(
                f"{path}, sheet {listed([sheet.title])}, row {number}: the sheet is too large. "
                "Delete the unused rows and columns around the table, or save it as .csv."
            )
        texts = {cell.column - 1: _text(cell, markup) for cell in row if hasattr(cell, "column")}
        for column, last in markup.merged.get(number, ()):
            shared[column] = texts.get(column, ""), last
        if any(text.strip() for text in texts.values()):
            shared = {column: span for column, span in shared.items() if span[1] >= number}
            texts |= {column: text for column, (text, _) in shared.items()}
            width = max((column + 1 for column, text in texts.items() if text), default=0)
            yield number, [texts.get(column, "") for column in range(width)]


def _text(cell: Any, markup: _Markup) -> str:
    if markup.uncalculated and cell.coordinate in markup.uncalculated:
        text = Unreadable("#N/A")
        text.fault = f"({cell.coordinate}) {_UNCALCULATED}"
        return text
    if cell.data_type == "e":
        return str(cell.value or "#N/A")
    return cell_text(cell.value, cell.number_format)
