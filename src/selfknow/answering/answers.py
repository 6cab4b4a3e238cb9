"""What asking gives, and how the best of several answers is chosen."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfknow.chat.sentences import Sentence
from selfknow.data.records import Record
from selfknow.labels.rules import answer_key

if TYPE_CHECKING:
    from selfknow.engines.controls import TokenLogprob

HOPELESS = "hopeless"
UNSCORED = "The head failed on this answer, so it has no score."


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A model's answer.

    Attributes:
        text: The answer, without tags or thinking. It is kept on abstention.
        p_correct: The calibrated probability that it is right. None from a model with no head.
        decision: "answer", "abstain" or "escalate"; None only if there is no threshold, and the
            model was not trained by `fok` to decide for itself.
        certified: Whether the checkpoint's error guarantee covers this call.
        caveat: Why it does not, in a sentence; otherwise None.
        reason: Why a model that `fok` trained declines, if it does. `text` is then the same.
        sentences: With `sentences=True`, each with its place in `text` and its own `p_correct`.
            Otherwise, those for which a model that `rlmf` trained states a confidence.
        finish_reason: "stop"; "length" if the token budget cut it off; "hopeless" if `stop_below`
            did.
        thought_cut_off: Whether the budget ended its thinking, so that it had to answer at once.
        source: The model that wrote the text.
        escalation_error: Why the stronger model gave no answer, if it was asked and failed.
    """

    text: str
    p_correct: float | None
    decision: str | None = None
    certified: bool = False
    caveat: str | None = None
    reason: str | None = None
    sentences: tuple[Sentence, ...] | None = None
    finish_reason: str
    thought_cut_off: bool = False
    source: str
    escalation_error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Step:
    """One token of a streamed answer.

    Attributes:
        text: What is new. It is empty while the model thinks.
        p_correct: The probability that the answer, once finished, will be right.
        answer: The whole answer, on the last step.
        sentences: With `sentences=True`, those that have ended since the step before.
        reasoning: What is new of the model's thinking.
        logprobs: Of the new tokens, where a server's client asks for them.
    """

    text: str
    p_correct: float | None
    answer: Answer | None = None
    sentences: tuple[Sentence, ...] = ()
    reasoning: str = ""
    logprobs: tuple[TokenLogprob, ...] = ()


def best_answer(candidates: Sequence[Answer], select: str, record: Record) -> Answer:
    """The highest score; under "vote", the highest among those that agree on the winning answer."""
    return max(_parties(candidates, select, record)[0], key=_p)


def sureness(candidates: Sequence[Answer], select: str, record: Record) -> float:
    """How likely `best_answer` is right. In a vote, agreement raises that and rivals lower it.

    Answers that agree count as independent evidence, and at most one party can be right. So a lone
    answer keeps its `p_correct`.
    """
    parties = _parties(candidates, select, record)
    if len(parties) == len(parties[0]) == 1 or select != "vote":
        return max(map(_p, parties[0]))
    doubts = [max(math.prod(1 - _p(answer) for answer in party), 1e-12) for party in parties]
    odds = [1 / doubt - 1 for doubt in doubts]
    return odds[0] / (1 + sum(odds))


def _p(answer: Answer) -> float:
    return answer.p_correct or 0.0


def _parties(candidates: Sequence[Answer], select: str, record: Record) -> list[Sequence[Answer]]:
    """Those that compete, by the answer that they vote for, with the winners first."""
    # An unfinished answer's score is about what might have followed, so it competes last.
    candidates = [a for a in candidates if a.finish_reason == "stop"] or candidates
    candidates = [a for a in candidates if a.reason is None] or candidates
    if select != "vote":
        return [candidates]
    parties: dict[str | int, list[Answer]] = defaultdict(list)
    for i, answer in enumerate(candidates):
        key = answer_key(answer.text, record["task"], record.get("choices"))
        parties[key or i].append(answer)
    return sorted(parties.values(), key=lambda party: -sum(map(_p, party)))
