"""JSON lines and JSON documents."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from selfknow.data.readers.columns import Columns
from selfknow.data.readers.passages import is_passage_column
from selfknow.data.readers.rows import MAX_ROW_SIZE, TOO_DEEP, TOO_LARGE, Rows
from selfknow.data.records import canonical
from selfknow.errors import SelfKnowError


def json_rows(path: Path, encoding: str | None, columns: Columns) -> Rows:
    """One row for each line, or for each item of a document's list, whatever the extension."""
    from bs4.dammit import EncodingDetector

    with path.open("rb") as binary:
        _, marked = EncodingDetector.strip_byte_order_mark(binary.peek(4)[:4])
        file = io.TextIOWrapper(binary, encoding or marked or "utf-8")
        whole = path.suffix.lower() == ".json"  # a document may be one line of any length
        lines = _lines(path, file, -1 if whole else MAX_ROW_SIZE + 2)
        start, first = next(((n, line) for n, line in lines if line.strip()), (0, ""))
        lines = chain([(start, first)], lines)
        if first.lstrip().startswith("[") or first.strip() == "{":
            text = "".join(line for _, line in lines)
            yield from _items(path, _parse(path, start, text), columns)
        elif whole:
            yield from _document_or_lines(path, start, lines, columns)
        else:
            yield from _each_line(path, lines)


def _lines(path: Path, file: io.TextIOWrapper, longest: int) -> Iterator[tuple[int, str]]:
    number = 0
    try:
        while line := file.readline(longest):
            number += 1
            if len(line) == longest:
                raise SelfKnowError(f"{path}, line {number}: {TOO_LARGE}")
            yield number, line.removeprefix("\ufeff")  # joined files keep a mark in the middle
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            number += error.object.count(b"\n", 0, error.start)
        raise SelfKnowError(
            f"{path}, line {number + 1}: the text is not {file.encoding}. "
            "Name its encoding, as in --encoding windows-1252."
        ) from error


def _each_line(path: Path, lines: Iterable[tuple[int, str]]) -> Rows:
    for number, line in lines:
        if line.strip():
            yield f"{path}, line {number}", _parse(path, number, line)


def _document_or_lines(
    path: Path, start: int, lines: Iterator[tuple[int, str]], columns: Columns
) -> Rows:
    """A .json file that opens with an object. ``datasets`` saves JSON lines under that name."""
    _, first = next(lines)
    following = next(((n, line) for n, line in lines if line.strip()), None)
    if following and first.rstrip().endswith("}") and following[1].lstrip().startswith("{"):
        yield from _each_line(path, chain([(start, first), following], lines))
    elif first:
        gap = "\n" * (following[0] - start - 1) + following[1] if following else ""
        text = first + gap + "".join(line for _, line in lines)
        yield from _items(path, _parse(path, start, text), columns)


def _items(path: Path, document: Any, columns: Columns) -> Rows:
    if isinstance(document, dict):
        document = _wrapped(document, columns) or [document]
    elif not isinstance(document, list):
        document = [document]
    for number, row in enumerate(document, 1):
        yield f"{path}, item {number}", row


def _wrapped(document: dict[str, Any], columns: Columns) -> list[Any] | None:
    """The rows in a wrapper such as {"data": […]}; None if the object is itself a row."""
    keys = [k for k, v in document.items() if isinstance(v, list) and v and type(v[0]) is dict]
    if len(keys) != 1 or "question" in map(canonical, document):
        return None
    rows = document[keys[0]]
    is_chat = "role" in rows[0] or {"from", "value"} <= rows[0].keys()
    has_passage = any(is_passage_column(key, columns) for key in document if key != keys[0])
    is_part = any(map(columns.is_text, document)) and is_passage_column(keys[0], columns)
    return None if is_chat or has_passage or is_part or "resps" in document else rows


def _parse(path: Path, line: int, text: str) -> Any:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        raise SelfKnowError(
            f"{path}, line {line + error.lineno - 1}: not valid JSON "
            f"({error.msg.removesuffix(' at')} at character {error.colno})."
        ) from error
    except ValueError as error:
        raise SelfKnowError(f"{path}, line {line}: a number has too many digits.") from error
    except RecursionError:
        raise SelfKnowError(f"{path}, line {line}: {TOO_DEEP}") from None
