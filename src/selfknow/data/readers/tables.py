"""Make rows out of a grid of cells, from a CSV file or a sheet alike. Every cell stays text."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from selfknow.data.cells import decode_row, is_encoded
from selfknow.data.readers.choices import option_columns
from selfknow.data.readers.columns import Columns
from selfknow.data.readers.decimals import settle_decimals
from selfknow.data.readers.passages import is_passage_column
from selfknow.data.readers.report import flag, listed
from selfknow.data.readers.rows import Number, Rows
from selfknow.data.records import FIELDS, canonical, is_error_value
from selfknow.errors import SelfKnowError

# The place and the cells of each row that has any.
Grid = Iterator[tuple[str, list[str]]]

HEADER_WITHIN = 50  # lines

_SENTENCE = re.compile(r".{6,}[?？؟]|(?:\S+\s+){6}.*|-?\d+[.,]?\d*", re.DOTALL)


class Unreadable(str):
    """A sheet's cell that has no value to use, with the text that it shows.

    Attributes:
        fault: What is wrong with it, and the cure.
    """

    fault = ""


def find_header(lines: Sequence[Sequence[str]], columns: Columns) -> int:
    """The first line that names most known columns, else the first with several cells."""

    def merit(index: int) -> tuple[int, int]:
        names = {canonical(cell[:200]) for cell in lines[index]} - {""}
        known = list(filter(columns.field_of, names)) if any(map(columns.is_text, names)) else []
        return len(known), min(len(names), 2)

    return max(range(len(lines)), key=merit)


def table_rows(grid: Grid, columns: Columns, delimiter: str = "") -> Rows:
    """The rows of a grid that starts at its header."""
    where, header = next(grid, ("", []))
    names = _names(where, [cell.strip() for cell in header], columns)
    rows = _named(grid, header, names, delimiter)
    columns.in_table = True
    if is_encoded(names):
        return decoded((where, _exact(where, row)) for where, row in rows)
    _check_header(where, names, columns)
    rows = _without_unfilled_responses(_tidied(rows, names, columns), columns)
    if columns.reading in ("answer_text", "answer_decimal_comma"):
        return rows
    return settle_decimals(rows, columns, semicolons=delimiter == ";")


def decoded(rows: Rows) -> Rows:
    """The rows of a table that selfknow wrote, with their values as they were."""
    for where, row in rows:
        try:
            yield where, decode_row(row)
        except ValueError as error:
            raise SelfKnowError(f"{where}: {error}") from None


def _names(where: str, names: list[str], columns: Columns) -> list[str]:
    """Each column's name; empty for one that has none of its own."""
    if "\0" in "".join(names):
        raise SelfKnowError(f"{where}: this is not text. If it is UTF-16, add --encoding utf-16.")
    seen = set()
    for position, name in enumerate(names):
        if name in seen and (columns.field_of(name) or is_passage_column(name, columns)):
            raise SelfKnowError(f"{where}: two columns are named {name!r}. Rename one.")
        names[position] = "" if name in seen else str(name)
        seen.add(name)
    return names


def _check_header(where: str, names: list[str], columns: Columns) -> None:
    """Refuse a first row that is data. A name such as "problem" may be a cell of it by chance."""
    known = [canonical(name) for name in names if columns.field_of(name)]
    if len(known) > 1 or any(name in FIELDS and columns.is_text(name) for name in known):
        return
    if any(canonical(column) in known for column in columns.mapping.values()):
        return
    asks = bool(names) and names[0].endswith("?")
    if asks if any(map(columns.is_text, known)) else any(map(_SENTENCE.fullmatch, names)):
        raise SelfKnowError(
            f"{where}: the header is missing: this row looks like data ({listed(names[:6])}). Add "
            "a first row that names the columns, such as question,answer or question,A,B,C,D,"
            f"answer. If this is the header, use {flag('question', 'COLUMN')}."
        )


def _named(grid: Grid, header: list[str], names: list[str], delimiter: str) -> Rows:
    for where, cells in grid:
        if cells == header:
            continue
        if delimiter and any(cell.strip() for cell in cells[len(names) :]):
            raise SelfKnowError(
                f"{where}: {len(cells)} cells under {len(names)} column names. "
                f"Put double quotes around a cell that holds {delimiter!r}."
            )
        row = {}
        for position in range(max(len(names), len(cells))):
            name = names[position] if position < len(names) else ""
            cell = cells[position] if position < len(cells) else ""
            if name or cell.strip():
                row[name or f"column_{position + 1}"] = cell
        yield where, row


def _exact(where: str, row: dict[str, str]) -> dict[str, Any]:
    for name, cell in row.items():
        if name in FIELDS:
            _check_cell(where, name, cell, may_fail=True)
    return {n: c.exact if isinstance(c, Number) else str(c) or None for n, c in row.items()}


def _tidied(rows: Rows, names: list[str], columns: Columns) -> Rows:
    fields = columns.fields_in(name for name in names if name)
    # A leading space or a decomposed accent changes the tokens that a model is scored on.
    verbatim = {name for name in names if columns.field_of(name) in ("prompt", "response")}
    # An error value in these spoils only its own row, which gets a warning.
    spared = ("answers", "answer_index", "solution", "response")
    may_fail = {name for name in names if columns.field_of(name) in spared}
    used = {name for name in names if name in fields or is_passage_column(name, columns)}
    if options := option_columns(tuple(names)):
        used |= set(options.names)
    for where, row in rows:
        for name, cell in row.items():
            if name in used:
                _check_cell(where, name, cell, name in may_fail)
            if not isinstance(cell, Number):
                tidy = cell if name in verbatim else unicodedata.normalize("NFC", cell.strip())
                row[name] = str(tidy)
        yield where, row


def _check_cell(where: str, name: str, cell: str, may_fail: bool) -> None:
    if isinstance(cell, Unreadable):
        raise SelfKnowError(f"{where}: {listed([name])} {cell.fault}")
    if not may_fail and is_error_value(cell):
        raise SelfKnowError(
            f"{where}: {listed([name])} holds the spreadsheet error {cell.strip()}. Mend the cell."
        )


def _without_unfilled_responses(rows: Rows, columns: Columns) -> Rows:
    """A response column that is blank throughout is yet to be filled in, not empty responses."""
    unanswered = []
    for where, row in rows:
        unanswered.append((where, row))
        responses = [name for name in row if columns.field_of(name) == "response"]
        if not responses or any(row[name].strip() for name in responses):
            yield from chain(unanswered, rows)
            return
    for where, row in unanswered:
        yield where, row | dict.fromkeys(responses)
