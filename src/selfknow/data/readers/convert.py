"""Turn one stored row into a record, or say what is wrong with it."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from selfknow.data.readers import layouts, values
from selfknow.data.readers.columns import Columns, listed
from selfknow.data.readers.rows import check_limits
from selfknow.data.readers.values import is_blank, plain
from selfknow.data.records import Record, question_text
from selfknow.errors import SelfKnowError


def to_record(row: Any, columns: Columns, need: Sequence[str], task: str | None) -> Record:
    """A new record. ``task`` is for a row without one; failing both, the layout may imply one."""
    if not isinstance(row, Mapping):
        raise SelfKnowError(
            f'a row must be an object such as {{"question": …}}, not {reprlib.repr(row)}.'
        )
    check_limits(row)
    record, origin = columns.rename(row)
    has_gold_column = any(name in record for name in ("answers", "answer_index", "solution"))
    if foreign := is_blank(plain(record.get("format_version"))):
        implied = _apply_layouts(record, origin)
    else:  # our own output: its other columns are only passengers
        values.check_version(record["format_version"])
        implied = None
    stored_gold = plain(record.get("answers"))
    _convert_fields(record, origin, task or implied)
    layouts.from_conversation(record)
    if foreign:
        layouts.from_plain_prompt(record)
    is_choice = "choices" in record and record.get("task", "choice") == "choice"
    if is_choice and (letters := layouts.gold_letters(record)):
        layouts.check_numeric_gold(stored_gold, record["choices"])
        record["answers"] = letters
    if has_gold_column:
        record.setdefault("answers", [])
    for field in need:
        if not _has(record, field):
            raise SelfKnowError(_lack(field, row, columns, origin))
    return record


def _apply_layouts(record: Record, origin: Mapping[str, str]) -> str | None:
    if "answer" in record and is_blank(plain(record.get("answers"))):
        record["answers"] = record.pop("answer")
    task = layouts.from_gnosis(record, origin) if layouts.is_gnosis(record, origin) else None
    solved = layouts.from_worked_solution(record, origin)
    layouts.from_labelled_options(record, origin)
    return task or (None if "choices" in record else solved)


def _convert_fields(record: Record, origin: Mapping[str, str], task: str | None) -> None:
    """Give each field its type. Blank ones are removed, but for ``correct`` and ``response``."""
    field = ""
    try:
        for field in [name for name in record if name in values.CONVERTERS]:
            value = plain(record[field])
            if value is not None and (field == "response" or not is_blank(value)):
                value = values.CONVERTERS[field](value)
            else:
                value = None
            if value is None and field != "correct":
                del record[field]
            else:
                record[field] = value
        if task:
            record.setdefault("task", task)
        if (field := "answers") in record:
            plural = origin.get(field, "").endswith("answers") and record.get("task") != "math"
            record[field] = values.to_answers(record[field], number_lists=plural)
    except values.BadValueError as error:
        raise SelfKnowError(
            f"{origin.get(field, field)} {error}. If that column means something else, name "
            f"the right one with --columns {field}=COLUMN, or none with --columns {field}="
        ) from None
    for field in ("answers", "choices", "messages"):
        if record.get(field) == []:
            del record[field]


def _has(record: Record, field: str) -> bool:
    if field == "answers":
        return bool(record.get(field))
    if field != "question":
        return field in record
    if "question" in record or "messages" in record:
        return bool(question_text(record).strip())
    return "prompt" in record and "response" in record


def _lack(field: str, row: Mapping[Any, Any], columns: Columns, origin: Mapping[str, str]) -> str:
    if field in origin:
        return "there is no gold answer." if field == "answers" else f"the {field} is empty."
    if field == "question" and "messages" in origin:
        return "the question is empty: messages has no user turn with text."
    return missing_column(field, row, columns)


def missing_column(field: str, names: Iterable[Any], columns: Columns) -> str:
    """The message for a field whose column is not among ``names``."""
    return (
        f"there is no column {columns.mapping.get(field) or field!r}. The columns are "
        f"{listed(names)}. Name the right one with --columns {field}=COLUMN."
    )
