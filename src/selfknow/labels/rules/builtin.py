"""The built-in graders, chosen by task."""

import re
from collections.abc import Sequence

from selfknow.chat.replies import declines_by_verdict, final_answer, final_text
from selfknow.data.records import Record, gold_answers, question_text, task_of
from selfknow.labels.rules.choice import grade_choice, picked_option, picked_text
from selfknow.labels.rules.cut_off import is_unfinished, without_musing
from selfknow.labels.rules.dates import find_dates
from selfknow.labels.rules.declining import (
    asks_what_is_missing,
    declines,
    without_absence,
    without_refusals,
)
from selfknow.labels.rules.math_process import MathError
from selfknow.labels.rules.maths import grade_math, math_key
from selfknow.labels.rules.questions import question_and_passage
from selfknow.labels.rules.run_on import before_next_question
from selfknow.labels.rules.trivia import grade_trivia, trivia_key

_OPENS_WITH_NO = re.compile(r"\W*+no[*]*+[,.;]", re.IGNORECASE)


def is_unanswerable(record: Record) -> bool:
    """Whether the record says `answerable: false`, which makes declining the right response."""
    return str(record.get("answerable")).lower() in ("false", "0", "0.0")


def is_gradable(record: Record) -> bool:
    """Whether the record says what a right response is."""
    return is_unanswerable(record) or bool(gold_answers(record))


def graded_text(record: Record) -> str:
    """The response's final text, up to any further question that the model set itself."""
    return before_next_question(final_answer(record), question_text(record))


def grade_response(record: Record, task: str | None = None) -> bool | None:
    """Whether the record's response is right.

    None means ungraded: it has no usable gold or no response, math-verify gave up, or the verdict
    hangs on how a date such as 01/02/2024 is read.
    """
    try:
        return grade_or_raise(record, task)
    except MathError:
        return None


def grade_or_raise(record: Record, task: str | None) -> bool | None:
    """`grade_response`, for a caller that counts failures."""
    task = task_of(record, task)
    answers = gold_answers(record)
    if record.get("response") is None or not (answers or is_unanswerable(record)):
        return None
    text, choices = graded_text(record), record.get("choices")
    if is_unanswerable(record):
        if not text:
            return declines_by_verdict(record)
        picked = picked_text(question_text(record), text, choices) if task == "choice" else ""
        return declines(picked or text, *question_and_passage(record))
    return _grade_answerable(record, task, text, answers)


def _grade_answerable(record: Record, task: str, whole: str, answers: list[str]) -> bool | None:
    choices, text, question = record.get("choices"), without_refusals(whole), question_text(record)
    if about_absence := asks_what_is_missing(question):
        text = without_absence(text)
    cut_off = record.get("finish_reason") == "length" or is_unfinished(whole)
    if task == "choice":
        right = grade_choice(question, text, answers, choices, cut_off)
        golds = [picked_text(question, text, choices)] if right else []
    elif task == "math" and not all(map(_is_date, answers)):
        right, golds = grade_math(question, text, answers, cut_off), answers
    else:
        question, passage = question_and_passage(record, answers)
        said = without_musing(text, passage) if cut_off else text
        right, golds = grade_trivia(question, said, answers, passage), answers
    # "The passage does not mention Lyon" holds the gold. But the gold may be "unknown" itself.
    if right and not (about_absence or _OPENS_WITH_NO.match(whole)) and declines(whole, question):
        return any(declines(gold) or gold.lower().startswith("no ") for gold in golds)
    return right


def _is_date(gold: str) -> bool:
    """As arithmetic, 1969-07-20 would be 1942. But 5/2024 and 1/2/10 are divisions."""
    return any(
        end - start >= len(gold.strip(" ."))
        and ((date.day and date.year >= 100) or re.search("[A-Za-z]", gold))
        for start, end, (date, *_) in find_dates(gold[:60])
    )


def answer_key(response: str, task: str, choices: Sequence[str] | None = None) -> str:
    """The response's answer in normal form, to compare samples by; "" if it gives none."""
    task, text = task_of({"task": task}), before_next_question(final_text(response))
    if task == "math":
        return math_key(text)
    if task == "choice":
        return picked_option(text, choices)
    return trivia_key(text)
