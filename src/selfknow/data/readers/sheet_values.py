"""A sheet's values as text: as a CSV file has them, but never rounded and in no locale."""

import datetime
import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

from selfknow.data.readers.rows import Number

_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")  # how a workbook stores a control character
_LITERALS = re.compile(r'"[^"]*"|\\.|[_*].|\[(?![hms]+\])[^\]]*\]|am/pm')
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August", "September"),
    *("October", "November", "December"),
)


def cell_text(value: Any, number_format: str | None) -> str:
    """The text of a cell's value. Its format says whether 0.5 is 50%, and what a date includes."""
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    codes = _codes(number_format or "")
    if isinstance(value, int | float):
        number = Number(_number(value, codes))
        number.exact = repr(value)
        return number
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        text = f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}"
        return f"{text}:{seconds:02}" if seconds or "s" in codes else text
    return _time(value, codes) if isinstance(value, datetime.time) else _date(value, codes)


@lru_cache(maxsize=256)
def _codes(number_format: str) -> str:
    """The format's codes for a positive value, without its colours, locale and quoted text."""
    return _LITERALS.sub("", number_format.lower()).partition(";")[0]


def _number(value: float, codes: str) -> str:
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}") + 0  # and -0 is 0
    if "%" in codes:
        return f"{number.scaleb(2).normalize():f}%"
    if re.fullmatch("00+", codes) and number == number.to_integral():
        return f"{number:0{len(codes)}f}"
    if "?/" in codes and number.is_finite():
        fraction = Fraction(number).limit_denominator(1000)
        if abs(fraction - Fraction(number)) < 1e-12:
            return str(fraction)
    return f"{number:f}"


def _date(value: datetime.date, codes: str) -> str:
    """ISO 8601, unless the format hides a part, which the sheet then made up: "July 1969"."""
    time = value.time() if isinstance(value, datetime.datetime) else datetime.time()
    has_day, has_year, has_time = "d" in codes, "y" in codes, "h" in codes or "s" in codes
    month = _MONTHS[value.month - 1]
    if has_time and not (has_day or has_year):
        return _time(time, codes)
    if has_year and not has_day:
        return f"{month} {value.year}" if "m" in codes else str(value.year)
    if has_day and not has_year and not has_time:
        return f"{value.day} {month}"
    day = f"{value.year:04}-{value.month:02}-{value.day:02}"
    return f"{day} {_time(time, codes)}" if has_time and time != datetime.time() else day


def _time(value: datetime.time, codes: str) -> str:
    if "s" in codes and "h" not in codes and not value.hour:
        text = value.isoformat().removeprefix("00:")
    else:
        text = value.isoformat("auto" if value.second or "s" in codes else "minutes")
    return text.rstrip("0") if "." in text else text
