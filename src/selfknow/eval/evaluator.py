"""Put questions to one checkpoint of a model after another, and keep all that is computed.

Training takes its labels from here too, so that there is one answering path.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from selfknow.chat.control_tokens import escape
from selfknow.chat.prompts import TaskSettings
from selfknow.data.records import Record, gold_answers
from selfknow.engines.resumable import run_job
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.eval.options import FineTuneOptions
from selfknow.jobs.batches import run_batches
from selfknow.jobs.journal import Journal, digest, run_id
from selfknow.jobs.model_versions import helper_version
from selfknow.labels.labelling import describe_grader, label
from selfknow.labels.rules import Grader

T = TypeVar("T")


@dataclass(frozen=True)
class Evaluator:
    """What every stage and measurement of a run shares.

    Attributes:
        answering: Each task's prompt for a plain answer.
    """

    options: FineTuneOptions
    answering: dict[str, TaskSettings]
    grader: Grader | None
    work: Path

    def __post_init__(self) -> None:
        _ = self.grader_version  # read now, since its file may be edited during the run

    @property
    def grader_name(self) -> str:
        return describe_grader(self.options)

    @cached_property
    def grader_version(self) -> str:
        """Changes with a judge's weights, or with a custom grader's source if that is to be had."""
        if self.options.grader is None:
            return self.helper_version("judge") or self.grader_name
        own = self.grader if inspect.isroutine(self.grader) else type(self.grader)
        with suppress(OSError, TypeError):
            return digest(self.grader_name, inspect.getsource(own))
        return run_id(self.work)

    def helper_version(self, role: str) -> str | None:
        """Of the model that the option `role` names, if it names one."""
        name, endpoint = (getattr(self.options, n, None) for n in (role, f"{role}_endpoint"))
        return name and helper_version(name, endpoint, self.work)

    def rows(
        self, runner: Runner, records: Sequence[Record], settings: TaskSettings | None = None
    ) -> list[Row]:
        """Copies of `records` under `settings`; by default, each task's answering prompt."""
        runner.tasks = {task: settings or own for task, own in self.answering.items()}
        for gold in (gold for record in records for gold in gold_answers(record)):
            if escape(runner.tokenizer, gold) != gold:  # it could become a training target
                raise SelfKnowError(f"The gold answer {gold!r:.80} spells a control token.")
        return runner.rows([dict(record) for record in records])

    def answers(self, runner: Runner, records: Sequence[Record], description: str) -> list[Record]:
        """Plain answers, with `correct`."""
        rows = self.rows(runner, records)
        run_job(runner, rows, self.work, None, description)
        answered = [row.record for row in rows]
        label(answered, self.grader, self.options, self.work)
        return answered

    def each(
        self,
        runner: Runner,
        items: Sequence[Any],
        compute: Callable[[list[Any]], Sequence[T]],
        kind: str,
        description: str,
    ) -> list[T]:
        """`compute` of each item, in batches. `kind` names the computation in the journal."""
        keys = [digest(runner.identity, kind, item) for item in items]
        results = run_batches(
            Journal(self.work, "computed"),
            dict(zip(keys, items, strict=True)),
            lambda: compute,
            length=lambda item: len(runner.encode(str(item))),
            batch_size=max(runner.batch_size // 2, 1),
            description=description,
        )
        return [results[key].value for key in keys]

    def grade(self, records: Sequence[Record], texts: Sequence[str]) -> list[Record]:
        """Copies with `texts` as their responses, graded. A grader then sees no tags or thought."""
        pairs = zip(records, texts, strict=True)
        bare = [record | {"response": text, "prompt": None} for record, text in pairs]
        if bare:
            label(bare, self.grader, self.options, self.work)
        return bare
