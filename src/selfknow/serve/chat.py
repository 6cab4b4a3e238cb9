"""`/v1/chat/completions`: from a request to the steps of its answers, escalation included."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from fastapi.concurrency import run_in_threadpool

from selfknow.answering.answers import Answer, Step
from selfknow.answering.options import DecideOptions
from selfknow.serve.queueing import QueuedRequest
from selfknow.serve.schemas import ChatRequest

if TYPE_CHECKING:
    from selfknow.answering.answerer import Answerer
    from selfknow.answering.job import Job

_THREADS = 16


class Escalations:
    """They have threads of their own, to hold up no other request. Use it on the event loop."""

    def __init__(self, answerer: Answerer, max_queue: int) -> None:
        self._answerer, self._room = answerer, _THREADS + max_queue
        self._pool = ThreadPoolExecutor(_THREADS, "selfknow-escalation")

    async def answer(self, finished: list[tuple[Job, Answer]]) -> list[Answer]:
        if not self._room:
            cause = "Too many questions are waiting for the stronger model."
            return [replace(answer, escalation_error=cause) for _, answer in finished]
        self._room -= 1
        try:
            return await asyncio.wrap_future(self._pool.submit(self._answerer.escalate, finished))
        finally:
            self._room += 1

    def stop(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


async def prepare_chat(
    answerer: Answerer, request: ChatRequest, defaults: DecideOptions
) -> QueuedRequest[Job]:
    """Check and tokenise the request, off both the event loop and the batching thread."""
    record, options = request.record(), request.options(defaults)
    stream = request.stream and request.best_of == 1  # the best is known only at the end

    def build() -> list[Job]:
        return [answerer.job(record, options, stream=stream, sample=i) for i in range(request.n)]

    jobs = await run_in_threadpool(build)
    # Within one run, tasks go one after another, so a short one would wait for a long one.
    return QueuedRequest(jobs, build, answerer.run, f"chat {jobs[0].record['task']}")


async def chat_steps(
    answerer: Answerer, queued: QueuedRequest[Job], escalations: Escalations
) -> AsyncIterator[tuple[int, Step]]:
    """Each choice's steps. Text that escalation might replace is held back until the decision."""
    hold = answerer.escalator is not None and queued.items[0].may_abstain
    doubted: dict[int, Answer] = {}
    unfinished = len(queued.items)
    while unfinished:
        index, step = await queued.result()
        unfinished -= step.answer is not None
        if not hold:
            yield index, step
        elif step.answer is None:
            yield index, replace(step, text="", sentences=())
        elif step.answer.decision == "abstain":
            doubted[index] = step.answer
        else:
            yield index, _whole(step.answer)
    queued.close()  # its rows make room in the batch, however long the other model takes

    if doubted:
        finished = [(queued.items[index], answer) for index, answer in doubted.items()]
        answers = await escalations.answer(finished)
        for index, answer in zip(doubted, answers, strict=True):
            yield index, _whole(answer)


def _whole(answer: Answer) -> Step:
    return Step(text=answer.text, p_correct=answer.p_correct, answer=answer)
