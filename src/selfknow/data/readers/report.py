"""Tell the user, once for each source, how it was read."""

import logging
import shlex
from collections.abc import Iterable
from typing import Any

logger = logging.getLogger("selfknow")

_NAMED = 10  # further rows in one warning


def listed(names: Iterable[Any]) -> str:
    """Column names for a message, with control characters escaped."""
    shown = [repr(str(name)[:60]) for name in names]
    return ", ".join(shown[:40]) + (", …" if len(shown) > 40 else "") or "none"


def printable(text: Any) -> str:
    """Text for one line of a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def flag(field: str, column: Any = "") -> str:
    """The flag that maps a field to a column, ready to paste into a shell."""
    name = " ".join(str(column).split())  # spacing does not matter in a column's name
    return f"--columns {shlex.quote(printable(f'{field}={name}'))}"


class Report:
    """The columns that a source's fields came from, and what was doubtful.

    Attributes:
        source: The source's name.
        where: The place of the row that is being read.
        stored_as: The source's own name for each column that was made out of a nested one.
    """

    def __init__(self) -> None:
        self.source = self.where = ""
        self.stored_as: dict[Any, str] = {}
        self._taken: dict[str, dict[Any, None]] = {}
        self._warnings: dict[Any, str] = {}
        self._places: dict[Any, list[str]] = {}

    def took(self, field: str, columns: Iterable[Any]) -> None:
        taken = self._taken.setdefault(field, {})
        for column in columns:
            taken[self.stored_as.get(column, column)] = None

    def warn(self, kind: Any, message: str) -> None:
        """Keep the first warning of each kind."""
        self._warnings.setdefault(kind, f"{self.where}: {message}")

    def warn_of_row(self, kind: Any, message: str) -> None:
        """As :meth:`warn`, and name the further rows of that kind after it."""
        self.warn(kind, message)
        self._places.setdefault(kind, []).append(self.where.removeprefix(f"{self.source}, "))

    def log(self) -> None:
        if self._taken:
            fields = (f"{field} from {listed(names)}" for field, names in self._taken.items())
            logger.info("%s: %s.", printable(self.source), "; ".join(fields))
        for kind, warning in self._warnings.items():
            if further := self._places.get(kind, [])[1:]:
                rest = f" and {len(further) - _NAMED:,} more" * (len(further) > _NAMED)
                warning += f" Likewise {'; '.join(further[:_NAMED])}{rest}."
            logger.warning("%s", printable(warning))
