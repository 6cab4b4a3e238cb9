"""Ask a model, and get its answer with the probability that the answer is right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, overload

from selfknow.answering.answerer import Answerer, Job, open_answerer
from selfknow.answering.answers import Answer, Step
from selfknow.answering.hedging.rewriter import Hedger
from selfknow.answering.options import AnswerOptions, LoadOptions
from selfknow.chat.conversation import Message, check_conversation
from selfknow.chat.sentences import Sentence, with_remainder
from selfknow.data.records import Record
from selfknow.engines.feelings import feelings
from selfknow.engines.runner import for_each
from selfknow.errors import SelfKnowError
from selfknow.jobs.journal import digest
from selfknow.modeling.shipped import PathOrId

Question = str | Sequence[Message]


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
    def ask(self, question: Question, **options: Any) -> Answer: ...

    @overload
    def ask(self, question: Sequence[Question], **options: Any) -> list[Answer]: ...

    def ask(
        self,
        question: Any,
        *,
        task: str | None = None,
        choices: Any = None,
        context: Any = None,
        **options: Any,
    ) -> Answer | list[Answer]:
        """Answer a question or a conversation; a list of them gives a list.

        Args:
            task: "trivia", "math" or "choice". By default, the head's main one.
            choices: The options of a multiple-choice question; for a list, a list of them each.
            context: A passage, or a list of them. For a list of questions, one text for all, or a
                list with an entry for each.
            **options: `best_of`, `select`, `threshold`, `stop_below`, `hedge` and `seed`; or
                `max_new_tokens`, `temperature`, `system_prompt` and so on, in place of the settings
                that the head was calibrated under.
        """
        settings = AnswerOptions.build(**options)
        hedger = Hedger(settings, str(self.model.device)) if settings.hedges else None
        repeats: Counter[str] = Counter()

        def prepare(record: Record) -> Job:  # a question that is repeated is sampled afresh
            key = digest(record)
            seed, repeats[key] = settings.seed + (repeats[key] << 32), repeats[key] + 1
            return self._answerer.job(record, replace(settings, seed=seed))

        jobs = for_each(prepare, _records(question, task, choices, context))
        local = {
            job: step.answer
            for events in self._answerer.run(jobs)
            for job, step in events
            if step.answer
        }
        answers = self._answerer.escalate([(job, local[job]) for job in jobs])
        if hedger is not None:
            answers = self._hedged(hedger, jobs, answers)
        return answers[0] if _is_single(question) else answers

    def stream(
        self,
        question: Question,
        *,
        task: str | None = None,
        choices: Any = None,
        context: Any = None,
        **options: Any,
    ) -> Iterator[Step]:
        """`ask`, token by token, with the score so far. The last step holds the `Answer`.

        The steps' text is always this model's. After an escalation, that `Answer` has another.
        """
        if not _is_single(question):
            raise SelfKnowError("stream takes one question or conversation, not a list of them.")
        [record] = _records(question, task, choices, context)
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
        answer: str,
        *,
        task: str | None = None,
        choices: Any = None,
        context: Any = None,
    ) -> float: ...

    @overload
    def score(
        self,
        question: Sequence[Question],
        answer: Sequence[str],
        *,
        task: str | None = None,
        choices: Any = None,
        context: Any = None,
    ) -> list[float]: ...

    def score(
        self,
        question: Any,
        answer: Any,
        *,
        task: str | None = None,
        choices: Any = None,
        context: Any = None,
    ) -> float | list[float]:
        """The probability that `answer` is right; two lists give a list."""
        records = _records(question, task, choices, context)
        single = _is_single(question)
        answers = [answer] if single else answer
        if (
            isinstance(answers, str)
            or not hasattr(answers, "__len__")
            or len(answers) != len(records)
        ):
            raise SelfKnowError(f"{len(records)} questions need a list of as many answers.")
        records = [{**r, "response": a} for r, a in zip(records, answers, strict=True)]
        scores = self._answerer.score(for_each(self._answerer.score_row, records))
        return scores[0] if single else scores

    @overload
    def p_answerable(  # type: ignore[overload-overlap]
        self, question: Question, *, choices: Any = None, context: Any = None
    ) -> float: ...

    @overload
    def p_answerable(
        self, question: Sequence[Question], *, choices: Any = None, context: Any = None
    ) -> list[float]: ...

    def p_answerable(
        self, question: Any, *, choices: Any = None, context: Any = None
    ) -> float | list[float]:
        """J: the model's own judgment, from 0 to 1, of whether it can answer; a list gives a list.

        It means little until `selfknow fok` has trained it.
        """
        values = feelings(self._answerer.runner, _records(question, None, choices, context))
        return values[0] if _is_single(question) else values

    def _hedged(self, hedger: Hedger, jobs: Sequence[Job], answers: list[Answer]) -> list[Answer]:
        """The confidence is the head's; failing that, the stated one; failing that, J."""
        claims: list[list[Sentence]] = []
        for job, answer in zip(jobs, answers, strict=True):
            p, lone = answer.p_correct, len(job.record.get("messages") or ()) < 2
            if not answer.text or answer.reason is not None:
                claims.append([])
            elif p is None and answer.sentences:
                claims.append(with_remainder(answer.sentences, answer.text))
            else:
                if p is None and self.model.selfknow.fok and lone and answer.decision != "escalate":
                    [p] = feelings(self._answerer.runner, [job.record])
                claims.append([Sentence(answer.text, p)])
        texts = hedger.hedge(claims)
        return [replace(a, text=text or a.text) for a, text in zip(answers, texts, strict=True)]


def load(model: PathOrId = None, **kwargs: Any) -> SelfKnow:
    """Open a checkpoint, to ask it questions and score answers.

    Args:
        model: A folder or Hub id. By default, the starter model. The id of a backbone for which a
            head ships brings that head.
        **kwargs: `device`, `dtype`, `batch_size`, `revision`, `escalate_to` and
            `escalate_endpoint`; others go to `load_model`.
    """
    ours = {f.name: kwargs.pop(f.name) for f in fields(LoadOptions) if f.name in kwargs}
    if "device" in ours and ours["device"] is not None:
        ours["device"] = str(ours["device"])
    return SelfKnow(open_answerer(LoadOptions.build(model=model, **ours), **kwargs))


def _is_single(question: Any) -> bool:
    if isinstance(question, str) or not hasattr(question, "__len__"):
        return True
    return isinstance(question, dict) or any(isinstance(item, dict) for item in question)


def _records(question: Any, task: str | None, choices: Any, context: Any) -> list[Record]:
    single = _is_single(question)
    questions = [question] if single else list(question)
    nested = isinstance(choices, list | tuple) and any(
        isinstance(choice, list | tuple | dict | None) for choice in choices
    )
    shared = single or not nested
    each = [choices] * len(questions) if shared else choices
    if len(each) != len(questions):
        raise SelfKnowError(f"{len(questions)} questions need as many lists of choices.")
    passages = [context] * len(questions) if single or isinstance(context, str | None) else context
    if not hasattr(passages, "__len__") or len(passages) != len(questions):
        raise SelfKnowError(f"{len(questions)} questions need one context, or a list of as many.")
    records = []
    for asked, options, passage in zip(questions, each, passages, strict=True):
        if not isinstance(asked, str):
            check_conversation(asked)
        field = "question" if isinstance(asked, str) else "messages"
        records.append({field: asked, "task": task, "choices": options, "context": passage})
    return records
