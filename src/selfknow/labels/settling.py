"""Let an entailment model settle the answers that the rules reject, but that come close."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from selfknow.data.records import Record, gold_answers, task_of
from selfknow.jobs.progress import progress
from selfknow.labels.rules.aliases import content, phrase
from selfknow.labels.rules.builtin import graded_text, is_unanswerable
from selfknow.labels.rules.questions import question_and_passage
from selfknow.labels.sources import ENTAILMENT, LABEL_SOURCE

if TYPE_CHECKING:
    from selfknow.labels.entailment import Entailment, Pair

_CHUNK = 128  # pairs between saves
_MOST_WORDS = 60  # in a longer response, a word in common is no sign of the answer


def settle(records: Sequence[Record], entailment: Entailment, task: str | None = None) -> int:
    """Mark as right the close answers that entail their gold one, and count them."""
    close = [
        (record, pair)
        for record in records
        if record["correct"] is False
        and task_of(record, task) == "trivia"
        and (pair := close_call(record))
    ]
    verdicts = []
    for chunk in progress(range(0, len(close), _CHUNK), "Settling", unit="batch", delay=3):
        verdicts += entailment.entails([pair for _, pair in close[chunk : chunk + _CHUNK]])
    right = [record for (record, _), entails in zip(close, verdicts, strict=True) if entails]
    for record in right:
        record.update({"correct": True, LABEL_SOURCE: ENTAILMENT})
    return len(right)


def close_call(record: Record) -> Pair | None:
    """A premise and a hypothesis, if the response has a word of a gold answer.

    The question's own words do not count.
    """
    text, answers = graded_text(record), gold_answers(record)
    if is_unanswerable(record) or not answers or len(text.split()) > _MOST_WORDS:
        return None
    question, _ = question_and_passage(record, answers)
    asked, said = set(phrase(question)), set(phrase(text))

    def overlap(alias: str) -> float:
        words = set(content(phrase(alias))) - asked
        return len(words & said) / (len(words) + 1)

    gold = max(answers, key=overlap)
    return (f"{question} {text}", f"The answer is {gold}.") if overlap(gold) else None
