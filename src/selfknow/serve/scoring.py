"""`/v1/score`: the probability that each given answer is right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from fastapi.concurrency import run_in_threadpool

from selfknow.answering.answers import Step
from selfknow.errors import SelfKnowError
from selfknow.serve.batcher import Batcher
from selfknow.serve.errors import ApiError
from selfknow.serve.queueing import Passes, QueuedRequest
from selfknow.serve.schemas import ScoreBatch, ScoreRequest

if TYPE_CHECKING:
    from selfknow.answering.answerer import Answerer
    from selfknow.engines.runner import Row

_CHECKED = ("decision", "caveat", "sentences")


@dataclass(eq=False)
class _Scoring:
    row: Row
    places: float = 1
    cancelled: bool = False

    def cancel(self) -> None:
        self.cancelled = True


async def score(answerer: Answerer, batcher: Batcher, asked: ScoreBatch) -> dict[str, list[Any]]:
    """Each field of the reply, with a value for each record."""
    records = asked.records
    if sentences := asked.sentences or any(record.sentences for record in records):
        answerer.runner.model.require_sentence_head()
    build, run = partial(_check, answerer, records), partial(_run, answerer, sentences)
    queued = QueuedRequest(await run_in_threadpool(build), build, run, f"score {sentences}")
    batcher.submit(queued)
    steps = dict([await queued.result() for _ in records])
    ordered = [steps[i] for i in range(len(records))]
    answers = [asdict(step.answer) for step in ordered if step.answer]
    checked = {name: [answer[name] for answer in answers] for name in _CHECKED if sentences}
    return {"p_correct": [step.p_correct for step in ordered], **checked}


def _check(answerer: Answerer, records: Sequence[ScoreRequest]) -> list[_Scoring]:
    items = []
    for i, asked in enumerate(records):
        try:
            items.append(_Scoring(answerer.score_row(asked.record())))
        except SelfKnowError as error:
            if len(records) == 1:
                raise
            raise ApiError(400, f"Invalid records.{i}: {error}", param=f"records.{i}") from error
    return items


def _run(answerer: Answerer, sentences: bool, items: Sequence[_Scoring]) -> Passes:
    """A batch at a time, so that a long list takes turns with other requests."""
    for batch in answerer.runner.batches([item.row for item in items]):
        if wanted := [items[i] for i in batch if not items[i].cancelled]:
            rows = [item.row for item in wanted]
            if sentences:
                steps = [
                    Step(text="", p_correct=a.p_correct, answer=a) for a in answerer.check(rows)
                ]
            else:
                steps = [Step(text="", p_correct=p) for p in answerer.score(rows)]
            yield list(zip(wanted, steps, strict=True))
