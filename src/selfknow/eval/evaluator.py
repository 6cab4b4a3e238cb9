"""Put questions to one checkpoint after another, and keep all that is computed.

Training takes its labels from here too, so that there is one answering path.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from selfknow.chat.control_tokens import escape
from selfknow.chat.percentages import PREFILL, PREFILLED_TOKENS, read_confidence
from selfknow.chat.prompts import TaskSettings, answering_at_once, default_settings
from selfknow.data.records import TASKS, Record, gold_answers
from selfknow.engines.resumable import run_job
from selfknow.engines.runner import Row, Runner
from selfknow.engines.setup import override_tasks
from selfknow.errors import SelfKnowError
from selfknow.eval.options import FineTuneOptions
from selfknow.jobs.batches import cached
from selfknow.jobs.journal import digest, run_id
from selfknow.jobs.model_versions import auxiliary_version
from selfknow.labels.labelling import describe_grader, label, open_grader
from selfknow.modeling.loading import load_tokenizer, load_weightless

T = TypeVar("T")
LARGE = 3e9  # parameters, from which the papers' settings are the defaults


class Evaluator:
    """What every stage and measurement of a fine-tuning shares.

    Attributes:
        weightless: A runner with the model's tokenizer and shape, for checks before any work.
        answering: Each task's prompt for a plain answer.
    """

    def __init__(self, options: FineTuneOptions, work: Path) -> None:
        self.options, self.work = options, work
        self.grader, self.grader_name = open_grader(options), describe_grader(options)
        self.grader_version = self._grader_version()  # now: its file may be edited during the run
        self.weightless = _open_weightless(options)
        self.answering = dict(self.weightless.tasks)

    def _grader_version(self) -> str:
        """Changes with a judge's weights, or with a custom grader's source if that is to be had."""
        if self.options.grader is None:
            return self.auxiliary_version("judge") or self.grader_name
        own = self.grader if inspect.isroutine(self.grader) else type(self.grader)
        with suppress(OSError, TypeError):
            return digest(self.grader_name, inspect.getsource(own))
        return run_id(self.work)

    def auxiliary_version(self, role: str) -> str | None:
        """Of the model that the option `role` names, if it names one."""
        name, endpoint = (getattr(self.options, n, None) for n in (role, f"{role}_endpoint"))
        return name and auxiliary_version(name, endpoint, self.work)

    def rows(
        self, runner: Runner, records: Sequence[Record], settings: TaskSettings | None = None
    ) -> list[Row]:
        """Copies of `records` under `settings`; by default, each task's answering prompt."""
        runner.tasks = {task: settings or own for task, own in self.answering.items()}
        for gold in (gold for record in records for gold in gold_answers(record)):
            if escape(runner.tokenizer, gold) != gold:  # it could become a training target
                raise SelfKnowError(f"The gold answer {gold!r:.80} spells a control token.")
        return runner.rows([dict(record) for record in records])

    def generate(
        self, runner: Runner, records: Sequence[Record], settings: TaskSettings | None, name: str
    ) -> list[Row]:
        """`rows`, answered. `name` is for the progress bar."""
        rows = self.rows(runner, records, settings)
        run_job(runner, rows, self.work, None, name)
        return rows

    def answers(self, runner: Runner, records: Sequence[Record], name: str) -> list[Record]:
        """Plain answers, with `correct`."""
        answered = [row.record for row in self.generate(runner, records, None, name)]
        label(answered, self.grader, self.options, self.work)
        return answered

    def confidences(
        self, runner: Runner, records: Sequence[Record], instruction: str, name: str
    ) -> list[float | None]:
        """The percentage that the model states of each question, as a probability."""
        asked = TaskSettings(instruction=instruction, max_new_tokens=PREFILLED_TOKENS)
        direct = answering_at_once(asked, runner.tokenizer)
        rows = self.generate(
            runner, records, replace(direct, prefill=direct.prefill + PREFILL), name
        )
        return [read_confidence(PREFILL + row.record["response"]) for row in rows]

    def cached_map(
        self,
        runner: Runner,
        items: Sequence[Any],
        compute: Callable[[list[Any]], Sequence[T]],
        kind: str,
        name: str,
    ) -> list[T]:
        """`compute` of each item, in batches. `kind` names the computation in the cache."""
        version, size = (runner.identity, kind), max(runner.batch_size // 2, 1)
        return [r.value for r in cached(name, self.work, version, items, lambda: compute, size)]

    def grade(self, records: Sequence[Record], texts: Sequence[str]) -> list[Record]:
        """Copies with `texts` as their responses, graded. A grader then sees no tags or thought."""
        pairs = zip(records, texts, strict=True)
        bare = [
            record | {"response": text, "prompt": None, "correct": None} for record, text in pairs
        ]
        if bare:
            label(bare, self.grader, self.options, self.work)
        return bare


def _open_weightless(options: FineTuneOptions) -> Runner:
    """A runner without weights, whose `tasks` are the prompts for plain answers.

    They are those of the checkpoint's last fine-tuning, or the default ones; then the options'.
    """
    plain: dict[str, Any] = {"revision": options.revision, "with_head": False}
    model = load_weightless(options.model, **plain)
    tokenizer = load_tokenizer(options.model, **plain)
    if tokenizer.eos_token is None:
        raise SelfKnowError(f"The tokenizer of {tokenizer.name_or_path} has no end token.")
    tasks = {t: answering_at_once(default_settings(t, tokenizer), tokenizer) for t in TASKS}
    if model.num_parameters() < LARGE:  # a small model strays from a form that is only shown to it
        trivia = tasks["trivia"]
        tasks["trivia"] = replace(
            trivia,
            examples=trivia.examples[:1],
            prefill=trivia.prefill + "The answer is",
            max_new_tokens=16,
        )
    earlier = model.selfknow.tuned
    runner = Runner(model, tokenizer, tasks=tasks | (earlier.answering if earlier else {}))
    if options.thinking is not None:
        options = replace(options, thinking=None)
    override_tasks(runner, options)
    runner.tasks = {task: answering_at_once(own, tokenizer) for task, own in runner.tasks.items()}
    return runner
