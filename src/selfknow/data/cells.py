"""Keep a record's values exact in a table, whose cells are only text.

Text is written as it is, and a column that a record lacks is an empty cell. Any other value, and
text that the format would spoil, is written as JSON, and the row's last cell, ``json_cells``, lists
those columns. Null is an empty cell that is listed. Each row carries its own list, so that it
survives sorting and filtering in a spreadsheet.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from selfknow.data.records import FIELDS, canonical

JSON_CELLS = "json_cells"

# Each of these has one type, which the reader knows, so they need not be listed.
_TYPED = frozenset(FIELDS) - {"id", "context"}
# What XML or a CSV reader refuses or changes, and the start of Excel's own escape, as in _x000D_.
_FRAGILE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)|x(?=005F_)"
)
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")


def is_fragile(text: str) -> bool:
    """Whether a cell would not give this text back."""
    return not text.strip() or bool(_FRAGILE.search(text))


def is_formula(text: str) -> bool:
    """Whether a spreadsheet might run this text, on finding it in a CSV file."""
    return bool(_FORMULA.match(text))


def to_json(value: Any) -> str:
    """JSON on one line, which any cell can hold."""
    text = json.dumps(value, ensure_ascii=False)
    return _FRAGILE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def encode_name(name: str) -> str:
    """A column's name for the header: as it is, or as a JSON string where that would be misread."""
    plain = name.isprintable() and name == name.strip() and not name.startswith('"')
    if plain and canonical(name) != JSON_CELLS and not is_fragile(name) and not is_formula(name):
        return name
    return to_json(name)


def encode_row(
    record: Mapping[str, Any], is_spoilt: Callable[[str], bool], native: Collection[str] = ()
) -> tuple[dict[str, Any], str]:
    """The record's cells as text, and its ``json_cells``.

    Args:
        record: Values of JSON's types.
        is_spoilt: Whether the format would spoil a text.
        native: Columns whose values the format holds as they are.
    """
    cells, listed = {}, []
    for name, value in record.items():
        if value is None:
            listed.append(name)
        elif name in native or (isinstance(value, str) and not is_spoilt(value)):
            cells[name] = value
        else:
            cells[name] = to_json(value)
            if name not in _TYPED or isinstance(value, str):
                listed.append(name)
    return cells, to_json(listed) if listed else ""


def is_encoded(names: Collection[Any]) -> bool:
    """Whether a table with this header was written as above."""
    return {JSON_CELLS, "format_version"} <= set(map(canonical, names))


def decode_row(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Undo :func:`encode_row` and :func:`encode_name`. An empty cell is given as None."""
    last = (
        JSON_CELLS if JSON_CELLS in cells else next(h for h in cells if canonical(h) == JSON_CELLS)
    )
    listed = _from_json(cells[last] or "[]")
    if not isinstance(listed, list):
        raise ValueError(f"{JSON_CELLS} must be empty or a JSON list of column names.")
    spelling = str if last == JSON_CELLS else canonical  # someone may have restyled the header
    listed = {spelling(str(name)) for name in listed}
    row = {}
    for header, cell in cells.items():
        name = str(_from_json(header)) if header.startswith('"') else header
        if header == last:
            continue
        if spelling(name) in listed:
            row[name] = _from_json(cell) if isinstance(cell, str) else cell
        elif cell is not None:
            row[name] = cell
    return row


def _from_json(text: Any) -> Any:
    try:
        return json.loads(text.lower() if text in ("TRUE", "FALSE") else text)
    except (ValueError, TypeError, RecursionError):  # someone has typed over it
        return text
