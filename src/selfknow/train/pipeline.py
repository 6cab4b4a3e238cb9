"""What `fok` and `rlmf` share: running stages on a checkpoint, evaluating and writing it."""

from __future__ import annotations

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from selfknow.chat.prompts import TaskSettings
from selfknow.data.readers import local_paths, source_name
from selfknow.data.records import TASKS, Record
from selfknow.engines.checkpoints import Checkpoint
from selfknow.errors import SelfKnowError
from selfknow.eval.estimates import Result
from selfknow.eval.evaluator import Evaluator
from selfknow.eval.options import FineTuneOptions
from selfknow.eval.results_folder import check_results_folder, result_files, write_results
from selfknow.eval.stage_report import render_stage_report
from selfknow.eval.summary import FORMAT_VERSION
from selfknow.jobs import processes
from selfknow.jobs.folders import check_checkpoint, new_checkpoint
from selfknow.jobs.journal import check_outside, work_folder
from selfknow.jobs.manifest import MANIFEST
from selfknow.modeling.adapters import copy_adapter, subfolder
from selfknow.modeling.config import Fok, SelfKnowConfig, Tuned
from selfknow.modeling.writer import write_light
from selfknow.train.lora import StageConfig, projections
from selfknow.train.sft import length_error

log = logging.getLogger("selfknow")
STATES = "states"  # in an adapter's folder
_SETS = ("data", "auxiliary", "sft_data", "held_out", "retention", "head_data")
Results = dict[str, dict[str, Result]]
"""By the set of questions, and then by the name of a stage or baseline."""


