"""Find the column that holds a row's gold, and the answers in its cell."""

import re
from collections.abc import Mapping
from typing import Any

from selfknow.data.parsing import last_box
from selfknow.data.readers import values
from selfknow.data.readers.choices import letter_of
from selfknow.data.readers.columns import GOLD_NAMES, Columns, Origin, canonical
from selfknow.data.readers.report import flag, listed
from selfknow.data.readers.values import is_blank, plain, unpack
from selfknow.data.records import Record
from selfknow.errors import SelfKnowError

# Too vague to be taken for the gold, but they put another column in doubt.
_VAGUE_NAMES = ("gold", "target", "truth", "expected", "ideal", "gold_label", "correct_response")
_CANDIDATES = frozenset((*GOLD_NAMES, *_VAGUE_NAMES, "reference"))
_GSM8K_RESULT = re.compile(r"(?:^|\s)#### *(-?[\d,.]+)\Z")
_LONGEST_ANSWER = 20  # words; a longer solution is working
_PLURAL = ("answers", "truths", "aliases")
# The semicolon of &amp; is none, nor is one in brackets.
_SEPARATOR = re.compile(r"&#?\w{1,8};|\([^()]*+\)|\[[^\[\]]*+\]|([;；|\r\n])")


def find_gold(record: Record, origin: Origin, columns: Columns) -> str | None:
    """Fill ``answers`` from the best column, cut down to its result. Gives the task, if implied."""
    if "answers" not in columns.mapping:
        _take_other_column(record, origin)
    task = None
    if not is_blank(solution := plain(record.get("solution"))):
        bare = "question" not in record and "messages" not in record and "response" not in record
        if bare and "prompt" in record:  # DAPO
            record["question"], origin["question"] = record.pop("prompt"), origin["prompt"]
        if bare or origin.get("question") == "problem" or "original_source" in record:
            task = "math"
        if is_blank(plain(record.get("answers"))) and columns.mapping.get("answers") != "":
            only = isinstance(solution, list) and len(solution) == 1
            record["answers"], origin["answers"] = solution[0] if only else solution, "solution"
    gold = record.get("answers")
    if isinstance(gold, str) and isinstance(unpack(gold), str):
        record["answers"] = _result(gold)
        if _GSM8K_RESULT.search(gold.rstrip()):
            record.setdefault("solution", gold)
            return "math"
    return task


def _take_other_column(record: Record, origin: Origin) -> None:
    """Where the gold is blank or is working that leads to a final answer, another has it."""
    others = {canonical(name): name for name in record if name != "answers"}
    names = (*GOLD_NAMES, "reference") if origin.get("question") == "user_input" else GOLD_NAMES
    for name in (name for name in names if name in others):  # `reference` is Ragas's gold
        gold, other = plain(record.get("answers")), plain(record[others[name]])
        if is_blank(other):
            continue
        if name.startswith(("final", "short")) and isinstance(gold, str) and _states(gold, other):
            record[f"original_{origin['answers']}"] = gold
        elif not is_blank(gold):
            continue
        record["answers"], origin["answers"] = record.pop(others[name]), name


def _states(working: str, final: Any) -> bool:
    is_prose = len(working.split()) > 3
    patterns = (rf"(?<!\w){re.escape(answer)}(?!\w)" for answer in _spellings(final, []))
    return is_prose and any(re.search(pattern, working.casefold()) for pattern in patterns)


def _result(gold: str) -> str:
    if result := _GSM8K_RESULT.search(gold.rstrip()):
        return result[1].replace(",", "")
    return last_box(gold) or gold


def is_unanswerable(record: Record) -> bool:
    """Whether the gold is as SQuAD 2 on the Hub has it for a question without an answer."""
    gold = unpack(record.get("answers"))
    return isinstance(gold, Mapping) and "answer_start" in gold and plain(gold.get("text")) == []


def read_answers(record: Record, origin: Origin, columns: Columns) -> list[str]:
    """The accepted answers. A column named in the plural may list several in a cell."""
    stored, name = record["answers"], origin.get("answers", "")
    column = columns.spelled(name)
    plural = name.endswith(_PLURAL) and record.get("task") != "math"
    answers = values.to_answers(stored, number_lists=plural or columns.reading == "answer_list")
    if not isinstance(stored, str) or answers != [stored.strip()]:
        return answers
    parts = _split(answers[0])
    if columns.reading == "answer_list":
        return parts if len(parts) > 1 else values.to_answers(answers[0].split(","))
    if columns.reading == "answer_text" or _is_option(answers[0], record):
        return answers
    if plural and len(parts) > 1:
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


def check_gold(record: Record, origin: Origin, columns: Columns, settled: bool) -> None:
    """Refuse a row in which another column could be the gold, and says something else.

    Args:
        settled: Whether the gold was a list in ``answers``, as a record's is. Then it only warns.
    """
    if "answers" in columns.mapping or not record.get("answers"):
        return
    column, choices = columns.spelled(origin.get("answers", "")), record.get("choices") or []
    if origin.get("answers") == "solution" and len(record["answers"][0].split()) > _LONGEST_ANSWER:
        columns.report.warn(
            "solution",
            f"all of {listed([column])} is taken as the gold, since it has no \\boxed{{…}}. If "
            "another column has the final answer, name it with --columns answers=COLUMN.",
        )
    for name in [name for name in record if name != "answers" and canonical(name) in _CANDIDATES]:
        other = _spellings(record[name], choices)
        if not other or other & _spellings(record["answers"], choices):
            continue
        doubt = (
            f"both {listed([column])} and {listed([name])} could be the gold, and they differ. "
            f"Choose with {flag('answers', name)} or {flag('answers', column)}."
        )
        if "response" not in origin:
            doubt += " If one holds the model's answers, add ,response=COLUMN."
        if not settled and canonical(name) != "reference":  # which may be a citation
            raise SelfKnowError(doubt)
        columns.report.warn(name, f"{doubt} {listed([column])} is used.")


def _spellings(gold: Any, choices: list[str]) -> set[str]:
    """Forms of which two columns share one if they name the same answer."""
    try:
        answers = [_result(answer) for answer in values.to_answers(plain(gold))]
    except values.BadValueError:
        return set()
    answers += [part for answer in answers for part in _split(answer)]
    forms = ((letter_of(answer, choices) or answer).strip("$. ") for answer in answers)
    return {form.removesuffix(".0").casefold() for form in forms if form}
