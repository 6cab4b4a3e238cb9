"""CSV and TSV as spreadsheets save them."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

from selfknow.data.cells import JSON_CELLS
from selfknow.data.encodings import decode
from selfknow.data.readers.columns import Columns
from selfknow.data.readers.rows import MAX_ROW_SIZE, TOO_LARGE, Rows
from selfknow.data.readers.tables import HEADER_WITHIN, Grid, find_header, table_rows
from selfknow.errors import SelfKnowError

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # in a table of one column, commas are text
_OWN_HEADER = re.compile(rf"format_version([{_DELIMITERS}]){JSON_CELLS}[\r\n]")
_SAMPLE = 8192  # characters


def delimited_rows(path: Path, encoding: str | None, columns: Columns) -> Rows:
    """The rows under the header, leaving out any title above it and empty rows."""
    text = decode(path.read_bytes(), path, encoding)
    if not text.strip():
        return
    stream = io.StringIO(text, newline="")
    top = list(islice(stream, HEADER_WITHIN))
    if own := _OWN_HEADER.search(top[0]):
        above, delimiter, padded = 0, own[1], False
    else:
        split = (re.split(f"[{_DELIMITERS}]", line[:_SAMPLE].replace('"', "")) for line in top)
        above = find_header(list(split), columns)
        start = sum(map(len, top[:above]))
        delimiter = _delimiter(top[above][:_SAMPLE], text[start : start + _SAMPLE])
        padded = f"{delimiter} " in top[above]
    stream.seek(sum(map(len, top[:above])))
    yield from table_rows(_cells(path, stream, delimiter, padded, above + 1), columns, delimiter)


def _delimiter(header: str, sample: str) -> str:
    unquoted = re.sub(r'"[^"]*"', "", header)
    candidates = sorted((d for d in _DELIMITERS if d in unquoted), key=unquoted.count, reverse=True)
    if len(candidates) < 2:
        return candidates[0] if candidates else _NO_DELIMITER
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else candidates[0]


def _cells(path: Path, stream: io.StringIO, delimiter: str, padded: bool, line: int) -> Grid:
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
        if any(cell.strip() for cell in cells) and cells != ["```"]:
            yield where, cells


def _swallows_rows(cells: list[str]) -> bool:
    """Whether a cell holds tabs and line ends, and every line looks like a row of its own."""
    lines = [line.strip() for line in re.split(r"[\r\n]", "\t".join(cells))]
    merged = any("\t" in cell and ("\n" in cell or "\r" in cell) for cell in cells)
    return merged and all("\t" in line for line in lines if line)
