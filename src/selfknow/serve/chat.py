"""`/v1/chat/completions`: from a request to the steps of its answers, escalation included."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fastapi.concurrency import run_in_threadpool

from selfknow.answering.answers import Answer, Step
from selfknow.answering.decisions import is_unfamiliar
from selfknow.answering.stops import before_stop
from selfknow.errors import SelfKnowError
from selfknow.serve.abstentions import Abstentions, whole
from selfknow.serve.metrics import Metrics
from selfknow.serve.options import ServeOptions
from selfknow.serve.parameters import check_logprobs, controls_of
from selfknow.serve.queueing import QueuedRequest
from selfknow.serve.schemas import ChatRequest

if TYPE_CHECKING:
    from selfknow.answering.answerer import Answerer
    from selfknow.answering.job import Job
    from selfknow.modeling.config import SelfKnowConfig

_THREADS = 16


class Escalations:
    """They have threads of their own, to hold up no other request. Use it on the event loop."""

    def __init__(self, answerer: Answerer, max_queue: int) -> None:
        self._answerer, self._room = answerer, _THREADS + max_queue
        self._pool = ThreadPoolExecutor(_THREADS, "selfknow-escalation")

    async def answer(self, finished: list[tuple[Job, Answer]]) -> list[Answer]:
        controls = finished[0][0].controls
        if (names := [*controls.steering, *["tools"] * bool(controls.tools)]) or not self._room:
            cause = "Too many questions are waiting for the stronger model."
            cause = f"A request with {names[0]} is not escalated." if names else cause
            return [replace(answer, escalation_error=cause) for _, answer in finished]
        self._room -= 1
        try:
            work = self._pool.submit(self._answerer.escalate, finished)
            answers = await asyncio.wrap_future(work)
        finally:
            self._room += 1
        return [before_stop(a, controls.stop) if a.decision == "escalate" else a for a in answers]

    def stop(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class Chat:
    """The route's work, on the event loop."""

    def __init__(self, answerer: Answerer, options: ServeOptions, metrics: Metrics) -> None:
        self._answerer, self._options, self._metrics = answerer, options, metrics
        self.escalations = Escalations(answerer, options.max_queue)
        self._abstentions = Abstentions(options)
        check_protects(answerer.runner.model.selfknow, options)

    async def prepare(self, request: ChatRequest) -> QueuedRequest[Job]:
        """Check and tokenise the request, off both the event loop and the batching thread."""
        answerer, record = self._answerer, request.record()
        options = request.options(self._options)
        stream = request.stream and request.best_of == 1  # the best is known only at the end

        def build() -> list[Job]:
            controls = controls_of(request, answerer.runner)
            job = partial(answerer.job, record, options, stream=stream, controls=controls)
            first = job(sample=0)
            check_logprobs(request, first.tokens - first.prompt_tokens)
            return [first, *(job(sample=i) for i in range(1, request.n))]

        jobs = await run_in_threadpool(build)
        # Within one run, tasks go one after another, so a short one would wait for a long one.
        return QueuedRequest(jobs, build, answerer.run, f"chat {jobs[0].record['task']}")

    async def steps(self, queued: QueuedRequest[Job]) -> AsyncIterator[tuple[int, Step]]:
        """Each choice's steps. Text that may yet be replaced is held back until the decision."""
        first, mode = queued.items[0], self._abstentions.mode
        escalates = self._answerer.escalator is not None
        hold = first.controls.tools or (first.may_abstain and (escalates or mode != "keep"))
        held: dict[int, list[Step]] = defaultdict(list)
        doubted: dict[int, Step] = {}
        unfinished = len(queued.items)
        while unfinished:
            index, step = await queued.result()
            if step.answer is None:
                if hold:
                    held[index].append(step)
                if mode != "withhold" or not hold:
                    yield index, Step(text="", p_correct=step.p_correct) if hold else step
                continue
            unfinished -= 1
            self._metrics.note_input(self._is_unfamiliar(queued.items[index]))
            self._metrics.note_score("chat", step.p_correct)
            goes_on = escalates and step.answer.decision == "abstain"
            step = _joined([*held[index], step]) if hold or goes_on else step
            if goes_on:
                doubted[index] = step
            else:
                yield index, self._final(queued.items[index], step)
        queued.close()  # its rows make room in the batch, however long the other model takes

        finished = [(queued.items[i], step.answer) for i, step in doubted.items() if step.answer]
        answers = await self.escalations.answer(finished) if finished else []
        for (index, step), answer in zip(doubted.items(), answers, strict=True):
            step = whole(answer) if answer.decision == "escalate" else replace(step, answer=answer)
            yield index, self._final(queued.items[index], step)

    def _final(self, job: Job, step: Step) -> Step:
        assert step.answer is not None
        self._metrics.note_decision(step.answer)
        is_json = job.controls.grammar is not None
        return self._abstentions.shown(step, unfamiliar=self._is_unfamiliar(job), is_json=is_json)

    def _is_unfamiliar(self, job: Job) -> bool:
        return is_unfamiliar(self._answerer.runner, job.rows[0])


def check_protects(config: SelfKnowConfig, options: ServeOptions) -> None:
    if options.on_abstain != "keep" and not (config.certificate or config.fok or options.threshold):
        raise SelfKnowError(
            f"--on-abstain {options.on_abstain} would protect nobody: this checkpoint has no "
            "threshold. Give --threshold, or certify one with `calibrate`."
        )


def _joined(steps: list[Step]) -> Step:
    """All of a choice's steps as one."""
    assert steps[-1].answer is not None
    reasoning = "".join(step.reasoning for step in steps)
    logprobs = tuple(each for step in steps for each in step.logprobs)
    return replace(whole(steps[-1].answer), reasoning=reasoning, logprobs=logprobs)
