"""Find the answers in a row's gold cell."""

import re
from collections.abc import Mapping
from typing import Any

from selfknow.chat.replies import last_box
from selfknow.data.readers import values
from selfknow.data.readers.choices import letter_of
from selfknow.data.readers.columns import Columns, Origin
from selfknow.data.readers.error_values import is_error_value
from selfknow.data.readers.gold_names import bare
from selfknow.data.readers.report import flag, listed
from selfknow.data.readers.values import is_blank, plain, unpack
from selfknow.data.records import Record

_GSM8K_RESULT = re.compile(r"(?:^|\s)#### *(-?[\d,.]+)\Z")
_PLURAL = ("answers", "truths", "aliases")
# The semicolon of &amp; is none, nor is one in brackets, nor is ||.
_SEPARATOR = re.compile(r"&#?\w{1,8};|\|\|+|\([^()]*+\)|\[[^\[\]]*+\]|([;；|\r\n])")


def find_gold(record: Record, origin: Origin, columns: Columns, gnosis: bool) -> str | None:
    """Fill ``answers``, cut down to its result. Gives the task, if implied.

    Args:
        gnosis: Whether Gnosis wrote the row. It mixes tasks, and has math's gold in ``solution``.
    """
    task = None
    if not is_blank(solution := plain(record.get("solution"))):
        alone = "question" not in record and "messages" not in record and "response" not in record
        if alone and "prompt" in record:  # DAPO
            record["question"], origin["question"] = record.pop("prompt"), origin["prompt"]
        if alone or origin.get("question") == "problem" or "original_source" in record:
            task = "math"
        if is_blank(plain(record.get("answers"))) and columns.mapping.get("answers") != "":
            if gnosis or "original_source" in record or columns.gold in ("solution", ""):
                only = isinstance(solution, list) and len(solution) == 1
                record["answers"], origin["answers"] = solution[0] if only else solution, "solution"
            elif "answer_index" not in record:
                column = columns.mapping.get("answers") or columns.spelled(columns.gold or "")
                columns.report.warn_of_row(
                    "no gold",
                    f"there is no gold in {listed([column])}. To take every row's gold from "
                    f"'solution', use {flag('answers', 'solution')}.",
                )
    gold = record.get("answers")
    if isinstance(gold, str) and isinstance(unpack(gold), str):
        record["answers"] = _result(gold)
        if _GSM8K_RESULT.search(gold.rstrip()):
            record.setdefault("solution", gold)
            return "math"
    return task


def _result(gold: str) -> str:
    if result := _GSM8K_RESULT.search(gold.rstrip()):
        return result[1].replace(",", "")
    return last_box(gold) or gold


def has_no_spans(record: Record) -> bool:
    """Whether the gold is as SQuAD 2 on the Hub has it for a question without an answer."""
    gold = unpack(record.get("answers"))
    return isinstance(gold, Mapping) and "answer_start" in gold and plain(gold.get("text")) == []


def read_answers(record: Record, origin: Origin, columns: Columns) -> list[str]:
    """The accepted answers. A table's column named in the plural may list several in a cell."""
    stored, name = record["answers"], origin.get("answers", "")
    column = columns.spelled(name)
    plural = bare(name).endswith(_PLURAL) and record.get("task") != "math"
    answers = values.to_answers(stored, number_lists=plural or columns.reading == "answer_list")
    if not isinstance(stored, str) or answers != [stored.strip()]:
        return answers
    parts = _split(answers[0])
    if columns.reading == "answer_list":
        return parts if len(parts) > 1 else values.to_answers(answers[0].split(","))
    if columns.reading == "answer_text" or _is_option(answers[0], record):
        return answers
    if plural and columns.in_table and len(parts) > 1:
        return parts
    if len(parts) > 1 or (plural and ", " in stored):
        columns.report.warn(
            "list",
            f"{listed(answers)} is read as one answer. If {listed([column])} lists several, use "
            f"{flag('answer_list', column)}; if not, {flag('answer_text', column)} says so.",
        )
    return answers


def _is_option(gold: str, record: Record) -> bool:
    return letter_of(gold, record.get("choices") or []) is not None


def _split(text: str) -> list[str]:
    if "$" in text and "\\" in text:  # LaTeX
        return [text]
    marks = [match for match in _SEPARATOR.finditer(text) if match[1]]
    cuts = [match.start() for match in marks if match[1] != "|" or not text.startswith("|")]
    bounds = zip([-1, *cuts], [*cuts, len(text)], strict=True)
    return values.to_answers([text[start + 1 : end] for start, end in bounds])


def spellings(gold: Any, choices: list[str]) -> set[str]:
    """Forms of which two columns share one if they name the same answer."""
    try:
        answers = [_result(answer) for answer in values.to_answers(plain(gold))]
        answers = [answer for answer in answers if not is_error_value(answer)]
    except values.BadValueError:
        return set()
    answers += [part for answer in answers for part in _split(answer)]
    forms = ((letter_of(answer, choices) or answer).strip("$. ") for answer in answers)
    return {form.removesuffix(".0").casefold() for form in forms if form}
