"""Find calendar dates in text, in any common spelling, without guessing at 01/02/2024."""

import calendar
import re
from collections.abc import Iterable
from typing import NamedTuple

from selfknow.labels.rules.numerals import ORDINALS, read_number

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name: number
    for number, month in enumerate(_MONTHS.split(), start=1)
    for name in (month, month[:3])
} | {"sept": 9}
_MONTH_NAME = rf"(?:{'|'.join(_MONTH_NUMBERS)})(?![a-z])"
_MONTH = rf"(?P<month>{_MONTH_NAME})(?:(?<!\w{{5}})\.(?=[ ,]{{0,2}}\d))?"
_DAY_NAME = rf"(?:(?:twenty|thirty)[- ])?(?:{'|'.join(ORDINALS)})\b"
_DAY = rf"(?P<day>\d\d?(?!\d|[:.]\d|,\d{{3}}\b)(?:st|nd|rd|th)?|{_DAY_NAME})"
_YEAR = r"(?P<year>\d{3,4})(?!\d|,\d{3}\b|s\b)"
_THEN_YEAR = rf"(?:(?:(?: ?,)? (?:of |in |and |AD )?|,){_YEAR}|,? '(?P<short>\d\d)\b)?"
_MIDNIGHT = r"(?:[T ](?:0?0:00(?::00(?:\.0++)?)?(?:Z|\+00:?00)?|12:00:00 AM)(?![\w:])|T(?=\d))?"
_WEEKDAY = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?,? (?:the )?)?"
_END = r"(?!\d|[./]\d)"
# The longest reading wins where several start at one place.
_SPELLINGS = [
    re.compile(rf"(?<![a-z\d])(?<!\d[.,/:]){_WEEKDAY}{pattern}", re.IGNORECASE)
    for pattern in (
        rf"(?P<year>\d{{4}})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?){_END}{_MIDNIGHT}",
        r"(?P<year>\d{4}) ?[年년] ?(?P<month>\d\d?) ?[月월](?: ?(?P<day>\d\d?) ?[日号일])?",
        r"(?P<one>\d\d?)(?P<mark>[-/.])(?P<other>\d\d?)(?P=mark)"
        rf"(?P<year>\d{{4}}|(?<!\.)\d\d){_END}{_MIDNIGHT}",
        rf"{_DAY}(?P<mark>[-/]?){_MONTH}(?P=mark)(?P<year>\d{{4}}|\d\d){_END}{_MIDNIGHT}",
        rf"{_MONTH}[-/]{_DAY}[-/](?P<year>\d{{4}}|\d\d){_END}",
        rf"{_DAY}(?:\.? |(?: day)? of |-){_MONTH}{_THEN_YEAR}{_MIDNIGHT}",
        rf"{_MONTH},? ?(?:the )?{_DAY}(?![a-z]){_THEN_YEAR}{_MIDNIGHT}",
        rf"(?P<year>\d{{4}})(?:,? |-){_MONTH}(?:[ -]{_DAY})?+(?!,? \d{{4}})",
        rf"{_MONTH}(?:,? (?:of |in )?|[-/]){_YEAR}",
        rf"(?P<year>[12]\d{{3}})-(?P<month>[01]\d){_END}(?!-)",
        rf"(?P<month>[01]?\d)/(?P<year>[12]\d{{3}}){_END}",
    )
]
_MAY_HOLD_DATE = re.compile(rf"\d[-/.]\d|\d ?[年년]|(?<![a-z]){_MONTH_NAME}", re.IGNORECASE)
_ORDER = re.compile(r"\b(?:(?P<day_first>dd?[-/.]mm?)|mm?[-/.]dd?)[-/.]yy", re.IGNORECASE)


class Date(NamedTuple):
    """A part that is not given is 0. A year below 100 lacks its century."""

    year: int
    month: int
    day: int

    def states(self, gold: "Date") -> bool:
        """Whether this date gives every part that `gold` has, and the same."""
        modulus = 100 if 0 < min(self.year, gold.year) < 100 else 10_000
        year = not gold.year or (self.year > 0 and (self.year - gold.year) % modulus == 0)
        return year and self.month == gold.month and gold.day in (0, self.day)


class DateMention(NamedTuple):
    start: int
    end: int
    readings: tuple[Date, ...]  # Two, day first and month first, where the order is open.


def find_dates(text: str, question: str = "") -> list[DateMention]:
    """The dates in the text, in order. The question may fix the order, as with "DD/MM/YYYY"."""
    if not _MAY_HOLD_DATE.search(text):
        return []
    order = _ORDER.search(question)
    found = [
        DateMention(match.start(), match.end(), readings)
        for spelling in _SPELLINGS
        for match in spelling.finditer(text)
        if (readings := _readings(match.groupdict(), order))
    ]
    dates: list[DateMention] = []
    for date in sorted(found, key=lambda date: (date.start, -date.end)):
        if not dates or date.start >= dates[-1].end:
            dates.append(date)
        elif all(date.readings[0]) and not all(dates[-1].readings[0]):  # "aged 5 May 3, 1990"
            dates[-1] = date
    return dates


def read_month(text: str) -> Date | None:
    """The month that the whole text names."""
    month = _MONTH_NUMBERS.get(text.strip(" .").lower())
    return Date(0, month, 0) if month else None


def with_iso_dates(text: str) -> str:
    """The text with each whole, unambiguous date written as 1969-07-20."""
    changes = (
        (start, end, f"{date.year:04}-{date.month:02}-{date.day:02} ")
        for start, end, (date, *others) in find_dates(text)
        if all(date) and not others
    )
    return replace_spans(text, changes)


def with_years_apart(text: str) -> str:
    """Write "25/12 1945" for "25/12/1945", so that the year is a word of its own."""
    changes = (
        (start, end, re.sub(r"[./](?=\d{4})|(?<=\d{4})[./]", " ", text[start:end]))
        for start, end, (date, *_) in find_dates(text)
        if all(date)
    )
    return replace_spans(text, changes)


def replace_spans(text: str, changes: Iterable[tuple[int, int, str]]) -> str:
    """Put each text in place of the span that it comes with. The spans must be in order."""
    pieces, done = [], 0
    for start, end, new in changes:
        pieces += [text[done:start], new]
        done = end
    return "".join(pieces) + text[done:]


def _readings(parts: dict[str, str | None], order: re.Match[str] | None) -> tuple[Date, ...]:
    written = parts.get("year") or parts.get("short")
    year = (int(written) or 2000) if written else 0
    if parts.get("one"):
        one, other = int(parts["one"] or 0), int(parts["other"] or 0)
        dates = [Date(year, other, one), Date(year, one, other)]
        valid = [date for date in dict.fromkeys(dates) if date.day and _exists(date)]
        return (valid[0 if order["day_first"] else -1],) if order and valid else tuple(valid)
    month, day = (parts["month"] or "").casefold(), _day(parts.get("day"))
    if day is None or (parts["month"] == "may" and not year):
        return ()
    date = Date(year, int(month) if month.isdigit() else _MONTH_NUMBERS.get(month, 0), day)
    return (date,) if _exists(date) else ()


def _day(written: str | None) -> int | None:
    """0 if no day is written, and None if what is written is no day."""
    if not written:
        return 0
    if not written[0].isdigit():
        written = read_number(re.split("[- ]", written.casefold()), 0)[0]
    return int(re.sub(r"\D", "", written)) or None


def _exists(date: Date) -> bool:
    leap_year = 2000  # The Julian calendar has a 29 February in years where ours has none.
    return 1 <= date.month <= 12 and date.day <= calendar.monthrange(leap_year, date.month)[1]
