"""The built-in graders, chosen by task."""

from collections.abc import Sequence

from selfknow.data.grading.choice import grade_choice, picked_option
from selfknow.data.grading.cut_off import before_next_question, without_musing
from selfknow.data.grading.math_process import MathError
from selfknow.data.grading.maths import grade_math, math_key
from selfknow.data.grading.trivia import grade_trivia, trivia_key
from selfknow.data.parsing import final_answer, final_text
from selfknow.data.records import Record, question_text, task_of
from selfknow.errors import SelfKnowError


def gold_answers(record: Record) -> list[str]:
    """The record's gold answers, less blank ones."""
    answers = record.get("answers")
    if isinstance(answers, str | int | float):
        answers = [answers]
    texts = () if answers is None else (str(answer) for answer in answers if answer is not None)
    return [text for text in texts if text.strip()]


def grade_response(record: Record, task: str | None = None) -> bool | None:
    """Whether the record's response is right.

    None means ungraded: it has no usable gold or no response, or math-verify gave up.
    """
    try:
        return grade_or_raise(record, task)
    except MathError:
        return None


def grade_or_raise(record: Record, task: str | None) -> bool | None:
    """`grade_response`, for a caller that counts failures."""
    task = task_of(record, task)
    answers, response = gold_answers(record), record.get("response")
    if not answers or response is None:
        return None
    if not isinstance(response, str):
        raise SelfKnowError(f"A response must be text, not {type(response).__name__}.")
    question, text = question_text(record), final_answer(record)
    if cut_off := record.get("finish_reason") == "length":
        text = before_next_question(text)
    if task == "math":
        return grade_math(question, text, answers, cut_off)
    if task == "choice":
        return grade_choice(question, text, answers, record.get("choices"), cut_off)
    return grade_trivia(question, without_musing(text) if cut_off else text, answers)


def answer_key(response: str, task: str, choices: Sequence[str] | None = None) -> str:
    """The response's answer in normal form, to compare samples by; "" if it gives none."""
    task, text = task_of({"task": task}), final_text(response)
    if task == "math":
        return math_key(text)
    if task == "choice":
        return picked_option(text, choices)
    return trivia_key(text)
