"""Look ahead in a source, for what must be decided once for all of its rows."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import chain
from typing import Any, TypeVar

from selfknow.data.readers.columns import Columns, Origin
from selfknow.data.readers.layouts import from_stem
from selfknow.data.readers.rows import Rows
from selfknow.data.readers.values import is_blank
from selfknow.data.records import Record
from selfknow.errors import SelfKnowError

SURVEYED_ROWS = 10_000  # a source may be endless

# A source's first rows that selfknow did not write, with their columns renamed.
Sample = Iterator[tuple[Record, Origin]]
T = TypeVar("T")


class Survey:
    """A source's rows, which are read ahead only as far as a decision needs.

    A decision rests on the source's first rows, so no limit, skip or shuffle changes it.

    Args:
        keep: Gives what to hold in the place of each of those rows.
    """

    def __init__(self, rows: Rows, columns: Columns, keep: Callable[[Record], Record]) -> None:
        self._rest, self._columns, self._keep = _with_fault(rows), columns, keep
        self._read: list[Record] = []
        self._decisions: dict[Hashable, Any] = {}

    def rows(self) -> Rows:
        """All of them, once. A fault that was met ahead is raised in its turn."""
        for where, row in chain(self._first(), self._rest):
            if isinstance(row, SelfKnowError):
                raise row
            yield where, row

    def decide(self, question: Hashable, judge: Callable[[Sample], T]) -> T:
        """What ``judge`` makes of the first rows. It is asked once for each question."""
        if question not in self._decisions:
            where = self._columns.report.where
            self._decisions[question] = judge(self._sample())
            self._columns.report.where = where
        return self._decisions[question]

    def _first(self) -> Rows:
        for index in range(SURVEYED_ROWS):
            if index == len(self._read):
                if (item := next(self._rest, None)) is None:
                    return
                self._read.append(self._keep({"row": item}))
            yield self._read[index]["row"]

    def _sample(self) -> Sample:
        for _, row in self._first():
            if isinstance(row, Mapping):
                record, origin = self._columns.rename(row)
                if is_blank(record.get("format_version")):
                    from_stem(record, origin)
                    yield record, origin


def _with_fault(rows: Rows) -> Rows:
    try:
        for where, row in rows:  # a generator may refill one dict
            yield where, dict(row) if isinstance(row, dict) else row
    except SelfKnowError as error:
        yield "", error
