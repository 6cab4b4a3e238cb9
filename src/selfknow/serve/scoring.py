"""`/v1/score`: the probability that each given answer is right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from math import isnan
from typing import TYPE_CHECKING, Any

from fastapi.concurrency import run_in_threadpool

from selfknow.answering.answers import UNSCORED, Step
from selfknow.errors import SelfKnowError
from selfknow.modeling.memory import padded_batches
from selfknow.serve.errors import ApiError
from selfknow.serve.queueing import Passes, QueuedRequest
from selfknow.serve.schemas import ScoreBatch, ScoreRequest

if TYPE_CHECKING:
    from selfknow.answering.answerer import Answerer
    from selfknow.engines.runner import Row

_CHECKED = ("decision", "caveat", "sentences")
_CHUNKS_A_BATCH = 12  # short rows share most of their prompts


@dataclass(eq=False)
class _Scoring:
    row: Row
    tokens: int
    places: float = 1
    size: int = 1
    cancelled: bool = False

    @property
    def prompt_tokens(self) -> int:
        return self.tokens

    def cancel(self) -> None:
        self.cancelled = True


async def prepare_score(answerer: Answerer, asked: ScoreBatch) -> QueuedRequest[_Scoring]:
    records = asked.records
    if sentences := asked.sentences or any(record.sentences for record in records):
        answerer.runner.model.require_sentence_head()
    build, run = partial(_check, answerer, records), partial(_run, answerer, sentences)
    return QueuedRequest(await run_in_threadpool(build), build, run, f"score {sentences}")


async def scores(queued: QueuedRequest[_Scoring]) -> dict[str, list[Any]]:
    """Each field of the reply, with a value for each record."""
    steps = dict([await queued.result() for _ in queued.items])
    ordered = [steps[i] for i in range(len(steps))]
    answers = [asdict(step.answer) for step in ordered if step.answer]
    checked = {name: [answer[name] for answer in answers] for name in _CHECKED if answers}
    if not answers and any(step.p_correct is None for step in ordered):
        checked["caveat"] = [UNSCORED if step.p_correct is None else None for step in ordered]
    return {"p_correct": [step.p_correct for step in ordered], **checked}


def _check(answerer: Answerer, records: Sequence[ScoreRequest]) -> list[_Scoring]:
    items = []
    for i, asked in enumerate(records):
        try:
            row = answerer.score_row(asked.record())
            items.append(_Scoring(row, len(answerer.runner.text(row).ids)))
        except SelfKnowError as error:
            if len(records) == 1:
                raise
            raise ApiError(400, f"Invalid records.{i}: {error}", param=f"records.{i}") from error
    return items


def _run(answerer: Answerer, sentences: bool, items: Sequence[_Scoring]) -> Passes:
    """A few rows or a chunk at a time, so that others get their turns."""
    runner, spec = answerer.runner, answerer.runner.model.require_head().spec
    budget = _CHUNKS_A_BATCH * runner.chunk_tokens or 1 << 62  # with no chunks, all go at once

    def length(i: int) -> int:  # a long one goes alone
        return items[i].tokens if items[i].tokens <= budget // 4 else budget

    batches = runner.batches([item.row for item in items])
    for batch in (part for each in batches for part in padded_batches(each, length, budget)):
        if wanted := [items[i] for i in batch if not items[i].cancelled]:
            rows = [item.row for item in wanted]
            yield from ([] for _ in runner.read_ahead(rows, spec))
            if sentences:
                steps = [
                    Step(text="", p_correct=a.p_correct, answer=a) for a in answerer.check(rows)
                ]
            else:
                steps = [
                    Step(text="", p_correct=None if isnan(p) else p) for p in answerer.score(rows)
                ]
            yield list(zip(wanted, steps, strict=True))
