"""Gold numbers in a table from a country that writes 1.250,5 for 1250.5."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from selfknow.data.readers.choices import option_columns
from selfknow.data.readers.columns import Columns
from selfknow.data.readers.report import flag
from selfknow.data.readers.rows import Number, Rows
from selfknow.errors import SelfKnowError

_UNIT = r"\s?(?:[%€$£°]|[^\W\d])[^\d]{0,11}|[eE][-+]?\d+"
_AMOUNT = re.compile(rf"([-+−]?(?:[€$£]\s?)?)(\d(?:[\d.,'’ \u00a0\u202f]{{0,40}}\d)?)({_UNIT})?")
_NUMBER = re.compile(r"\d++(?:[.,]\d++)*+")
_SPACED_NUMBER = re.compile(r"(?<![\d.,])\d{1,3}(?:['’ \u00a0\u202f]\d{3}){1,6},\d++")
_WITH_COMMA = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[^\d,]\d{3})+)(?:,\d+)?")
_WITH_POINT = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[^\d.]\d{3})+)(?:\.\d+)?")


def with_points(row: Mapping[Any, Any], columns: Columns) -> dict[Any, Any]:
    """The row with a decimal point in its gold.

    The response is never changed, since it is what gets scored. If it spells the gold's value as
    the table would, that spelling is accepted too.
    """
    said = next((row[n] for n, field in columns.fields_in(row).items() if field == "response"), "")
    return dict(row) | {name: _accepted(row[name], said) for name in _gold_columns(row, columns)}


def _accepted(cell: Any, said: Any) -> Any:
    gold, match = _with_point(cell), _amount(cell)
    if not match or type(said) is not str or (value := _value(match[2])) is None:
        return gold
    numbers = (*_NUMBER.findall(said), *_SPACED_NUMBER.findall(said))
    same = (number for number in numbers if re.search("[.,]", number) and _value(number) == value)
    spellings = [match[1] + number + (match[3] or "") for number in dict.fromkeys(same)]
    return [str(gold), *spellings] if spellings else gold


def _gold_columns(row: Mapping[Any, Any], columns: Columns) -> list[Any]:
    if "answers" in columns.mapping:
        return [name for name, field in columns.fields_in(row).items() if field == "answers"]
    return [name for name in row if columns.field_of(name) == "answers"]


def _value(digits: str) -> Decimal | None:
    """What they are worth with a decimal comma; None if they cannot be read so."""
    return Decimal(_pointed(digits)) if _WITH_COMMA.fullmatch(digits) else None


def _pointed(digits: str) -> str:
    return re.sub(r"[^\d,]", "", digits).replace(",", ".")


def _with_point(cell: Any) -> Any:
    match = _amount(cell)
    if not match or not _WITH_COMMA.fullmatch(match[2]) or not re.search("[.,]", match[2]):
        return cell
    return Number(match[1] + _pointed(match[2]) + (match[3] or ""))


def has_options(row: Mapping[Any, Any], columns: Columns) -> bool:
    """Whether the gold names an option, and so must stay as the options are written."""
    found = option_columns(tuple(row))
    return "choices" in columns.fields_in(row).values() or bool(
        found and (found.clear or len(found.names) > 2)
    )


def settle_decimals(rows: Rows, columns: Columns, semicolons: bool) -> Rows:
    """Convert a table whose gold shows that it has decimal commas, and refuse one that may.

    Args:
        semicolons: Whether they separate its cells, as they do where the comma is taken.
    """
    seen: dict[str, tuple[str, Any, str]] = {}  # of each kind, the first: place, column and cell
    held = []
    for where, row in rows:
        for name in _gold_columns(row, columns):
            if (kind := _kind(row[name])) and not has_options(row, columns):
                seen.setdefault(kind, (where, name, row[name]))
        held.append((where, row))
        if seen.keys() <= {"point"}:  # so far, later rows can change nothing
            yield held.pop()
    if _has_decimal_commas(seen, semicolons):
        held = [(where, with_points(row, columns)) for where, row in held]
    yield from held


def _has_decimal_commas(seen: Mapping[str, tuple[str, Any, str]], semicolons: bool) -> bool:
    commas = seen.get("grouped") or seen.get("comma")
    likely = semicolons or "grouped" in seen  # elsewhere "1,5" may be a list of two
    if "point" in seen:
        doubt = commas if likely else None
    elif commas and likely:
        return True
    else:
        doubt = commas or (seen.get("either") if semicolons else None)
    if doubt:
        where, column, cell = doubt
        raise SelfKnowError(
            f"{where}: the answer {cell!r} is ambiguous: the table may have decimal commas or "
            f"decimal points. If 1,5 is one and a half, use {flag('answer_decimal_comma', column)};"
            f" to take the answers as they are written, use {flag('answer_text', column)}."
        )
    return False


def _kind(cell: Any) -> str | None:
    """Which decimal mark a number can have; "grouped" is a comma after grouped thousands."""
    if not (match := _amount(cell)) or not re.search("[.,]", digits := match[2]):
        return None
    if not _WITH_COMMA.fullmatch(digits):
        return "point" if _WITH_POINT.fullmatch(digits) else None
    if _WITH_POINT.fullmatch(digits) or "," not in digits:
        return "either"
    return "comma" if digits.partition(",")[0].isdigit() else "grouped"


def _amount(cell: Any) -> re.Match[str] | None:
    return _AMOUNT.fullmatch(cell.strip()) if type(cell) is str else None
