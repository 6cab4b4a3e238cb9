"""Ask a model, and get its answer with the probability that the answer is right."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, overload

from selfknow.data.parsing import final_text
from selfknow.data.records import Record
from selfknow.errors import SelfKnowError
from selfknow.inference.cautions import warn_if_uncalibrated
from selfknow.inference.readings import score_answers
from selfknow.inference.runner import Row, Runner
from selfknow.inference.setup import open_runner, override_tasks
from selfknow.modeling.loading import PathOrId
from selfknow.modeling.prompts import Message, as_final_answer, check_conversation
from selfknow.options import ModelOptions, PromptOptions

Question = str | Sequence[Message]


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A model's answer.

    Attributes:
        text: The answer, without tags or thinking.
        p_correct: The calibrated probability that it is right.
        decision: None, for a checkpoint with no certified threshold.
        finish_reason: "stop", or "length" if the token budget cut the answer off.
        source: The model that wrote the text.
    """

    text: str
    p_correct: float | None
    decision: str | None = None
    finish_reason: str
    source: str


class SelfKnow:
    """A model with its head and tokenizer, as `selfknow.load` gives it. Threads may share one.

    Attributes:
        model: What `selfknow.load_model` gives.
        tokenizer: Its tokenizer.
    """

    def __init__(self, runner: Runner) -> None:
        runner.model.require_head()
        self._runner = runner
        self.model, self.tokenizer = runner.model, runner.tokenizer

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
        seed: int = 0,
        **decoding: Any,
    ) -> Answer | list[Answer]:
        """Answer a question or a conversation; a list of them gives a list.

        Args:
            task: "trivia", "math" or "choice". By default, the one that the head was trained on.
            choices: The options of a multiple-choice question; for a list, a list of them each.
            seed: Decides the answer if decoding samples.
            **decoding: `max_new_tokens`, `temperature`, `system_prompt` and so on, in place of the
                settings that the head was calibrated under.
        """
        runner = Runner(self.model, self.tokenizer, batch_size=self._runner.batch_size, seed=seed)
        if decoding:
            override_tasks(runner, PromptOptions.build(**decoding))
        rows = runner.rows(_records(question, task, choices))
        repeats: Counter[str] = Counter()
        for row in rows:  # a question that is repeated is sampled afresh
            row.request = replace(row.request, seed=row.request.seed + repeats[row.key])
            repeats[row.key] += 1
        answers = [
            Answer(
                text=final_text(row.record["response"], row.record["prompt"]),
                p_correct=p_correct,
                finish_reason=row.record["finish_reason"],
                source=self.model.selfknow.backbone.id,
            )
            for row, p_correct in zip(rows, self._run(runner, rows), strict=True)
        ]
        return answers[0] if _is_single(question) else answers

    @overload
    def score(  # type: ignore[overload-overlap]
        self, question: Question, answer: str, *, task: str | None = None, choices: Any = None
    ) -> float: ...

    @overload
    def score(
        self,
        question: Sequence[Question],
        answer: Sequence[str],
        *,
        task: str | None = None,
        choices: Any = None,
    ) -> list[float]: ...

    def score(
        self, question: Any, answer: Any, *, task: str | None = None, choices: Any = None
    ) -> float | list[float]:
        """The probability that `answer` is right; two lists give a list."""
        records = _records(question, task, choices)
        single = _is_single(question)
        answers = [answer] if single else answer
        if (
            isinstance(answers, str)
            or not hasattr(answers, "__len__")
            or len(answers) != len(records)
        ):
            raise SelfKnowError(f"{len(records)} questions need a list of as many answers.")
        for record, response in zip(records, answers, strict=True):
            if not isinstance(response, str):
                raise SelfKnowError(f"An answer must be text, not {type(response).__name__}.")
            record["response"] = response
        rows = self._runner.rows(records)
        for record in records:
            record["response"] = as_final_answer(record["prompt"], record["response"])
        scores = self._run(self._runner, rows)
        return scores[0] if single else scores

    def _run(self, runner: Runner, rows: list[Row]) -> list[float]:
        warn_if_uncalibrated(runner, rows)
        scores: dict[int, float] = {}
        for batch in runner.batches(rows):
            signals = runner.run([rows[i] for i in batch], self.model.require_head().spec)
            assert signals is not None
            scores.update(zip(batch, score_answers(self.model, signals).tolist(), strict=True))
        if any(map(math.isnan, scores.values())):
            raise SelfKnowError(
                f"The model gave NaN in {self.model.dtype}, so there is no score. Try float32."
            )
        return [scores[i] for i in range(len(rows))]


def load(path: PathOrId = None, **kwargs: Any) -> SelfKnow:
    """Open a checkpoint, to ask it questions and score answers.

    Args:
        path: A folder or Hub id. By default, the starter model.
        **kwargs: `device`, `dtype`, `batch_size` and `revision`; others go to `load_model`.
    """
    ours = {f.name: kwargs.pop(f.name) for f in fields(ModelOptions) if f.name in kwargs}
    if "device" in ours and ours["device"] is not None:
        ours["device"] = str(ours["device"])
    return SelfKnow(open_runner(ModelOptions.build(**{"model": path, **ours}), **kwargs))


def _is_single(question: Any) -> bool:
    if isinstance(question, str) or not hasattr(question, "__len__"):
        return True
    return isinstance(question, dict) or any(isinstance(item, dict) for item in question)


def _records(question: Any, task: str | None, choices: Any) -> list[Record]:
    single = _is_single(question)
    questions = [question] if single else list(question)
    shared = single or not choices or all(isinstance(choice, str) for choice in choices)
    each = [choices] * len(questions) if shared else choices
    if len(each) != len(questions):
        raise SelfKnowError(f"{len(questions)} questions need as many lists of choices.")
    records = []
    for asked, options in zip(questions, each, strict=True):
        if not isinstance(asked, str):
            check_conversation(asked)
        field = "question" if isinstance(asked, str) else "messages"
        records.append({field: asked, "task": task, "choices": options})
    return records
