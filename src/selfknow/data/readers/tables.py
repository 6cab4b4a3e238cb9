"""CSV and TSV as spreadsheets save them. Every cell stays text."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from selfknow.data.readers.columns import Columns, canonical
from selfknow.data.readers.rows import MAX_ROW_SIZE, TOO_LARGE, Rows
from selfknow.errors import SelfKnowError

logger = logging.getLogger("selfknow")

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # in a table of one column, commas are text
_HEADER_WITHIN = 50  # lines
_SAMPLE = 8192  # characters


def table_rows(path: Path, encoding: str | None, columns: Columns) -> Rows:
    """The rows under the header, leaving out any title above it and empty rows."""
    rows = _rows(path, encoding, columns)
    unanswered = []
    for where, row in rows:
        unanswered.append((where, row))
        responses = [name for name in row if columns.field_of(name) == "response"]
        if not responses or any(row[name].strip() for name in responses):
            yield from chain(unanswered, rows)
            return
    for where, row in unanswered:  # a column that is yet to be filled in, not empty responses
        yield where, row | dict.fromkeys(responses)


def _rows(path: Path, encoding: str | None, columns: Columns) -> Rows:
    text = _decode(path, encoding)
    if not text.strip():
        return
    stream = io.StringIO(text, newline="")
    top = list(islice(stream, _HEADER_WITHIN))
    above = _find_header(top, columns)
    start = stream.seek(sum(map(len, top[:above])))
    delimiter = _delimiter(top[above][:_SAMPLE], text[start : start + _SAMPLE])
    rows = _cells(path, stream, delimiter, f"{delimiter} " in top[above], above + 1)

    where, header = next(rows, ("", []))
    names = [cell.strip() for cell in header]
    if "\0" in "".join(names):
        raise SelfKnowError(f"{where}: this is not text. If it is UTF-16, add --encoding utf-16.")
    seen = set()
    for position, name in enumerate(names):
        if name in seen and columns.knows(name):
            raise SelfKnowError(f"{where}: two columns are named {name!r}. Rename one.")
        names[position] = "" if name in seen else name
        seen.add(name)
    # A leading space or a decomposed accent changes the tokens that a model is scored on.
    verbatim = [columns.field_of(name) in ("prompt", "response") for name in names]

    for where, cells in rows:
        if cells == header or cells == ["```"]:
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise SelfKnowError(
                f"{where}: {len(cells)} cells under {len(names)} column names. "
                f"Put double quotes around a cell that holds {delimiter!r}."
            )
        cells += [""] * (len(names) - len(cells))
        row = {}
        for position, (name, cell) in enumerate(zip(names, cells, strict=False)):
            value = cell if verbatim[position] else unicodedata.normalize("NFC", cell.strip())
            if name or value:
                row[name or f"column_{position + 1}"] = value
        yield where, row


def _decode(path: Path, encoding: str | None) -> str:
    from bs4 import UnicodeDammit

    raw = path.read_bytes()
    if encoding or len(raw) < 4:  # too short to hold more than a byte-order mark
        try:
            return raw.decode(encoding).removeprefix("\ufeff") if encoding else ""
        except UnicodeError as error:
            raise SelfKnowError(f"{path} is not {encoding} text. Check --encoding.") from error
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"])
    if decoded.original_encoding == "windows-1252":
        logger.warning(
            "%s is not UTF-8, and was read as Windows-1252. If that is wrong, use --encoding.", path
        )
    elif not (decoded.original_encoding or "").startswith("utf"):
        raise SelfKnowError(f"{path} is not UTF-8, UTF-16 or Windows-1252. Use --encoding.")
    return decoded.unicode_markup or ""


def _find_header(lines: list[str], columns: Columns) -> int:
    """The first line that names most known columns, else the first with several cells."""

    def merit(index: int) -> tuple[int, int]:
        cells = re.split(f"[{_DELIMITERS}]", lines[index][:_SAMPLE])
        names = {canonical(cell.replace('"', "")) for cell in cells} - {""}
        known = sum(map(columns.knows, names)) if any(map(columns.is_text, names)) else 0
        return known, min(len(names), 2)

    return max(range(len(lines)), key=merit)


def _delimiter(header: str, sample: str) -> str:
    unquoted = re.sub(r'"[^"]*"', "", header)
    candidates = sorted((d for d in _DELIMITERS if d in unquoted), key=unquoted.count, reverse=True)
    if len(candidates) < 2:
        return candidates[0] if candidates else _NO_DELIMITER
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else candidates[0]


def _cells(
    path: Path, stream: io.StringIO, delimiter: str, padded: bool, line: int
) -> Iterator[tuple[str, list[str]]]:
    """The cells of each row that has any, with the line on which the row starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_SIZE))
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=padded, strict=True)
    while True:
        where, start, lines_read = f"{path}, line {line}", stream.tell(), reader.line_num
        try:
            cells = next(reader)
            spanned = reader.line_num - lines_read
            if delimiter == "\t" and spanned > 1 and _swallows_rows(cells):
                raise SelfKnowError(
                    f"{where}: a cell opens with a quote that is not closed until line "
                    f"{line + spanned - 1}, which would merge those rows. Put quotes around the "
                    'whole cell and write "" for the quote inside it; if they are one row, save '
                    "the table as CSV."
                )
            line += spanned
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise SelfKnowError(f"{where}: {TOO_LARGE}") from error
            if delimiter != "\t":
                raise SelfKnowError(
                    f"{where}: a quoted cell is not closed properly. "
                    'Put quotes around the whole cell, and write "" for a quote inside it.'
                ) from error
            stream.seek(start)  # plain TSV has no quoting, so a cell may begin with a quote
            cells = stream.readline().rstrip("\r\n").split("\t")
            line += 1
        if any(cell.strip() for cell in cells):
            yield where, cells


def _swallows_rows(cells: list[str]) -> bool:
    """Whether a cell holds tabs and line ends, and every line looks like a row of its own."""
    lines = [line.strip() for line in re.split(r"[\r\n]", "\t".join(cells))]
    merged = any("\t" in cell and ("\n" in cell or "\r" in cell) for cell in cells)
    return merged and all("\t" in line for line in lines if line)
