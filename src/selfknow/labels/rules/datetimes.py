"""Compare dates and clock times by value, inside a grader that compares words.

Each one is rewritten as a single number, which is the gold's own wherever it states the gold. The
rules on denials, guesses and echoes then apply to it as to any other word.
"""

import re

from selfknow.labels.rules.clock import Time, find_times
from selfknow.labels.rules.dates import Date, DateMention, find_dates, read_month, replace_spans

_YEAR = re.compile(r"(?<![\d.])\d{4}(?!\d)")
_MAY_HOLD_ONE = re.compile(r"\d|(?:th|first|second|third)\b|oon\b|idnight|idday")
_MOST = 8  # Dates, or times, of one alias that are looked for.


def has_datetime(text: str) -> bool:
    return bool(_MAY_HOLD_ONE.search(text) and (find_dates(text) or find_times(text)))


class GoldDateTimes:
    """The dates and times of one gold answer."""

    def __init__(self, alias: str, question: str) -> None:
        self.question = question
        self.dates = [date.readings for date in find_dates(alias, question)[:_MOST]]
        if month := read_month(alias):
            self.dates, alias = [(month,)], _date_word(month, gold=True)
        self.times = [time for _, _, time in find_times(self._with_dates(alias, False))[:_MOST]]
        self.alias = self.rewrite(alias)

    def rewrite(self, text: str, guess: bool = False) -> str:
        """With `guess`, a date whose order is open states the gold if either reading does."""
        text = self._with_dates(text, guess)
        times = find_times(text) if self.times else []
        return replace_spans(text, ((at, end, self._time_word(time)) for at, end, time in times))

    def _with_dates(self, text: str, guess: bool) -> str:
        dates = find_dates(text, self.question) if self.dates else []
        # "In 1969, on July 20": a date without a year takes the only one that is at hand.
        years = set(_YEAR.findall(text) or _YEAR.findall(self.question)) if dates else set()
        year = int(years.pop()) if len(years) == 1 else 0
        return replace_spans(text, ((d.start, d.end, self._word(d, year, guess)) for d in dates))

    def _word(self, mention: DateMention, year: int, guess: bool) -> str:
        said = [date._replace(year=date.year or year) for date in mention.readings]
        for gold in self.dates:
            both_open = len(said) == len(gold) == 2
            pairs = (
                zip(said, gold, strict=True)
                if both_open and not guess
                else ((one, other) for one in said for other in gold)
            )
            if (any if guess else all)(one.states(other) for one, other in pairs):
                return _date_word(gold[0], gold=True)
        return _date_word(said[0], gold=False)

    def _time_word(self, said: Time) -> str:
        gold = next((time for time in self.times if time.agrees(said)), None)
        time = gold or said
        return f" {7 if gold else 6}000{time.hour_of_day:02}{time.minute:02}{time.second:02} "


def _date_word(date: Date, gold: bool) -> str:
    return f" {9 if gold else 8}0{date.year:04}{date.month:02}{date.day:02} "
