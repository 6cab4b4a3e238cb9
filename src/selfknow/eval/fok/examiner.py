"""Put questions to one version of a model: for graded answers, and for its feeling of knowing.

Training takes its labels from here too, so that there is one answering path.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from selfknow.data.grading import Grader
from selfknow.data.parsing import final_text
from selfknow.data.readers import source_name
from selfknow.data.records import Record
from selfknow.eval.baselines.base import run_batches
from selfknow.eval.fok.questions import Questions
from selfknow.inference.jobs import run_job
from selfknow.inference.journal import Journal, digest
from selfknow.inference.labels import label
from selfknow.inference.run_file import describe_grader
from selfknow.inference.runner import Row, Runner
from selfknow.modeling.block import Fok
from selfknow.modeling.feeling import judged_feelings, plain_feelings, up_to_verdict
from selfknow.modeling.judgments import before_response, read_judgment
from selfknow.modeling.prompts import TaskSettings
from selfknow.options import FokOptions

T = TypeVar("T")
TAGGED_STAGES = ("warm_up", "fgpo")  # after these, the model writes a judgment


@dataclass(frozen=True)
class Examiner:
    """What every stage and measurement of a run shares. Results are kept in `work`."""

    options: FokOptions
    questions: Questions
    fok: Fok
    grader: Grader | None
    work: Path

    @property
    def grader_name(self) -> str:
        judge = self.options.judge
        return describe_grader(replace(self.options, judge=judge and source_name(judge, None)))

    def rows(
        self, runner: Runner, records: Sequence[Record], settings: TaskSettings | None = None
    ) -> list[Row]:
        """Copies of `records` under `settings`; by default, each task's answering prompt."""
        runner.tasks = {task: settings or own for task, own in self.fok.answering.items()}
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
            Journal(self.work, "feelings"),
            dict(zip(keys, items, strict=True)),
            lambda: compute,
            length=lambda item: len(runner.encode(str(item))),
            batch_size=max(runner.batch_size // 2, 1),
            description=description,
        )
        return [results[key].value for key in keys]

    def examine(
        self, runner: Runner, records: Sequence[Record], name: str, judging: TaskSettings | None
    ) -> list[Record]:
        """Each question's graded answer, and its J as `p_answerable`."""
        if judging is not None:
            return self._judgments(runner, records, name, judging)
        answered = self.answers(runner, records, f"{name}: answers")
        prompts = [row.request.prompt for row in self.rows(runner, records, self.fok.feeling)]

        def feel(batch: list[str]) -> list[float]:
            return plain_feelings(runner.model, runner.tokenizer, batch)

        feelings = self.each(runner, prompts, feel, "plain", f"{name}: J")
        return [r | {"p_answerable": j} for r, j in zip(answered, feelings, strict=True)]

    def _judgments(
        self, runner: Runner, records: Sequence[Record], name: str, judging: TaskSettings
    ) -> list[Record]:
        """`correct` is of a forced answer: were declining wrong, it would raise AUROC for free."""
        rows = self.rows(runner, records, judging)
        run_job(runner, rows, self.work, None, f"{name}: judgments")
        free = [row.record for row in rows]
        outputs = [(record["prompt"], record["response"]) for record in free]

        def feel(batch: list[tuple[str, str]]) -> list[float]:
            prompts, written = zip(*batch, strict=True)
            return judged_feelings(runner.model, runner.tokenizer, prompts, written)

        feelings = self.each(runner, outputs, feel, "judged", f"{name}: J")
        judgments = [read_judgment(output, prompt) for prompt, output in outputs]
        # After a well-formed yes, forcing would only repeat the greedy response.
        pressed = {
            i: records[i] | {"prompt": up_to_verdict(*outputs[i]) + before_response(True)}
            for i, judgment in enumerate(judgments)
            if not (judgment.valid and judgment.verdict)
        }
        forced = self._force(runner, list(pressed.values()), judging, f"{name}: forced answers")
        as_asked = self._grade(free, [final_text(output, prompt) for prompt, output in outputs])
        answers = dict(enumerate(as_asked)) | dict(zip(pressed, forced, strict=True))
        return [
            record
            | {
                "p_answerable": feelings[i],
                "valid": judgments[i].valid,
                "declined": judgments[i].declines,
                "correct_as_asked": not judgments[i].declines and as_asked[i]["correct"],
                "forced_answer": answers[i]["response"],
                "correct": answers[i]["correct"],
            }
            for i, record in enumerate(free)
        ]

    def _force(
        self, runner: Runner, records: Sequence[Record], judging: TaskSettings, description: str
    ) -> list[Record]:
        rows = self.rows(runner, records, judging)
        run_job(runner, rows, self.work, None, description)
        said = [row.record["response"].partition("</response>")[0].strip() for row in rows]
        return self._grade([row.record for row in rows], said)

    def _grade(self, records: Sequence[Record], texts: Sequence[str]) -> list[Record]:
        """A grader sees the response alone, and not the attempt in the thought before it."""
        pairs = zip(records, texts, strict=True)
        bare = [record | {"response": text, "prompt": None} for record, text in pairs]
        if bare:
            label(bare, self.grader, self.options, self.work)
        return bare