class Pipeline(ABC):
    """One run. Each of its `stages` is a method of that name, which moves `checkpoint` on.

    A subclass is made from the options and the work folder. It reads and checks all that the run
    needs, and loads no weights.

    Attributes:
        always_asked: The tasks that get the result's prompt, even if it never trained on them.
        records: The questions that it trains on.
        training: What each stage was given and counted.
        states: Saves from along the way of the last adapter, which the next stage needs.
    """

    method: ClassVar[str]
    stages: ClassVar[Sequence[str]]
    always_asked: ClassVar[Sequence[str]] = ()
    evaluator: Evaluator
    records: list[Record]

    def __init__(self, options: Any, work: Path) -> None:
        self.options, self.checkpoint = options, Checkpoint.of(options)
        tuned, adapters = self.checkpoint.stored.tuned, self.checkpoint.adapters
        self.training = dict(tuned.training) if tuned and tuned.method == self.method else {}
        self.states = sorted(adapters[-1][1].glob(f"{STATES}/*")) if adapters else []

    @abstractmethod
    def check_lengths(self, stages: Sequence[str]) -> None:
        """`check_length` for these stages, and for the held-out questions."""

    @abstractmethod
    def prompts(self) -> tuple[TaskSettings | None, Fok | None]:
        """What the result is asked under, if not the answering prompts; and its `fok` block."""

    @abstractmethod
    def measure(self) -> tuple[Results, dict[str, Any]]:
        """Every stage's and baseline's records, and this method's own part of metrics.json."""

    def with_head(self, model: Path) -> Path | None:
        """Another checkpoint, which is the finished `model` with a fresh head, if one is wanted."""
        return None

    @classmethod
    @contextmanager
    def open(cls, options: FineTuneOptions) -> Iterator[Self]:
        processes.join()
        with work_folder(options.work_dir, options.out, keep=True) as work:
            yield cls(options, work)

    @classmethod
    def train(cls, options: FineTuneOptions, stage: str | None = None) -> Path:
        """Run one stage; or all of them, and then evaluate. Returns the checkpoint."""
        command = f"{cls.method} {(stage or 'run').replace('_', '-')}"
        out, stages = _check_out(options, command), [stage] if stage else cls.stages
        with cls.open(options) as run:
            projections(run.evaluator.weightless.model)  # refuses a model that has none
            run.check_lengths(stages)
            for name in stages:
                getattr(run, name)()
            # So that the model is there, whatever becomes of its evaluation.
            processes.on_first(lambda: run._write(out, command, {}, {}))
            if stage is None:
                results, files = run._evaluate()
                processes.on_first(lambda: run._write(out, command, _for_card(results), files))
                if whole := run.with_head(out):
                    processes.on_first(partial(_replace, out, command, whole, files))
                log.info("Wrote %s, with report.html. %s can be deleted.", out, run.evaluator.work)
        return out

    @classmethod
    def evaluate(cls, options: FineTuneOptions) -> dict[str, Any]:
        """Measure a stored checkpoint. Returns what metrics.json holds."""
        command = f"{cls.method} evaluate"
        check_results_folder(options, command, [getattr(options, name, None) for name in _SETS])
        with cls.open(options) as run:
            if run.checkpoint.stages and not run.checkpoint.adapters:
                raise SelfKnowError(
                    f"{options.model} has its adapters merged, so its stages cannot be told apart. "
                    "Evaluate the checkpoint that it was exported from, or a light export."
                )
            run.check_lengths([])
            results, files = run._evaluate()
            write_results(options.out, command, files)
        return results

    def check_length(
        self,
        stage: str,
        config: StageConfig,
        records: Sequence[Record],
        prompt: TaskSettings | None,
    ) -> None:
        """Refuse, before any work, a prompt past the context or a limit that no example meets."""
        rows = self.evaluator.rows(self.evaluator.weightless, records, prompt)
        needed = min(len(row.request.prompt_ids) for row in rows) + 1
        if config.epochs and config.max_length < needed:
            raise length_error(stage, config.max_length, needed)

    def record_stage(self, stage: str, config: StageConfig, counts: Mapping[str, Any]) -> None:
        given = {"questions": len(self.records), "settings": asdict(config)}
        self.training[stage] = {**self._provenance, **given, **counts}

    @property
    def _provenance(self) -> dict[str, str]:
        data = self.options.data_name or source_name(self.options.data, self.options.columns)
        return {"data": data, "grader": self.evaluator.grader_name}

    def _evaluate(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """What metrics.json holds, and each file of the results by its name."""
        options, (sets, own) = self.options, self.measure()
        held_out = options.held_out
        run = {
            "model": source_name(options.model, None) if options.model else "the starter model",
            "stages": self.checkpoint.stages,
            **self._provenance,
            "held_out": None if held_out is None else source_name(held_out, options.columns),
            "seed": options.seed,
            "training": self.training,
            **own.pop("run", {}),
        }
        results = {"format_version": FORMAT_VERSION, "kind": self.method, **own, "run": run}
        records = [
            {key: value for key, value in record.items() if key != "response_ids"}
            | {"set": part, "method": name}
            for part, by_name in sets.items()
            for name, result in by_name.items()
            for record in result.records
        ]
        return results, result_files(results, records, render_stage_report(results))

    def _write(
        self, out: Path, command: str, results: dict[str, Any], files: Mapping[str, bytes]
    ) -> None:
        """Write the weights as a light checkpoint, with any results and further files."""
        runner, stored = self.checkpoint.open(), self.checkpoint.stored
        answering = self.evaluator.answering
        stale = bool(stored.head or (stored.tuned and stored.tuned.stale_head))
        tuned = Tuned(self.method, answering, stale, self.training, results)
        prompt, fok = self.prompts()
        used = [record["task"] for record in self.records]
        asked = {*used, *self.always_asked, *(stored.tasks if stored.tuned else ())}
        tasks = {task: prompt or answering[task] for task in TASKS if task in asked}
        source = runner.model.weights_source
        runner.model.selfknow = SelfKnowConfig(source, tuned=tuned, fok=fok)
        runner.model.selfknow.ask_as(tasks, used, runner.tokenizer)
        with new_checkpoint(out, command) as folder:
            write_light(runner.model, folder)
            runner.tokenizer.save_pretrained(folder)
            last = folder / subfolder(len(source.adapters) - 1, source.adapters[-1])
            for number, state in enumerate(self.states, start=1):
                copy_adapter(state, last / STATES / f"{number:03}")
            for name, content in files.items():
                (folder / name).write_bytes(content)


def data_paths(options: FineTuneOptions) -> list[Path]:
    """The local files and folders of every set of questions that the command reads."""
    sets = (getattr(options, name, None) for name in _SETS)
    return [path for data in sets for path in local_paths(data, options.columns)]


def _check_out(options: FineTuneOptions, command: str) -> Path:
    """Refuse an --out that holds the run's input, or anything but this command's own output."""
    out = Path(options.required("out")).expanduser()
    check_outside(options.work_dir, out)
    stored = Checkpoint.of(options).stored
    for source in (options.model, stored.backbone.id):
        if source and Path(source).expanduser().resolve() == out.resolve():
            raise SelfKnowError(
                f"{out} holds the model that is to be trained. Choose another --out."
            )
    check_checkpoint(out, command, data_paths(options))
    if stored.head and getattr(options, "head_data", None) is None:
        log.warning(
            "The model's correctness head is stale once its weights change, and is left behind. "
            "Train a new one on the result with `selfknow train`."
        )
    return out


def _replace(out: Path, command: str, source: Path, files: Mapping[str, bytes]) -> None:
    with new_checkpoint(out, command) as folder:
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns(MANIFEST), dirs_exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)


def _for_card(results: Mapping[str, Any]) -> dict[str, Any]:
    """Without what would swell a checkpoint's config."""
    light: dict[str, Any] = {"curve": [], "differences": {}}
    sets = {
        part: {name: method | light for name, method in methods.items()}
        for part, methods in results["sets"].items()
    }
    return {key: value for key, value in results.items() if key != "run"} | {"sets": sets}
