"""Ask a model, and get its answer with the probability that the answer is right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack, overload

import torch

from selfknow.answering.answerer import Answerer, open_answerer
from selfknow.answering.answers import Answer, Step
from selfknow.answering.arguments import AnswerKeywords, read_questions, to_records, to_scored
from selfknow.answering.hedging.doubtful import hedge_doubtful, hedge_whole, is_hedged_in_parts
from selfknow.answering.hedging.rewriter import Hedger
from selfknow.answering.job import Job
from selfknow.answering.options import AnswerOptions, LoadOptions
from selfknow.chat.conversation import Context, Conversation, Question
from selfknow.chat.sentences import Sentence, with_remainder
from selfknow.data.records import Record
from selfknow.engines.feelings import feelings
from selfknow.engines.runner import for_each
from selfknow.errors import SelfKnowError
from selfknow.jobs.journal import digest
from selfknow.modeling.shipped import PathOrId

Choices = Sequence[str] | Sequence[Sequence[str] | None] | None
Contexts = Context | Sequence[Context]
Response = str | Answer | Mapping[str, Any]


class SelfKnow:
    """A model with its head and tokenizer, as `selfknow.load` gives it. Threads may share one.

    Attributes:
        model: What `selfknow.load_model` gives.
        tokenizer: Its tokenizer.
    """

    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self.model, self.tokenizer = answerer.runner.model, answerer.runner.tokenizer

    @overload
    def ask(  # type: ignore[overload-overlap]
        self,
        question: Question,
        *,
        task: str | None = None,
        choices: Choices = None,
        context: Contexts = None,
        **options: Unpack[AnswerKeywords],
    ) -> Answer: ...

    @overload
    def ask(
        self,
        question: Iterable[Question],
        *,
        task: str | None = None,
        choices: Choices = None,
        context: Contexts = None,
        **options: Unpack[AnswerKeywords],
    ) -> list[Answer]: ...

    def ask(
        self,
        question: Question | Iterable[Question],
        *,
        task: str | None = None,
        choices: Choices = None,
        context: Contexts = None,
        **options: Unpack[AnswerKeywords],
    ) -> Answer | list[Answer]:
        """Answer a question or a conversation; a list of them gives a list.

        Args:
            task: "trivia", "math" or "choice". By default, the head's main one.
            choices: The options of a multiple-choice question; for a list, a list of them each.
            context: A passage, or a list of them. For a list of questions, one text for all, or a
                list with an entry for each.
            **options: `sentences`, `best_of`, `sure_at`, `select`, `threshold`, `stop_below`,
                `hedge` and `seed`; or `max_new_tokens`, `temperature`, `system_prompt` and so on,
                in place of the settings that the head was calibrated under.
        """
        settings = AnswerOptions.build(**options)
        hedger = Hedger(settings, str(self.model.device)) if settings.hedges else None
        repeats: Counter[str] = Counter()

        def prepare(record: Record) -> Job:  # a question that is repeated is sampled afresh
            key = digest(record)
            seed, repeats[key] = settings.seed + (repeats[key] << 32), repeats[key] + 1
            return self._answerer.job(record, replace(settings, seed=seed))

        questions, single = read_questions(question)
        jobs = for_each(prepare, to_records(questions, single, task, choices, context))
        local = {
            job: step.answer
            for events in self._answerer.run(jobs)
            for job, step in events
            if step.answer
        }
        answers = self._answerer.escalate([(job, local[job]) for job in jobs])
        if hedger is not None:
            answers = self._hedged(hedger, jobs, answers)
        return answers[0] if single else answers

    def stream(
        self,
        question: Question,
        *,
        task: str | None = None,
        choices: Sequence[str] | None = None,
        context: Context = None,
        **options: Unpack[AnswerKeywords],
    ) -> Iterator[Step]:
        """`ask`, token by token, with the score so far. The last step holds the `Answer`.

        The steps' text is always this model's. After an escalation, that `Answer` has another.
        """
        questions, single = read_questions(question)
        if not single:
            raise SelfKnowError("stream takes one question or conversation, not a list of them.")
        [record] = to_records(questions, single, task, choices, context)
        if (settings := AnswerOptions.build(**options)).hedges:
            raise SelfKnowError("A hedge cannot be streamed: the confidence comes at the end.")
        job = self._answerer.job(record, settings, stream=True)

        def steps() -> Iterator[Step]:  # apart, so that bad input is refused at the call
            for events in self._answerer.run([job]):
                for _, step in events:
                    if step.answer:
                        [answer] = self._answerer.escalate([(job, step.answer)])
                        step = replace(step, answer=answer)
                    yield step

        return steps()

    @overload
    def score(  # type: ignore[overload-overlap]
        self,
        question: Question,
        answer: Response | None = None,
        *,
        task: str | None = None,
        choices: Choices = None,
        context: Contexts = None,
    ) -> float: ...

    @overload
    def score(
        self,
        question: Question | Iterable[Question],
        answer: Iterable[Response] | None = None,
        *,
        task: str | None = None,
        choices: Choices = None,
        context: Contexts = None,
    ) -> list[float]: ...

    def score(
        self,
        question: Question | Iterable[Question],
        answer: Response | Iterable[Response] | None = None,
        *,
        task: str | None = None,
        choices: Choices = None,
        context: Contexts = None,
    ) -> float | list[float]:
        """The probability that `answer` is right. A list of questions, or of answers, gives a list.

        With no `answer`, the conversation's last message is scored, which must be the assistant's.
        """
        records, single = to_scored(question, answer, task, choices, context)
        scores = self._answerer.score(for_each(self._answerer.score_row, records))
        return scores[0] if single else scores

    @overload
    def check(  # type: ignore[overload-overlap]
        self,
        question: Question,
        response: Response | None = None,
        *,
        task: str | None = None,
        choices: Choices = None,
        context: Contexts = None,
    ) -> Answer: ...

    @overload
    def check(
        self,
        question: Question | Iterable[Question],
        response: Iterable[Response] | None = None,
        *,
        task: str | None = None,
        choices: Choices = None,
        context: Contexts = None,
    ) -> list[Answer]: ...

    def check(
        self,
        question: Question | Iterable[Question],
        response: Response | Iterable[Response] | None = None,
        *,
        task: str | None = None,
        choices: Choices = None,
        context: Contexts = None,
    ) -> Answer | list[Answer]:
        """`score`, as an `Answer` with a decision and a probability for each sentence."""
        records, single = to_scored(question, response, task, choices, context)
        answers = self._answerer.check(for_each(self._answerer.score_row, records))
        return answers[0] if single else answers

    @overload
    def p_answerable(  # type: ignore[overload-overlap]
        self, question: Question, *, choices: Choices = None, context: Contexts = None
    ) -> float: ...

    @overload
    def p_answerable(
        self, question: Iterable[Question], *, choices: Choices = None, context: Contexts = None
    ) -> list[float]: ...

    def p_answerable(
        self,
        question: Question | Iterable[Question],
        *,
        choices: Choices = None,
        context: Contexts = None,
    ) -> float | list[float]:
        """J: the model's own judgment, from 0 to 1, of whether it can answer; a list gives a list.

        It means little until `selfknow fok` has trained it.
        """
        questions, single = read_questions(question)
        records = to_records(questions, single, None, choices, context)
        values = feelings(self._answerer.runner, records)
        return values[0] if single else values

    def _hedged(self, hedger: Hedger, jobs: Sequence[Job], answers: list[Answer]) -> list[Answer]:
        """The confidence is the head's; failing that, the stated one; failing that, J."""
        claims: list[list[Sentence]] = []
        for job, answer in zip(jobs, answers, strict=True):
            p, lone = answer.p_correct, Conversation.of(job.record).is_bare
            if not answer.text or answer.reason is not None or is_hedged_in_parts(answer):
                claims.append([])
            elif p is None and answer.sentences:
                claims.append(with_remainder(answer.sentences, answer.text))
            else:
                if p is None and self.model.selfknow.fok and lone and answer.decision != "escalate":
                    [p] = feelings(self._answerer.runner, [job.record])
                claims.append([Sentence(answer.text, p)])
        return [
            hedge_doubtful(hedger, a) if is_hedged_in_parts(a) else hedge_whole(a, text or a.text)
            for a, text in zip(answers, hedger.hedge(claims), strict=True)
        ]


def load(
    model: PathOrId = None,
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    batch_size: int | None = None,
    revision: str | None = None,
    attn_implementation: str | None = None,
    escalate_to: PathOrId = None,
    escalate_endpoint: str | None = None,
    **kwargs: Any,
) -> SelfKnow:
    """Open a checkpoint, to ask it questions and score answers.

    Args:
        model: A folder or Hub id. By default, the starter model. The id of a backbone for which a
            head ships brings that head.
        escalate_to: A stronger model, which answers where this one would abstain. It is loaded
            here, unless `escalate_endpoint` names the server that runs it.
        **kwargs: Passed to `load_model`, and so to `from_pretrained`.
    """
    options = LoadOptions.build(
        model=model,
        device=None if device is None else str(device),
        dtype=dtype,
        batch_size=batch_size,
        revision=revision,
        attn_implementation=attn_implementation,
        escalate_to=escalate_to,
        escalate_endpoint=escalate_endpoint,
    )
    return SelfKnow(open_answerer(options, **kwargs))
