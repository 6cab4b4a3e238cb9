"""Clock times, in 12 or 24 hours."""

import re
from typing import NamedTuple

MERIDIEM = r"\ ?[AaPp]\.?\ ?[Mm]\b\.?"
_TIME = re.compile(
    rf"""(?<![\w:.])(?P<hour>[01]?\d|2[0-4])
    (?:(?::|\.(?=\d\d{MERIDIEM}))(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?(?![:.]?\d)
      | (?={MERIDIEM}|\ o'clock))
    (?:\ o'clock)?(?:(?P<meridiem>{MERIDIEM})|\ in\ the\ (?P<part>morning|afternoon|evening))?
    | \b(?:12(?::00)?\ )?(?P<name>[Nn]oon|[Mm]idday|[Mm]idnight)\b""",
    re.VERBOSE,
)
_NOTE = re.compile(r"(?:,? (?!(?:or|and|to|night)\b)[A-Za-z()]++){0,4}")


class Time(NamedTuple):
    hour: int  # As written.
    minute: int
    second: int
    afternoon: bool | None  # None without a.m. or p.m.

    @property
    def hour_of_day(self) -> int:
        return self.hour if self.afternoon is None else self.hour % 12 + 12 * self.afternoon

    def agrees(self, other: "Time") -> bool:
        """4:30 p.m. agrees with 16:30 and with 4:30, but not with 4:30 a.m."""
        unmarked = None in (self.afternoon, other.afternoon)
        hours = self.hour_of_day == other.hour_of_day or (unmarked and self.hour == other.hour)
        return hours and (self.minute, self.second) == (other.minute, other.second)


def find_times(text: str) -> list[tuple[int, int, Time]]:
    """Where each time starts and ends, and its value."""
    return [(match.start(), match.end(), _time(match)) for match in _TIME.finditer(text)]


def split_time(text: str) -> tuple[Time | None, str]:
    """The time that the text is, and the words that go with it, such as "est" or "on monday"."""
    match = _TIME.match(text)
    note = match and _NOTE.fullmatch(text, match.end())
    return (_time(match), note[0].strip(" ,").lower()) if match and note else (None, "")


def _time(match: re.Match[str]) -> Time:
    if match["name"]:
        return Time(12, 0, 0, match["name"].lower() != "midnight")
    half = (match["meridiem"] or match["part"] or "").strip().lower()
    afternoon = half.startswith(("p", "afternoon", "evening")) if half else None
    return Time(int(match["hour"]), int(match["minute"] or 0), int(match["second"] or 0), afternoon)
