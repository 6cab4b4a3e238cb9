"""Choose a source's gold column, and refuse a row in which another says something else."""

import re
from collections.abc import Mapping
from typing import Any

from selfknow.data.column_names import canonical
from selfknow.data.readers.columns import Columns, Origin
from selfknow.data.readers.error_values import has_failed_gold
from selfknow.data.readers.gold import spellings
from selfknow.data.readers.gold_names import bare, could_be_gold, gold_rank
from selfknow.data.readers.report import flag, listed
from selfknow.data.readers.survey import Sample, Survey
from selfknow.data.readers.values import is_blank, plain
from selfknow.data.records import Record
from selfknow.errors import SelfKnowError

_LONGEST_ANSWER = 20  # words; a longer solution is working
_VERDICTS = {"true", "false", "yes", "no", "1", "0"}


def choose_column(row: Mapping[Any, Any], columns: Columns, survey: Survey) -> None:
    """Choose one gold column for the whole source, on meeting the first row that may have one."""
    if columns.gold is None and "answers" not in columns.mapping:
        record, origin = columns.rename(row)
        foreign = is_blank(plain(record.get("format_version")))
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
        if not is_blank(plain(record.get("solution"))):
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
    answers = spellings(final, [])
    if len(working.split()) <= 3:
        return bool(answers) and answers == spellings(working, [])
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
        other, own = spellings(row[name], choices), spellings(golds, choices)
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
