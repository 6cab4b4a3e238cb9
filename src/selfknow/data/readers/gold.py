"""Choose a source's gold column, and find the answers in its cells."""

import re
from collections.abc import Mapping
from typing import Any

from selfknow.chat.replies import last_box
from selfknow.data.readers import values
from selfknow.data.readers.choices import letter_of
from selfknow.data.readers.columns import Columns, Origin, bare, could_be_gold, gold_rank
from selfknow.data.readers.report import flag, listed
from selfknow.data.readers.survey import Sample, Survey
from selfknow.data.readers.values import is_blank, plain, unpack
from selfknow.data.records import Record, canonical, is_error_value
from selfknow.errors import SelfKnowError

_GSM8K_RESULT = re.compile(r"(?:^|\s)#### *(-?[\d,.]+)\Z")
_PLURAL = ("answers", "truths", "aliases")
# The semicolon of &amp; is none, nor is one in brackets, nor is ||.
_SEPARATOR = re.compile(r"&#?\w{1,8};|\|\|+|\([^()]*+\)|\[[^\[\]]*+\]|([;；|\r\n])")
_LONGEST_ANSWER = 20  # words; a longer solution is working
_VERDICTS = {"true", "false", "yes", "no", "1", "0"}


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
        if is_blank(record.get("answers")) and columns.mapping.get("answers") != "":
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


def _spellings(gold: Any, choices: list[str]) -> set[str]:
    """Forms of which two columns share one if they name the same answer."""
    try:
        answers = [_result(answer) for answer in values.to_answers(plain(gold))]
        answers = [answer for answer in answers if not is_error_value(answer)]
    except values.BadValueError:
        return set()
    answers += [part for answer in answers for part in _split(answer)]
    forms = ((letter_of(answer, choices) or answer).strip("$. ") for answer in answers)
    return {form.removesuffix(".0").casefold() for form in forms if form}


def has_failed_gold(record: Record) -> bool:
    """Whether its gold is nothing but error values."""
    return bool(record.get("answers")) and all(map(is_error_value, record["answers"]))


def choose_column(row: Mapping[Any, Any], columns: Columns, survey: Survey) -> None:
    """Choose one gold column for the whole source, on meeting the first row that may have one."""
    if columns.gold is None and "answers" not in columns.mapping:
        record, origin = columns.rename(row)
        foreign = is_blank(record.get("format_version"))
        if foreign and ("solution" in record or _gold_cells(record, origin)):
            columns.choose_gold(survey.decide("gold column", _best_column))


def _best_column(sample: Sample) -> str:
    """The best in the first row that fills any; failing that, ``solution``."""
    fallback = ""
    for record, origin in sample:
        cells = {n: cell for n, cell in _gold_cells(record, origin).items() if not is_blank(cell)}
        if cells:
            best, working = next(iter(cells.items()))
            finals = (name for name in cells if _is_final(name) and _leads_to(working, cells[name]))
            return next(finals, best)
        if not is_blank(record.get("solution")):
            fallback = "solution"
    return fallback


def _gold_cells(record: Record, origin: Origin) -> dict[str, Any]:
    """By canonical name, best first."""
    cells = {origin["answers"]: record["answers"]} if "answers" in origin else {}
    others = [name for name in record if name != "answers" and gold_rank(name) is not None]
    others.sort(key=lambda name: gold_rank(name) or 0)
    if origin.get("question") == "user_input":  # Ragas
        others += [name for name in record if canonical(name) == "reference"]
    cells |= {canonical(name): record[name] for name in others if canonical(name) not in cells}
    return {name: plain(cell) for name, cell in cells.items()}


def _is_final(name: str) -> bool:
    return name.startswith(("final", "short"))


def _leads_to(working: Any, final: Any) -> bool:
    """Whether it is the same answer, or prose that states it."""
    if not isinstance(working, str):
        return False
    answers = _spellings(final, [])
    if len(working.split()) <= 3:
        return bool(answers) and answers == _spellings(working, [])
    patterns = (rf"(?<!\w){re.escape(answer)}(?!\w)" for answer in answers)
    return any(re.search(pattern, working.casefold()) for pattern in patterns)


def check_gold(
    row: Mapping[Any, Any], record: Record, origin: Origin, columns: Columns, settled: bool
) -> None:
    """Refuse a row in which another column could be the gold, and says something else.

    Args:
        row: The record as it was stored.
        settled: Whether the gold was a list in ``answers``, as a record's is. Then it only warns.
    """
    if "answers" in columns.mapping or has_failed_gold(record):
        return
    taken, golds = origin.get("answers", ""), record.get("answers")
    column, choices = columns.spelled(taken), record.get("choices") or []
    if not golds and (settled or not columns.gold or record.get("answerable") is False):
        return
    if taken == "solution" and golds and len(golds[0].split()) > _LONGEST_ANSWER:
        columns.report.warn(
            "solution",
            f"all of {listed([column])} is taken as the gold, since it has no \\boxed{{…}}. If "
            "another column has the final answer, name it with --columns answers=COLUMN.",
        )
    for name in [
        name for name in row if could_be_gold(name) and name not in columns.fields_in(row)
    ]:
        other, own = _spellings(row[name], choices), _spellings(golds, choices)
        is_verdict = bare(name).endswith(("correct", "right")) and other <= _VERDICTS
        if not other or other & own or is_verdict:  # "answer_correct" grades the answer
            continue
        if (settled or _is_final(taken)) and _leads_to(plain(row[name]), golds):
            continue
        doubt = _two_golds(column or columns.spelled(columns.gold or ""), name, origin)
        if not settled and canonical(name) != "reference":  # which may be a citation
            raise SelfKnowError(doubt)
        columns.report.warn(name, f"{doubt} {listed([column])} is used.")


def _two_golds(column: Any, other: Any, origin: Origin) -> str:
    doubt = (
        f"both {listed([column])} and {listed([other])} could be the gold, and they differ. "
        f"Choose with {flag('answers', other)} or {flag('answers', column)}."
    )
    if "response" not in origin:
        doubt += " If one holds the model's answers, add ,response=COLUMN."
    return doubt
