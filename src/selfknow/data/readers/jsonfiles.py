"""JSON lines and JSON documents."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from selfknow.data.readers.rows import MAX_ROW_SIZE, TOO_DEEP, TOO_LARGE, Rows
from selfknow.errors import SelfKnowError


def json_rows(path: Path, encoding: str | None) -> Rows:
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
            yield from _items(path, _parse(path, start, text))
        elif whole:
            yield from _document_or_lines(path, start, lines)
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


def _document_or_lines(path: Path, start: int, lines: Iterator[tuple[int, str]]) -> Rows:
    """A .json file that opens with an object. ``datasets`` saves JSON lines under that name."""
    _, first = next(lines)
    following = next(((n, line) for n, line in lines if line.strip()), None)
    if following and first.rstrip().endswith("}") and following[1].lstrip().startswith("{"):
        yield from _each_line(path, chain([(start, first), following], lines))
    elif first:
        gap = "\n" * (following[0] - start - 1) + following[1] if following else ""
        text = first + gap + "".join(line for _, line in lines)
        yield from _items(path, _parse(path, start, text))


def _items(path: Path, document: Any) -> Rows:
    if isinstance(document, dict):  # one record, or a wrapper such as {"data": [...]}
        lists = [
            value
            for key, value in document.items()
            if key != "messages" and isinstance(value, list) and value and type(value[0]) is dict
        ]
        document = lists[0] if len(lists) == 1 and "question" not in document else [document]
    elif not isinstance(document, list):
        document = [document]
    for number, row in enumerate(document, 1):
        yield f"{path}, item {number}", row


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
