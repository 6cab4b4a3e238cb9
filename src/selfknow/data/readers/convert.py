"""Turn one stored row into a record, or say what is wrong with it."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from selfknow.data.readers import choices, decimals, gold, layouts, values
from selfknow.data.readers.columns import NEGATED, Columns, Origin
from selfknow.data.readers.passages import find_passages
from selfknow.data.readers.report import Report, flag, listed
from selfknow.data.readers.rows import Number, check_limits
from selfknow.data.readers.survey import Survey
from selfknow.data.readers.values import is_blank, plain
from selfknow.data.records import FIELDS, Record, is_error_value, question_text
from selfknow.errors import SelfKnowError


def to_record(
    row: Any, columns: Columns, survey: Survey, need: Sequence[str], task: str | None
) -> Record:
    """A new record. ``task`` is for a row without one; failing both, the layout may imply one."""
    if not isinstance(row, Mapping):
        raise SelfKnowError(
            f'a row must be an object such as {{"question": …}}, not {reprlib.repr(row)}.'
        )
    check_limits(row)
    if columns.reading == "answer_decimal_comma" and not decimals.has_options(row, columns):
        row = decimals.with_points(row, columns)
    gold.choose_column(row, columns, survey)
    record, origin = columns.rename(row)
    record |= {name: str(value) for name, value in record.items() if isinstance(value, Number)}
    has_gold_column = any(name in record for name in ("answers", "answer_index", "solution"))
    settled = origin.get("answers") == "answers" and isinstance(record["answers"], list)
    if foreign := is_blank(record.get("format_version")):
        implied = _apply_layouts(record, origin, columns, survey)
    else:  # our own output: its other columns are only passengers
        values.check_version(record["format_version"])
        implied = None
        _set_aside("answerable", record, columns)
    find_passages(record, origin, columns, survey, foreign)
    if "response" in record and not has_gold_column:  # no task is needed to answer or to grade it
        _set_aside("task", record, columns)
    _convert_fields(record, origin, columns, task or implied)
    layouts.from_conversation(record, origin)
    _letter_gold(record, origin, columns, survey, foreign)
    _warn_of_error_values(record, columns.report)
    if foreign:
        layouts.from_plain_prompt(record, origin)
        gold.check_gold(row, record, origin, columns, settled)
    if has_gold_column:
        record.setdefault("answers", [])
    for field in need:
        if not _has(record, field):
            raise SelfKnowError(_lack(field, row, columns, origin))
    for field in FIELDS:
        if field in origin and field in record and field != "format_version":
            columns.report.took(field, map(columns.spelled, origin[field].split()))
    return record


def _apply_layouts(record: Record, origin: Origin, columns: Columns, survey: Survey) -> str | None:
    layouts.from_stem(record, origin)
    layouts.from_chat_columns(record, origin)
    gnosis = layouts.is_gnosis(record, origin)
    task = layouts.from_gnosis(record, origin) if gnosis else None
    solved = gold.find_gold(record, origin, columns, gnosis)
    choices.find_options(record, origin, columns, survey)
    if "answerable" not in {*record, *columns.mapping} and gold.has_no_spans(record):
        record["answerable"], origin["answerable"] = False, origin["answers"]
    return task or (None if "choices" in record else solved)


def _set_aside(field: str, record: Record, columns: Columns) -> None:
    """Keep, as another column, a value that shows its column to mean something else."""
    if is_blank(value := plain(record.get(field))) or field in columns.mapping:
        return
    try:
        values.CONVERTERS[field](value)
    except values.BadValueError as error:
        record[f"original_{field}"] = record.pop(field)
        columns.report.warn(field, f"{field} {error}. It is kept as 'original_{field}'.")


def _convert_fields(record: Record, origin: Origin, columns: Columns, task: str | None) -> None:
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
            record[field] = gold.read_answers(record, origin, columns)
    except values.BadValueError as error:
        raise SelfKnowError(
            f"{origin.get(field, field)} {error}. If that column means something else, name "
            f"the right one with --columns {field}=COLUMN, or none with --columns {field}="
        ) from None
    if "answerable" in record and origin["answerable"] in NEGATED:
        record["answerable"] = not record["answerable"]
    for field in ("answers", "choices", "messages"):
        if record.get(field) == []:
            del record[field]


def _letter_gold(
    record: Record, origin: Origin, columns: Columns, survey: Survey, foreign: bool
) -> None:
    if "choices" in record and record.get("task", "choice") == "choice":
        if "answers" not in record and "answer_index" in origin:
            origin["answers"] = origin["answer_index"]
            if is_error_value(record.get("answer_index")):
                record["answers"] = [record["answer_index"]]
        if gold.has_failed_gold(record):
            return
        column = columns.spelled(origin.get("answers", ""))
        try:
            if foreign and columns.reading not in ("answer_text", "answer_position"):
                choices.check_numbers(record, column, survey)
            if letters := choices.gold_letters(record, column, columns.reading):
                record["answers"] = letters
        except SelfKnowError as error:
            if len(names := origin.get("choices", "").split()) < 2:
                raise
            raise SelfKnowError(
                f"{error} If {listed(map(columns.spelled, names))} are not options, use "
                f"{flag('choices')}"
            ) from None
    elif columns.reading == "answer_position" or columns.mapping.get("answer_index"):
        raise SelfKnowError(
            "the gold is a position, but the row is not multiple choice. Name its options with "
            f"{flag('choices', 'COLUMN')}, and give no other task."
        )


def _warn_of_error_values(record: Record, report: Report) -> None:
    """The row is kept as it is, so that one cell does not stop a whole file."""
    if gold.has_failed_gold(record):
        report.warn_of_row(
            "failed gold",
            f"the gold is the spreadsheet error {listed(record['answers'])}, so it cannot be used "
            "to grade the row.",
        )
    if is_error_value(record.get("response")):
        report.warn_of_row(
            "failed response",
            f"the response {listed([record['response']])} is read as text, but looks like a "
            "spreadsheet error. A spreadsheet takes text that begins with - or = for a formula.",
        )


def _has(record: Record, field: str) -> bool:
    if field == "answers":
        return bool(record.get(field)) or record.get("answerable") is False
    if field != "question":
        return field in record
    if "question" in record or "messages" in record:
        return bool(question_text(record).strip())
    return "prompt" in record and "response" in record


def _lack(field: str, row: Mapping[Any, Any], columns: Columns, origin: Origin) -> str:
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
