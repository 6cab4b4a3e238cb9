"""The built-in graders, chosen by task."""

from collections.abc import Sequence

from selfknow.data.grading.trivia import grade_trivia, trivia_key
from selfknow.data.parsing import final_text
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
    """Whether the record's response is right; None if it has no gold or no response."""
    task = task_of(record, task)
    answers = gold_answers(record)
    if not answers or record.get("response") is None:
        return None
    text = final_text(record["response"], record.get("prompt"))
    asked = record.get("question") or record.get("messages")
    if task != "trivia":
        raise SelfKnowError(f"There is no grader for the task {task!r}.")
    return grade_trivia(question_text(record) if asked else "", text, answers)


def answer_key(response: str, task: str, choices: Sequence[str] | None = None) -> str:
    """The response's answer in normal form, to compare samples by; "" if it gives none."""
    return trivia_key(final_text(response))
