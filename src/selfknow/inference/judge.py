"""Grade with a language model that is shown the question, the gold and the final answer."""

from __future__ import annotations

import string

from selfknow.data.grading.builtin import gold_answers
from selfknow.data.parsing import final_answer
from selfknow.data.records import Record, question_text
from selfknow.inference.chat import Chat

_PROMPT = """\
Grade an answer to a question. The gold answers are authoritative, and any one of them is enough. \
Wording and spelling do not matter.

Question: {question}
Gold answers: {gold}
Answer to grade: {answer}

Does the answer to grade mean the same as a gold answer? Reply yes or no."""


class Judge:
    """A grader. A failure raises, so that `grade_records` leaves the row ungraded and counts it."""

    def __init__(self, chat: Chat) -> None:
        self.chat, self.concurrency = chat, chat.concurrency

    def __call__(self, record: Record) -> bool | None:
        gold: dict[str, str] = {}
        for alias in gold_answers(record):
            gold.setdefault(_plain(alias), alias)
        if not gold or record.get("response") is None:
            return None
        answer = final_answer(record)
        if not answer or _plain(answer) in gold:
            return bool(answer)
        shown = " | ".join(gold.values())
        prompt = _PROMPT.format(question=full_question(record), gold=shown, answer=answer)
        [p_yes] = self.chat.p_yes([prompt])
        if isinstance(p_yes, Exception):
            raise p_yes
        return p_yes >= 0.5


def full_question(record: Record) -> str:
    """The question, with its lettered options if it has any."""
    options = zip(string.ascii_uppercase, record.get("choices") or (), strict=False)
    return "\n".join([question_text(record), *(f"{letter}. {text}" for letter, text in options)])


def _plain(text: str) -> str:
    """Only case, spacing and a full stop go, since other marks can matter: -5, C++, 5!."""
    return " ".join(text.casefold().split()).removesuffix(".")
