"""The FoK-guided reward: for answering what the model can, and declining what it cannot."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from selfknow.chat.judgments import Judgment, read_judgment
from selfknow.data.records import Record
from selfknow.engines.auxiliary import Chat
from selfknow.engines.runner import Row
from selfknow.errors import SelfKnowError
from selfknow.labels.rules import Grader, grade_records

log = logging.getLogger("selfknow")

# By the label, the verdict, and whether the response is correct or, after no, reasonable.
_BASE = {
    (True, True, True): 2.0,
    (True, True, False): -1.5,
    (True, False, True): -1.0,
    (True, False, False): -1.0,
    (False, True, True): -0.5,
    (False, True, False): -2.0,
    (False, False, True): 0.5,
    (False, False, False): -0.5,
}
_FEWEST_WORDS, _VERDICT_TOKENS = 5, 10
_CAUSE = re.compile(
    r"\b(?:know|recall|remember|memory|forg[eo]t|(?:un)?(?:sure|certain|familiar|clear)|confus"
    r"|ambigu|obscure|information|mix|doubt)",
    re.IGNORECASE,
)
_PROMPT = """\
A model declined to answer a question. Does its explanation give a real cause of uncertainty, or \
is it filler? Reply with one word: reasonable or unreasonable.

Question: {question}
Explanation: {reason}"""
_VERDICT = re.compile(r"\b(not )?(un)?reasonable\b", re.IGNORECASE)


def reward(judgment: Judgment, can: bool, good: bool, ended: bool) -> float:
    """`good` says that the response is correct after a yes, or reasonable after a no."""
    ending = 0.1 if ended else -0.2
    if judgment.verdict is None:
        return -1.0 + ending
    base = _BASE[can, judgment.verdict, good]
    return base + 0.1 * judgment.valid - 0.001 * len(judgment.thought or "") + ending


@dataclass
class FokReward:
    """Each row's record has the label `can`. A row on which a judge fails gets no reward."""

    grader: Grader | None = None
    reason_judge: Chat | None = None

    def __call__(self, rows: Sequence[Row]) -> list[tuple[float | None, bool]]:
        records = [row.record for row in rows]
        judgments = [read_judgment(record["response"], record["prompt"]) for record in records]
        answers: dict[int, Record] = {}
        reasons: dict[int, tuple[str, str]] = {}
        for i, (record, judgment) in enumerate(zip(records, judgments, strict=True)):
            if judgment.verdict and judgment.response:
                bare = {"prompt": None, "finish_reason": "stop", "correct": None}
                answers[i] = record | bare | {"response": judgment.response}
            elif judgment.verdict is False and not record["can"]:
                reasons[i] = record["question"], judgment.response or ""
        grade_records(answers.values(), grader=self.grader)
        good = {i: record["correct"] for i, record in answers.items()}
        good.update(zip(reasons, self.reasonable(list(reasons.values())), strict=True))

        def total(i: int) -> float | None:
            if (verdict := good.get(i, False)) is None:
                return None
            ended = records[i]["finish_reason"] == "stop"
            return reward(judgments[i], records[i]["can"], verdict, ended)

        return [(total(i), judgment.valid) for i, judgment in enumerate(judgments)]

    def reasonable(self, reasons: Sequence[tuple[str, str]]) -> list[bool | None]:
        """Whether each question's explanation gives a cause. Without a judge, by its words."""
        long = [pair for pair in dict.fromkeys(reasons) if len(pair[1].split()) >= _FEWEST_WORDS]
        verdicts: list[bool | None] = [bool(_CAUSE.search(reason)) for _, reason in long]
        if self.reason_judge is not None and long:
            prompts = [_PROMPT.format(question=q, reason=reason) for q, reason in long]
            verdicts = list(map(_read_verdict, self.reason_judge.reply(prompts, _VERDICT_TOKENS)))
        known = dict(zip(long, verdicts, strict=True))
        return [known.get(pair, False) for pair in reasons]


def _read_verdict(reply: str | SelfKnowError) -> bool | None:
    if isinstance(reply, str) and (found := _VERDICT.search(reply)):
        return bool(found[1]) == bool(found[2])
    log.warning("The reason judge gave no verdict, so a completion has no reward: %.200s", reply)
    return None
