"""`/v1/score`: the probability that each given answer is right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from fastapi.concurrency import run_in_threadpool

from selfknow.answering.answers import Step
from selfknow.errors import SelfKnowError
from selfknow.serve.batcher import Batcher
from selfknow.serve.errors import ApiError
from selfknow.serve.queueing import Passes, QueuedRequest
from selfknow.serve.schemas import ScoreRequest

if TYPE_CHECKING:
    from selfknow.answering.answerer import Answerer
    from selfknow.engines.runner import Row


@dataclass(eq=False)
class _Scoring:
    row: Row
    places: float = 1
    cancelled: bool = False

    def cancel(self) -> None:
        self.cancelled = True


async def score(
    answerer: Answerer, batcher: Batcher, records: Sequence[ScoreRequest]
) -> list[float | None]:
    build = partial(_check, answerer, records)
    queued = QueuedRequest(await run_in_threadpool(build), build, partial(_run, answerer), "score")
    batcher.submit(queued)
    steps = dict([await queued.result() for _ in records])
    return [steps[i].p_correct for i in range(len(records))]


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


def _run(answerer: Answerer, items: Sequence[_Scoring]) -> Passes:
    """A batch at a time, so that a long list takes turns with other requests."""
    for batch in answerer.runner.batches([item.row for item in items]):
        if wanted := [items[i] for i in batch if not items[i].cancelled]:
            scores = answerer.score([item.row for item in wanted])
            yield [(i, Step(text="", p_correct=p)) for i, p in zip(wanted, scores, strict=True)]
