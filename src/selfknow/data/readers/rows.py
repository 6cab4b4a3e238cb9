"""What every reader yields, and how large a row may be."""

from collections.abc import Iterator, Mapping
from typing import Any

from selfknow.errors import SelfKnowError

# Each row as it was stored, after its place for messages: "questions.csv, line 7".
Rows = Iterator[tuple[str, Any]]

MAX_ROW_SIZE = 16_000_000  # characters; a 32,000-token response has about 130,000
MAX_DEPTH = 64

TOO_LARGE = f"the row is larger than the limit of {MAX_ROW_SIZE:,} characters."
TOO_DEEP = f"the row is nested deeper than the limit of {MAX_DEPTH} levels."


class Number(str):
    """A cell that is known to be a number, as it shows with a decimal point.

    Attributes:
        exact: All its digits, whatever its format shows.
    """

    exact = ""


def check_limits(row: Mapping[Any, Any]) -> None:
    """Refuse a row that is too large or too deep, as one that contains itself is."""
    size = 0
    pending: list[tuple[Any, int]] = [(row.values(), 1)]
    while pending:
        items, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise SelfKnowError(TOO_DEEP)
        size += len(items)
        for item in items:
            if isinstance(item, (str, bytes)):
                size += len(item)
            elif isinstance(item, (list, tuple, dict)):
                pending.append((item.values() if isinstance(item, dict) else item, depth + 1))
        if size > MAX_ROW_SIZE:
            raise SelfKnowError(TOO_LARGE)
