"""Decide which column of a row holds which field of a record."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from selfknow.data.records import FIELDS, Record
from selfknow.errors import SelfKnowError

# Other names for a field, best first. Each is used only in a row that lacks the field's own.
_ALIASES = {
    "id": ("question_id",),
    "question": ("problem",),
    "choices": ("options",),
    "answers": ("answer", "possible_answers", "answerkey", "ground_truth"),
    "response": ("completion",),
    "correct": ("is_correct", "correctness_label"),
}
_MAPPABLE = (*(field for field in FIELDS if field != "format_version"), "answer_index")
_FIELD_OF = {
    name: field
    for field in (*_MAPPABLE, "format_version", "solution")
    for name in (field, *_ALIASES.get(field, ()))
}


def parse_columns(text: str) -> dict[str, str]:
    """Turn "question=Frage,answers=Antwort" into a mapping from field to column.

    A column's name may hold commas. "task=" says that no column holds that field.
    """
    columns = {}
    for pair in re.split(r",(?=[^,=]*=)", text.strip().strip(",")):
        field, equals, column = pair.partition("=")
        if not equals or _field(field) in columns:
            raise SelfKnowError(
                f"Cannot understand --columns {text!r}. Give each field once, as FIELD=COLUMN: "
                "--columns question=Frage,answers=Antwort."
            )
        columns[_field(field)] = column.strip()
    return columns


def as_mapping(columns: Mapping[str, str | None] | str | None) -> dict[str, str]:
    """Check a mapping from field to column, which may be given as the flag's text."""
    if not columns:
        return {}
    if isinstance(columns, str):
        return parse_columns(columns)
    if not isinstance(columns, Mapping):
        raise SelfKnowError("columns must map fields to column names: {'question': 'Frage'}.")
    return {_field(field): "" if name is None else str(name) for field, name in columns.items()}


def _field(name: str) -> str:
    field = "answers" if canonical(name) == "answer" else canonical(name)
    if field not in _MAPPABLE:
        raise SelfKnowError(
            f"Unknown field {name!r} in --columns. Write FIELD=COLUMN, where FIELD is one of "
            f"{', '.join(_MAPPABLE)}."
        )
    return field


def canonical(name: Any) -> str:
    """A column's name without regard to case or spacing: " Finish reason" is "finish_reason"."""
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("-", " ").split())


def listed(names: Iterable[Any]) -> str:
    """Column names for a message."""
    shown = [repr(str(name)[:60]) for name in names]
    return ", ".join(shown[:40]) + (", …" if len(shown) > 40 else "") or "none"


class Columns:
    """Renames the columns of one source, by the user's mapping first and by known names second."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self.mapping = dict(mapping)
        self._mapped = {canonical(column): field for field, column in mapping.items() if column}
        self._plans: dict[tuple[Any, ...], tuple[list[tuple[Any, Any]], dict[str, str]]] = {}

    def field_of(self, name: Any) -> str | None:
        """The field that a column of this name could hold."""
        name = canonical(name)
        return self._mapped.get(name) or _FIELD_OF.get(name)

    def knows(self, name: Any) -> bool:
        """Whether a column of this name could hold a field."""
        return self.field_of(name) is not None

    def is_text(self, name: Any) -> bool:
        """Whether it could hold the question or the response, one of which any data has."""
        return self.field_of(name) in ("question", "messages", "prompt", "response")

    def rename(self, row: Mapping[Any, Any]) -> tuple[Record, Mapping[str, str]]:
        """A copy of the row under the fields' names, and the canonical column of each field."""
        names = tuple(row)
        if names not in self._plans:
            self._plans[names] = self._plan(names)
        moves, origin = self._plans[names]
        return {new: row[old] for old, new in moves}, origin

    def seen(self) -> list[Any]:
        """The columns of the rows so far, as the source names them."""
        return list(dict.fromkeys(name for names in self._plans for name in names))

    def unmatched(self) -> list[str]:
        """The mapped fields whose column was in no row so far."""
        found = {field for _, origin in self._plans.values() for field in origin}
        return [field for field, column in self.mapping.items() if column and field not in found]

    def _plan(self, names: tuple[Any, ...]) -> tuple[list[tuple[Any, Any]], dict[str, str]]:
        spelled = {canonical(name): name for name in reversed(names)}

        def find(wanted: str) -> Any:
            return wanted if wanted in names else spelled.get(canonical(wanted))

        source = {field: find(column) for field, column in self.mapping.items() if column}
        taken = set(source.values())
        for name, field in _FIELD_OF.items():
            if field not in self.mapping and source.get(field) is None and find(name) not in taken:
                source[field] = find(name)
        source = {field: name for field, name in source.items() if name is not None}

        moves = []
        for name in names:
            fields = [field for field, column in source.items() if column == name]
            displaced = canonical(name) in self.mapping or canonical(name) in source
            moves += [(name, new) for new in fields or [f"original_{name}" if displaced else name]]
        return moves, {field: canonical(name) for field, name in source.items()}
