"""Put questions to one version of a model after another, and keep all that is computed.

Training takes its labels from here too, so that there is one answering path.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from selfknow.data.grading import Grader
from selfknow.data.records import Record
from selfknow.inference.batches import run_batches
from selfknow.inference.jobs import run_job
from selfknow.inference.journal import Journal, digest
from selfknow.inference.labels import label
from selfknow.inference.run_file import describe_grader
from selfknow.inference.runner import Row, Runner
from selfknow.modeling.prompts import TaskSettings
from selfknow.options import TuningOptions

T = TypeVar("T")


@dataclass(frozen=True)
class Examiner:
    """What every stage and measurement of a run shares.

    Attributes:
        answering: Each task's prompt for a plain answer.
    """

    options: TuningOptions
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
        """Changes when a custom grader's own source is edited, if that source is to be had."""
        if self.options.grader is not None:
            own = self.grader if inspect.isroutine(self.grader) else type(self.grader)
            with suppress(OSError, TypeError):
                return digest(self.grader_name, inspect.getsource(own))
        return self.grader_name

    def rows(
        self, runner: Runner, records: Sequence[Record], settings: TaskSettings | None = None
    ) -> list[Row]:
        """Copies of `records` under `settings`; by default, each task's answering prompt."""
        runner.tasks = {task: settings or own for task, own in self.answering.items()}
        rows = runner.rows([dict(record) for record in records])
        if "strftime_now" in str(runner.tokenizer.chat_template):
            self._keep_dates(runner, rows)
        return rows

    def _keep_dates(self, runner: Runner, rows: Sequence[Row]) -> None:
        """Use each prompt as it was first rendered, or a resume on a later day would start over."""
        first, template = Journal(self.work, "prompts"), runner.tokenizer.chat_template
        keyed = [(digest(template, r.request.messages, r.request.settings), r) for r in rows]
        keyed = [(key, row) for key, row in keyed if row.request.messages]
        first.add({key: row.request.prompt for key, row in keyed if key not in first})
        for key, row in keyed:
            prompt = row.record["prompt"] = first[key]
            row.request = replace(row.request, prompt=prompt, prompt_ids=runner.encode(prompt))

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
