"""Decide which column of a row holds which field of a record."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from selfknow.data.readers.report import Report
from selfknow.data.records import FIELDS, Record, canonical
from selfknow.errors import SelfKnowError

_KINDS = (
    *("final", "short", "correct", "right", "true", "gold", "golden", "expected"),
    *("reference", "accepted", "acceptable", "ground_truth", "gt", "target", "best"),
)
# These hold the gold in any row, best first.
_RECORD_GOLD_NAMES = ("answers", "answer", "possible_answers", "answerkey", "ground_truth")
_GOLD_NAMES = (
    *_RECORD_GOLD_NAMES,
    *(f"{kind}_{noun}" for kind in _KINDS for noun in ("answers", "answer")),
    *("ground_truths", "correct_option", "correct_choice", "expected_output"),
)
_RANKS = {name.replace("_", ""): rank for rank, name in enumerate(_GOLD_NAMES)}

# The rest are too vague to be taken for the gold, but they put another column in doubt.
_VAGUE_NAMES = (
    *("gold", "gt", "target", "truth", "expected", "ideal", "reference"),
    *("goldlabel", "goldstandard", "correctresponse", "expectedresponse"),
)
_QUALIFIERS = "|".join(
    (
        *(kind.replace("_", "") for kind in _KINDS),
        *("actual", "real", "ideal", "official", "verified", "corrected", "standard", "ref", "key"),
    )
)
_FILLERS = r"the|text|value|\d"
_QUALIFIED = re.compile(
    rf"(?=.*(?:{_QUALIFIERS}))(?:{_QUALIFIERS}|{_FILLERS})*answers?(?:{_QUALIFIERS}|{_FILLERS})*"
)

# Other names for a field, best first. Each is used only in a row that lacks the field's own.
_ALIASES = {
    "id": ("question_id",),
    "question": ("problem",),
    "choices": ("options",),
    "answers": _RECORD_GOLD_NAMES[1:],
    "response": ("completion",),
    "correct": ("is_correct", "correctness_label"),
}
NEGATED = ("is_impossible", "unanswerable", "is_unanswerable")
# These count only in a row without format_version. In a record they are columns carried along.
_FOREIGN_ALIASES = {
    "question": ("question_stem", "question_text", "user_input", "query"),
    "messages": ("conversations", "conversation"),
    "answerable": ("is_answerable", *NEGATED),
}
# Each names the gold column, in --columns, and says how to read it.
GOLD_READINGS = ("answer_position", "answer_text", "answer_list", "answer_decimal_comma")

_FIELDS = (*(field for field in FIELDS if field != "format_version"), "answer_index")
_MAPPABLE = (*_FIELDS, "spans", *GOLD_READINGS)
_RECORD_NAMES = {
    name: field
    for field in (
        *_FIELDS,
        "format_version",
        "solution",
        "spans",
        "unlabelled",
        "first_error",
        "steps",
    )
    for name in (field, *_ALIASES.get(field, ()))
}
_ALL_NAMES = _RECORD_NAMES | {
    name: field for field, names in _FOREIGN_ALIASES.items() for name in names
}
_ASKING = ("question", "messages", "prompt")

# The canonical name of the column that each field came from; several are joined by spaces.
Origin = dict[str, str]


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


class Columns:
    """Renames the columns of one source, by the user's mapping first and by known names second.

    Attributes:
        mapping: The column of each field that the user named; empty for none.
        reading: The one of ``GOLD_READINGS`` under which the user named the gold, if any.
        gold: The canonical name of the source's gold column. It is None until that is chosen, and
            empty if the rows did not show one.
        in_table: Whether the rows are a table's, whose cells can hold only text.
    """

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self.mapping = {f: column for f, column in mapping.items() if f not in GOLD_READINGS}
        readings = [field for field in ("answer_index", *GOLD_READINGS) if mapping.get(field)]
        if len(readings) > 1:
            raise SelfKnowError(f"Give --columns only one of {' and '.join(readings)}.")
        self.reading = next((field for field in readings if field in GOLD_READINGS), None)
        if readings:
            self.mapping["answers"] = mapping[self.reading] if self.reading else ""
        self.gold: str | None = None
        self.in_table = False
        self.report = Report()
        self._mapped = {canonical(name): field for field, name in self.mapping.items() if name}
        self._plans: dict[tuple[Any, ...], tuple[list[tuple[Any, Any]], Origin]] = {}
        self._spellings: dict[str, Any] = {}

    def field_of(self, name: Any) -> str | None:
        """The field that a column of this name could hold."""
        field = self._mapped.get(canonical(name)) or _ALL_NAMES.get(canonical(name))
        return field or (None if gold_rank(name) is None else "answers")

    def choose_gold(self, name: str) -> None:
        """From now on, take the column of this canonical name over any other gold column."""
        self.gold = name
        self._plans.clear()

    def is_text(self, name: Any) -> bool:
        """Whether it could hold the question or the response, one of which any data has."""
        return self.field_of(name) in (*_ASKING, "response")

    def fields_in(self, names: Iterable[Any]) -> dict[Any, str]:
        """The field that each of these columns is taken for, if it is taken for one."""
        moves, origin = self._plan(tuple(names))
        return {old: new for old, new in moves if new in origin}

    def rename(self, row: Mapping[Any, Any]) -> tuple[Record, Origin]:
        """A copy of the row under the fields' names, and the column of each field."""
        moves, origin = self._plan(tuple(row))
        return {new: row[old] for old, new in moves}, dict(origin)

    def spelled(self, name: str) -> Any:
        """A canonical name as the source writes it."""
        return self._spellings.get(name, name)

    def seen(self) -> list[Any]:
        """The columns of the rows so far, as the source names them."""
        return list(self._spellings.values())

    def unmatched(self, names: Iterable[Any]) -> list[str]:
        """The mapped fields whose column is not among these."""
        _, found = self._plan(tuple(names))
        return [field for field, column in self.mapping.items() if column and field not in found]

    def _plan(self, names: tuple[Any, ...]) -> tuple[list[tuple[Any, Any]], Origin]:
        if names not in self._plans:
            source = self._sources(names)
            moves = []
            for name in names:
                fields = [field for field, column in source.items() if column == name]
                displaced = canonical(name) in self.mapping or canonical(name) in source
                kept = f"original_{name}" if displaced else name
                moves += [(name, new) for new in fields or [kept]]
            self._plans[names] = moves, {field: canonical(name) for field, name in source.items()}
            self._spellings |= {canonical(name): name for name in (*names, *source.values())}
        return self._plans[names]

    def _sources(self, names: tuple[Any, ...]) -> dict[str, Any]:
        spelled = {canonical(name): name for name in reversed(names)}

        def find(wanted: str) -> Any:
            return wanted if wanted in names else spelled.get(canonical(wanted))

        source = {field: find(column) for field, column in self.mapping.items() if column}
        taken = set(source.values())
        if "answers" not in self.mapping and "format_version" not in spelled:
            source["answers"] = self._gold_among([name for name in names if name not in taken])
        for name, field in (_RECORD_NAMES if "format_version" in spelled else _ALL_NAMES).items():
            if field in self.mapping or source.get(field) is not None or find(name) in taken:
                continue
            asked = any(source.get(other) is not None for other in _ASKING)
            if not (asked and field in _ASKING and name not in _RECORD_NAMES):
                source[field] = find(name)
        return {field: name for field, name in source.items() if name is not None}

    def _gold_among(self, names: list[Any]) -> Any:
        ranks = {name: rank for name in names if (rank := gold_rank(name)) is not None}
        own = self.gold not in ("", "solution")  # a solution stays beside the gold taken from it
        chosen = [name for name in names if own and canonical(name) == self.gold]
        return min(
            chosen or ranks, key=lambda n: (ranks.get(n, 0), n != canonical(n)), default=None
        )


@lru_cache(maxsize=4096, typed=True)
def bare(name: Any) -> str:
    """A name's words alone, run together: "Correct answer(s):" is "correctanswers"."""
    return re.sub(r"[^\w#]|_", "", canonical(name))  # "Answer #" is a number


def gold_rank(name: Any) -> int | None:
    """A gold column's place among such names, from 0 for the best; None for any other column."""
    return _RANKS.get(bare(name))


@lru_cache(maxsize=4096, typed=True)
def could_be_gold(name: Any) -> bool:
    """Such as "Gold", "Actual Answer", "Answer (correct)" or "Correct answer (in English)"."""
    forms = (bare(name), bare(re.sub(r"\([^()]*\)", "", str(name))))
    return gold_rank(name) is not None or any(
        form in _VAGUE_NAMES or _QUALIFIED.fullmatch(form[:100]) for form in forms
    )
