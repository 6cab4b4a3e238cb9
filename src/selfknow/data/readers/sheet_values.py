"""A sheet's values as the text that they show, which is what its CSV file has."""

import datetime
import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from selfknow.data.readers.rows import Number

_LITERALS = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|am/pm|general')
_UNFORMATTED = ("general", "@")
_FIRST_YEAR = 1900  # Excel's. Other spreadsheets go further back.
_CYCLE = 400  # years, after which dates and weekdays repeat


def cell_text(value: Any, number_format: str | None) -> str:
    """The text that a cell shows, in English. A full date is never left open to two readings."""
    from openpyxl.utils.escape import unescape

    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    style = "" if not number_format or number_format.lower() in _UNFORMATTED else number_format
    if isinstance(value, str):
        text = unescape(value)
        return text if not style or (shown := _shown(text, style)) == text.strip() else shown
    if isinstance(value, int | float):
        digits = Decimal(value if isinstance(value, int) else f"{value:.15g}") + 0  # and -0 is 0
        number = Number(_shown(digits.normalize(), style) if style else f"{digits:f}")
        number.exact = repr(value)
        return number
    if isinstance(value, datetime.timedelta):
        days = abs(value) / datetime.timedelta(days=1)
        return "-" * (value.days < 0) + _shown(days, style or "[h]:mm:ss")
    if not style:
        return str(value)
    if isinstance(value, datetime.date) and value.year < _FIRST_YEAR:
        year = value.year % _CYCLE + 5 * _CYCLE
        text = _shown(value.replace(year=year), _unambiguous(style))
        return text.replace(str(year), f"{value.year:04}")
    return _shown(value, _unambiguous(style))


def _shown(value: Any, style: str) -> str:
    from xlfmt import format_value

    with suppress(ArithmeticError, ValueError):  # a number too long for its format
        return format_value(value, style).strip()
    return str(value)


@lru_cache(maxsize=256)
def _unambiguous(style: str) -> str:
    """ISO 8601 for a date format that hides the century, or which of two numbers is the month."""
    codes = _LITERALS.sub(" ", style.lower()).partition(";")[0].strip()
    is_full = "y" in codes and "m" in codes and re.search("(?<!d)dd?(?!d)", codes)
    if not is_full or codes.startswith("yyyy") or ("yyyy" in codes and "mmm" in codes):
        return style
    return "yyyy-mm-dd" + " hh:mm" * ("h" in codes) + ":ss" * ("h" in codes and "s" in codes)
