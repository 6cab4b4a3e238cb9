"""From questions to answers, token by token: scores so far, the best of several, and decisions.

`SelfKnow` and the server both answer through this.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import fields, replace
from functools import partial
from typing import Any

from selfknow.answering.answers import HOPELESS, UNSCORED, Answer, Step
from selfknow.answering.candidates import Candidate, run_head
from selfknow.answering.decisions import Threshold, has_wrong_sentence, is_unfamiliar, threshold_for
from selfknow.answering.escalation import Escalator, Result, open_escalator
from selfknow.answering.job import Job
from selfknow.answering.options import AnswerOptions, LoadOptions
from selfknow.answering.sentences import SentenceScorer, scored
from selfknow.answering.stops import cut_at_stop, without_begun_stop
from selfknow.answering.tools import tool_calls, with_tools
from selfknow.chat.judgments import read_judgment
from selfknow.chat.prompts import CONVERSATION_TOKENS, answering_at_once
from selfknow.chat.replies import (
    SENTENCES,
    VERBATIM,
    VERDICT,
    final_answer,
    format_of,
    settled_text,
    stated_sentences,
    thinking_text,
)
from selfknow.chat.segments import sentence_spans
from selfknow.chat.sentences import Sentence
from selfknow.data.records import TASKS, THOUGHT_CUT_OFF, Record
from selfknow.data.spans import response_sentences
from selfknow.engines.checks import warn_if_uncalibrated
from selfknow.engines.controls import Controls
from selfknow.engines.engine import Completion, ReadingEngine
from selfknow.engines.options import PromptOptions
from selfknow.engines.readings import parts_of, unless_empty
from selfknow.engines.runner import Row, Runner
from selfknow.engines.setup import open_runner, override_tasks
from selfknow.errors import SelfKnowError
from selfknow.jobs.journal import digest
from selfknow.modeling.alignment import decode

log = logging.getLogger("selfknow")
_REPORT_EVERY = 256  # tokens, so that the signals of a long response do not pile up
_ELSEWHERE = "The guarantee does not cover text that was written elsewhere."
_CALL = "The reply calls a tool, and the head knows only answers."


Events = list[tuple[Job, Step]]


class Answerer:
    """Threads may share one."""

    def __init__(self, runner: Runner, escalator: Escalator | None = None) -> None:
        if runner.model.selfknow.tuned is None:  # otherwise it has a judgment of its own
            runner.model.require_head()
        self.runner, self.escalator = runner, escalator
        self._warned = False

    def job(
        self,
        record: Record,
        options: AnswerOptions,
        *,
        stream: bool = False,
        sample: int = 0,
        controls: Controls | None = None,
    ) -> Job:
        """Check and tokenise a question. `sample` numbers the draws of one that is repeated."""
        if stream and options.best_of > 1:
            raise SelfKnowError("best_of cannot be streamed: the best is known only at the end.")
        if options.sure_at is not None and options.best_of == 1:
            raise SelfKnowError("sure_at needs best_of, the most answers to write.")
        if options.best_of > 1 or options.threshold is not None or options.stop_below:
            self.runner.model.require_head()
        if options.sentences:
            self.runner.model.require_sentence_head()
        runner = copy(self.runner)
        runner.tasks, runner.seed = dict(runner.tasks), options.seed
        if controls:
            runner.controls = controls
            if controls.tools or controls.grammar:
                _leave_own_prompts(runner)
        if any(getattr(options, setting.name) is not None for setting in fields(PromptOptions)):
            override_tasks(runner, options)
        first = 0 if options.temperature == 0 else sample * options.best_of
        rows = [runner.row({**record, "sample": first + i}) for i in range(options.best_of)]
        for row in rows if runner.controls.grammar else ():
            row.record["reply_format"] = VERBATIM
        may_abstain = (
            options.threshold is not None
            or runner.model.selfknow.certificate is not None
            or bool(options.stop_below)
            or format_of(rows[0].record) == VERDICT
        )
        places = len(rows) * runner.places(rows[0], len(rows[0].request.prompt_ids))
        asked = {**record, "task": rows[0].record["task"]}
        job = Job(asked, rows, options, may_abstain, stream, places)
        if self.escalator and not may_abstain and not self._warned:
            self._warned = True
            log.warning(
                "The checkpoint has no threshold, so nothing is escalated. Give a threshold, or "
                "certify one with `calibrate`."
            )
        return job

    def run(self, jobs: Sequence[Job]) -> Iterator[Events]:
        """Yield what each pass of the backbone brings. A job's last step holds its answer."""
        head, tokenizer = self.runner.model.sentence_head, self.runner.tokenizer
        block = self.runner.model.selfknow
        if self.runner.model.correctness_head is not None:
            warn_if_uncalibrated(self.runner, [row for job in jobs for row in job.rows])
        while candidates := [
            Candidate(job, i, block, SentenceScorer(head, block, tokenizer) if head else None)
            for job in jobs
            for i in job.next_round()
        ]:
            for batch in self.runner.batches([candidate.row for candidate in candidates]):
                if wanted := [candidates[i] for i in batch if not candidates[i].job.cancelled]:
                    yield from self._write(wanted)

    def escalate(self, finished: Sequence[tuple[Job, Answer]]) -> list[Answer]:
        """Hand the questions on which the model abstains to the stronger one, if there is one."""
        answers = [answer for _, answer in finished]
        if self.escalator is None:
            return answers
        doubted = {i: job for i, (job, a) in enumerate(finished) if a.decision == "abstain"}
        name, replies = self.escalator.name, _replies(self.escalator, list(doubted.values()))
        for i, reply in zip(doubted, replies, strict=True):
            if isinstance(reply, SelfKnowError):
                log.warning("The escalation to %s failed: %s", name, reply)
                answers[i] = replace(answers[i], escalation_error=str(reply))
            else:
                answers[i] = Answer(
                    text=reply.text,
                    p_correct=reply.p_correct,
                    decision="escalate",
                    caveat="The guarantee does not cover the stronger model's answer.",
                    sentences=() if doubted[i].options.sentences else None,
                    finish_reason=reply.finish_reason,
                    thought_cut_off=reply.thought_cut_off,
                    source=name,
                )
        return answers

    def score_row(self, record: Record) -> Row:
        """Check and tokenise a question with its `response`."""
        self.runner.model.require_head()
        if not isinstance(response := record.get("response"), str):
            raise SelfKnowError(f"An answer must be text, not {type(response).__name__}.")
        return self.runner.row(dict(record))

    def score(self, rows: Sequence[Row]) -> list[float]:
        return [parts[0] for parts in self._parts(rows)]

    def check(self, rows: Sequence[Row]) -> list[Answer]:
        """Of `score_row`s. Each answer's text is its response as it was given."""
        self.runner.model.require_sentence_head()
        answers = []
        for row, (p, *each) in zip(rows, self._parts(rows), strict=True):
            threshold, text = threshold_for(self.runner, row, _ELSEWHERE), row.record["response"]
            answer = Answer(
                text=text,
                p_correct=p,
                decision=threshold.decide(p, has_wrong_sentence(each)),
                caveat=threshold.caveat,
                sentences=()
                if math.isnan(p)
                else scored(text, response_sentences(row.record), each),
                finish_reason="stop",
                source="",
            )
            answers.append(_unscored(answer, threshold) if math.isnan(p) else answer)
        return answers

    def _parts(self, rows: Sequence[Row]) -> list[list[float]]:
        warn_if_uncalibrated(self.runner, rows)
        found = self.runner.map(partial(parts_of, self.runner), rows)
        if any(math.isnan(parts[0]) for parts in found):
            self._on_nan()
        return found

    def _write(self, candidates: Sequence[Candidate]) -> Iterator[Events]:
        runner, head = self.runner, self.runner.model.correctness_head
        spec = None if head is None else head.spec
        seldom = _REPORT_EVERY if spec and spec.reads_response else 0
        requests = [
            replace(c.row.request, report_every=1 if c.job.followed else seldom) for c in candidates
        ]
        for step in runner.stream(requests, spec):
            self._follow([(candidates[i], done) for i, done in step.items()])
            events: Events = []
            for i, done in step.items():
                candidate = candidates[i]
                job, row = candidate.job, candidate.row
                if (stop := job.controls.stop) and done.reported:
                    candidate.logits[len(done.ids)] = candidate.logit
                if stop and cut_at_stop(done, stop, row.request.prompt, runner.tokenizer):
                    job.stopped.add(candidate.index)
                    candidate.logit = candidate.logits.get(len(done.ids), candidate.logit)
                if job.cancelled:
                    done.finish_reason = "cancelled"
                elif done.finish_reason:
                    row.answer(done)
                    if head is not None and (not done.reported or runner.joins_channels):
                        yield from ([] for _ in runner.read_ahead([row], head.spec))
                        [parts] = self._parts([row])
                        events += self._settle(job, candidate.index, parts[0], parts[1:])
                    else:
                        events += self._settle(job, candidate.index, *candidate.finish(done.ids))
                elif job.followed and done.ids:
                    events += self._go_on(candidate, done)
            yield events
            if all(candidate.job.cancelled for candidate in candidates):
                return  # even from the middle of their prompts

    def _go_on(self, candidate: Candidate, done: Completion) -> Events:
        """Give up on an unfinished response, or show what is new of it."""
        job, p, row, scorer = candidate.job, candidate.p_so_far, candidate.row, candidate.scorer
        so_far, ended = decode(self.runner.tokenizer, done.ids), tuple[Sentence, ...]()
        prompt, safe = row.request.prompt, without_begun_stop(so_far, row.request.controls.stop)
        text = settled_text(safe, prompt, format_of(row.record))
        if scorer and p is not None:
            ended = scorer.ended(text, done.ids) if done.reported else ()
            p = min(p, scorer.least)
        if done.reported and p is not None and p < (job.options.stop_below or 0):
            done.text, done.finish_reason = so_far, HOPELESS
            row.answer(done)
            each = candidate.finish(done.ids)[1]
            each = [p] if len(each) == 1 else each
            return self._settle(job, candidate.index, min([p, *each]), each)
        ended = ended if job.options.sentences else ()
        if not job.stream:
            return []
        logprobs = done.logprobs[: len(done.ids)] if safe == so_far else ()
        return [
            (job, job.detailed(job.show(text, p, ended), thinking_text(safe, prompt), logprobs))
        ]

    def _follow(self, moved: Sequence[tuple[Candidate, Completion]]) -> None:
        model = self.runner.model
        if reports := [(candidate, done.signals) for candidate, done in moved if done.signals]:
            run_head(model, reports)
        for candidate, done in moved:
            if done.reading:
                candidate.note(model, done.reading)
        if any(candidate.failed for candidate, _ in moved):
            self._on_nan()

    def _settle(self, job: Job, i: int, p_correct: float | None, each: list[float]) -> Events:
        record = job.rows[i].record
        p_correct = None if p_correct is None or math.isnan(p_correct) else p_correct
        if record["finish_reason"] != HOPELESS and p_correct is not None:
            p_correct = unless_empty(record, p_correct)
        decision = reason = None
        if format_of(record) == VERDICT:
            judgment = read_judgment(record["response"], record["prompt"])
            if judgment.declines:
                decision, reason = "abstain", judgment.said
            elif judgment.verdict and judgment.said:
                decision = "answer"
        sentences = None
        if format_of(record) == SENTENCES:
            sentences = tuple(stated_sentences(record["response"], record["prompt"]).sentences)
        text = final_answer(record)
        if self._has_failed(p_correct):
            sentences = () if job.options.sentences else None
        elif job.options.sentences or (job.options.hedges and len(each) > 1):
            stated = {sentence.text: sentence.confidence for sentence in sentences or ()}
            found = scored(text, sentence_spans(text), each)
            sentences = tuple(replace(s, confidence=stated.get(s.text)) for s in found)
        job.candidates[i] = Answer(
            text=reason or text,
            p_correct=p_correct,
            decision=decision,
            reason=reason,
            sentences=sentences,
            finish_reason=record["finish_reason"],
            thought_cut_off=THOUGHT_CUT_OFF in record,
            source=self.runner.model.selfknow.backbone.id,
        )
        if has_wrong_sentence(each):
            job.partly_wrong.append(job.candidates[i])
        return [(job, self._conclude(job))] if job.settled else []

    def _conclude(self, job: Job) -> Step:
        answer, caveat = job.best, None
        best = min(i for i, candidate in job.candidates.items() if candidate == answer)
        row = job.rows[best]
        if answer.finish_reason == HOPELESS:
            caveat = "The answer was given up at stop_below, which is not certified."
        elif job.size > 1:
            caveat = "The best of several scores flatters its answer, and is not certified."
        elif changed := [*row.request.controls.steering, *["stop"] * (best in job.stopped)]:
            caveat = f"The threshold was certified without {' or '.join(changed)}."
        threshold = threshold_for(self.runner, job.rows[0], caveat, job.options.threshold)
        partly_wrong = answer in job.partly_wrong
        decision = threshold.decide(answer.p_correct, partly_wrong) or answer.decision
        doubted = partly_wrong or is_unfamiliar(self.runner, job.rows[0])
        overruled = doubted and decision == "answer"  # FoK's verdict, where there is no threshold
        if overruled or answer.finish_reason == HOPELESS or answer.reason is not None:
            decision = "abstain"
        certified = threshold.caveat is None
        answer = replace(answer, decision=decision, certified=certified, caveat=threshold.caveat)
        answer = _unscored(answer, threshold) if self._has_failed(answer.p_correct) else answer
        ended = answer.sentences or () if job.options.sentences else ()
        job.tool_calls = tool_calls(self.runner, row)
        if job.tool_calls:
            ended = ()
            answer = Answer(
                text="",
                p_correct=None,
                caveat=_CALL,
                finish_reason="stop",
                thought_cut_off=answer.thought_cut_off,
                source=answer.source,
            )
        thought = thinking_text(row.record["response"], row.request.prompt)
        step = job.show(answer.text, answer.p_correct, ended, answer)
        return job.detailed(step, thought, row.logprobs)

    def _has_failed(self, p_correct: float | None) -> bool:
        return p_correct is None and self.runner.model.correctness_head is not None

    def _on_nan(self) -> None:
        """In our own loop it is an error. Inside vLLM, that one answer goes without a score."""
        if not isinstance(self.runner.engine, ReadingEngine):
            raise SelfKnowError(
                f"The model gave NaN in {self.runner.model.dtype}, so there is no score. Try "
                "float32."
            )


