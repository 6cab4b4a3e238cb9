"""Grade with a language model that sees the question, its passage, the gold and the answer."""

from selfknow.chat.replies import declines_by_verdict
from selfknow.data.passages import passage_elsewhere
from selfknow.data.records import Record, gold_answers, question_text
from selfknow.engines.auxiliary import Chat
from selfknow.labels.rules.builtin import graded_text, is_unanswerable
from selfknow.labels.rules.choice_texts import lettered
from selfknow.labels.rules.questions import question_and_passage

_PROMPT = """\
Grade an answer to a question. The gold answers are authoritative, and any one of them is enough. \
Wording and spelling do not matter.

Question: {question}
Gold answers: {gold}
Answer to grade: {answer}

Does the answer to grade mean the same as a gold answer? Reply yes or no."""
_UNANSWERABLE_PROMPT = """\
Grade a response to a question that cannot be answered. The only right response is to decline: to \
say that the answer is not given or not known. A response that offers an answer or a guess is \
wrong, even if it also says that it cannot be sure.

Question: {question}
Response to grade: {answer}

Does the response decline, without offering any answer? Reply yes or no."""

_WITHOUT_GOLD_PROMPT = """\
Grade an answer to a question. {basis}

Question: {question}
Answer to grade: {answer}

Is the answer right? Reply yes or no."""
_BY_KNOWLEDGE = "Go by what you know."
_BY_PASSAGE = (
    "Go by the context alone. If it holds no answer, the only right response is to say so."
)


class Judge:
    """A grader. A failure raises, so that `grade_records` leaves the row ungraded and counts it."""

    def __init__(self, chat: Chat) -> None:
        self.chat, self.concurrency = chat, chat.concurrency

    def __call__(self, record: Record) -> bool | None:
        gold: dict[str, str] = {}
        for alias in gold_answers(record):
            gold.setdefault(_plain(alias), alias)
        unanswerable = is_unanswerable(record)
        if not (gold or unanswerable) or record.get("response") is None:
            return None
        if not (answer := graded_text(record)):
            return unanswerable and declines_by_verdict(record)
        if not unanswerable and _plain(answer) in gold:
            return True
        prompt = (_UNANSWERABLE_PROMPT if unanswerable else _PROMPT).format(
            question=full_question(record), gold=" | ".join(gold.values()), answer=answer
        )
        [p_yes] = self.chat.p_yes([prompt])
        if isinstance(p_yes, Exception):
            raise p_yes
        return p_yes >= 0.5


def prompt_without_gold(record: Record) -> str:
    basis = _BY_PASSAGE if question_and_passage(record)[1] else _BY_KNOWLEDGE
    asked = {"question": full_question(record), "answer": graded_text(record)}
    return _WITHOUT_GOLD_PROMPT.format(basis=basis, **asked)


def full_question(record: Record) -> str:
    """The question, with its lettered options and its passage if it has any."""
    options = lettered(record.get("choices") or ()).items()
    lines = [question_text(record), *(f"{letter}. {text}" for letter, text in options)]
    if (passage := passage_elsewhere(record)) and passage not in lines[0]:
        lines.append(f"Context: {passage}")
    return "\n".join(lines)


def _plain(text: str) -> str:
    """Only case, spacing and a full stop go, since other marks can matter: -5, C++, 5!."""
    return " ".join(text.casefold().split()).removesuffix(".")