def _unscored(answer: Answer, threshold: Threshold) -> Answer:
    decision = None if threshold.value is None else "abstain"
    return replace(answer, p_correct=None, decision=decision, certified=False, caveat=UNSCORED)


def _leave_own_prompts(runner: Runner) -> None:
    """Worked examples and a budget for one line do not suit a call of a tool, or JSON."""
    for task in TASKS:
        own = runner.settings(task)
        settings = own.changed(system_prompt=None, examples=[], instruction="", prefill="")
        if runner.controls.grammar:
            settings = answering_at_once(settings, runner.tokenizer)
        budget = max(settings.max_new_tokens, CONVERSATION_TOKENS)
        settings = replace(settings, max_new_tokens=budget)
        if runner.controls.tools:
            settings = with_tools(runner, settings, runner.controls.tools)
        runner.tasks[task] = settings


def _replies(escalator: Escalator, jobs: Sequence[Job]) -> list[Result]:
    """A question that several jobs share is asked once."""
    replies: dict[tuple[int | None, str], Result] = {}
    for budget in {job.options.max_new_tokens for job in jobs}:
        asked = {digest(j.record): j.record for j in jobs if j.options.max_new_tokens == budget}
        results = escalator.answer(list(asked.values()), budget)
        replies.update(zip(((budget, key) for key in asked), results, strict=True))
    return [replies[job.options.max_new_tokens, digest(job.record)] for job in jobs]


def open_answerer(options: LoadOptions, **load: Any) -> Answerer:
    """`load` goes to `load_model`."""
    escalator = escalator_of(options)
    return Answerer(open_runner(options, **load), escalator)


def escalator_of(options: LoadOptions) -> Escalator | None:
    if options.escalate_to is not None:
        name, endpoint = options.escalate_to, options.escalate_endpoint
        return open_escalator(name, endpoint, options.device, options.dtype)
    if options.escalate_endpoint is not None:
        raise SelfKnowError(
            "--escalate-endpoint needs --escalate-to, the model's name on that server."
        )
    return None
