"""What `fok` and `rlmf` share: opening a run, moving its weights on, and writing the result."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from selfknow.chat.prompts import (
    TaskSettings,
    answering_at_once,
    default_settings,
)
from selfknow.data.readers import local_paths, source_name
from selfknow.data.records import TASKS, Record
from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.runner import Runner
from selfknow.engines.setup import override_tasks
from selfknow.errors import SelfKnowError
from selfknow.eval.evaluator import Evaluator
from selfknow.eval.options import FineTuneOptions
from selfknow.jobs import processes
from selfknow.jobs.folders import check_checkpoint, new_checkpoint
from selfknow.jobs.journal import check_outside
from selfknow.modeling.adapters import copy_adapter, subfolder
from selfknow.modeling.config import Fok, SelfKnowConfig, Tuned
from selfknow.modeling.loading import load_tokenizer, load_weightless
from selfknow.modeling.writer import write_light
from selfknow.train.lora import LARGE, StageConfig
from selfknow.train.sft import length_error

log = logging.getLogger("selfknow")
STATES = "states"  # in an adapter's folder
_SETS = ("data", "auxiliary", "sft_data", "held_out", "retention")
Evaluation = tuple[dict[str, Any], dict[str, bytes]]
"""What metrics.json holds, and each file of the results by its name."""


@dataclass(kw_only=True)
class Pipeline:
    """A run, whose stages move `checkpoint` on.

    Attributes:
        always_asked: The tasks that get the result's prompt, even if it never trained on them.
        weightless: A runner with the prompts and no weights.
        records: The questions that it trains on.
        training: What each stage was given and counted.
        states: Saves from along the way of the last adapter, which the next stage needs.
    """

    method: ClassVar[str]
    always_asked: ClassVar[Sequence[str]] = ()
    evaluator: Evaluator
    checkpoint: Checkpoint
    weightless: Runner
    records: list[Record]
    training: dict[str, Any] = field(default_factory=dict)
    states: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        tuned = self.checkpoint.stored.tuned
        self.training = dict(tuned.training) if tuned and tuned.method == self.method else {}
        if self.checkpoint.adapters:
            self.states = sorted(self.checkpoint.adapters[-1][1].glob(f"{STATES}/*"))

    def prompts(self) -> tuple[TaskSettings | None, Fok | None]:
        """What the result is asked under, if not the answering prompts; and its `fok` block."""
        raise NotImplementedError

    def check_length(
        self,
        stage: str,
        config: StageConfig,
        records: Sequence[Record],
        prompt: TaskSettings | None,
    ) -> None:
        """Refuse, before any work, a prompt past the context or a limit that no example meets."""
        rows = self.evaluator.rows(self.weightless, records, prompt)
        needed = min(len(row.request.prompt_ids) for row in rows) + 1
        if config.epochs and config.max_length < needed:
            raise length_error(stage, config.max_length, needed)

    def check_stages_apart(self) -> None:
        if self.checkpoint.stages and not self.checkpoint.adapters:
            raise SelfKnowError(
                f"{self.evaluator.options.model} has its adapters merged, so its stages cannot be "
                "told apart. Evaluate the checkpoint that it was exported from, or a light export."
            )

    def note(self, stage: str, config: StageConfig, counts: Mapping[str, Any]) -> None:
        self.training[stage] = {
            "data": self._data_name,
            "questions": len(self.records),
            "grader": self.evaluator.grader_name,
            "settings": asdict(config),
            **counts,
        }

    def describe(self) -> dict[str, Any]:
        """The `run` of metrics.json."""
        options = self.evaluator.options
        held_out = getattr(options, "held_out", None)
        return {
            "model": source_name(options.model, None) if options.model else "the starter model",
            "stages": self.checkpoint.stages,
            "data": self._data_name,
            "held_out": None if held_out is None else source_name(held_out, options.columns),
            "grader": self.evaluator.grader_name,
            "seed": options.seed,
            "training": self.training,
        }

    def finish(self, out: Path, evaluate: Callable[[], Evaluation]) -> None:
        self.write(out, "run")  # so that the model is there, whatever becomes of its evaluation
        results, files = evaluate()
        self.write(out, "run", _for_card(results), files)
        log.info("Wrote %s, with report.html. %s can be deleted.", out, self.evaluator.work)

    def write(
        self,
        out: Path,
        stage: str,
        results: dict[str, Any] | None = None,
        files: Mapping[str, bytes] = {},
    ) -> None:
        """Write the weights as a light checkpoint, with any results and further files."""
        processes.on_first(lambda: self._write(out, stage, results or {}, files))

    def _write(
        self, out: Path, stage: str, results: dict[str, Any], files: Mapping[str, bytes]
    ) -> None:
        runner, stored, answering = (
            self.checkpoint.open(),
            self.checkpoint.stored,
            self.evaluator.answering,
        )
        stale = bool(stored.head or (stored.tuned and stored.tuned.stale_head))
        tuned = Tuned(self.method, answering, stale, self.training, results)
        prompt, fok = self.prompts()
        used = [record["task"] for record in self.records]
        asked = {*used, *self.always_asked, *(stored.tasks if stored.tuned else ())}
        tasks = {task: prompt or answering[task] for task in TASKS if task in asked}
        source = runner.model.weights_source
        runner.model.selfknow = SelfKnowConfig(source, tuned=tuned, fok=fok)
        runner.model.selfknow.ask_as(tasks, used, runner.tokenizer)
        with new_checkpoint(out, _command(self.method, stage)) as folder:
            write_light(runner.model, folder)
            runner.tokenizer.save_pretrained(folder)
            last = folder / subfolder(len(source.adapters) - 1, source.adapters[-1])
            for number, state in enumerate(self.states, start=1):
                copy_adapter(state, last / STATES / f"{number:03}")
            for name, content in files.items():
                (folder / name).write_bytes(content)

    @property
    def _data_name(self) -> str:
        options = self.evaluator.options
        return options.data_name or source_name(options.data, options.columns)


def open_blank(options: FineTuneOptions) -> Runner:
    """A runner without weights, whose `tasks` are the prompts for plain answers.

    They are those of the checkpoint's last fine-tuning, or the default ones; then the options'.
    """
    processes.join()
    plain: dict[str, Any] = {"revision": options.revision, "with_head": False}
    model, tokenizer = (
        load_weightless(options.model, **plain),
        load_tokenizer(options.model, **plain),
    )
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
    weightless = Runner(model, tokenizer, tasks=tasks | (earlier.answering if earlier else {}))
    if options.thinking is not None:
        options = replace(options, thinking=None)
    override_tasks(weightless, options)
    weightless.tasks = {
        task: answering_at_once(own, tokenizer) for task, own in weightless.tasks.items()
    }
    return weightless


def data_paths(options: FineTuneOptions) -> list[Path]:
    """The local files and folders of every set of questions that the command reads."""
    sets = (getattr(options, name, None) for name in _SETS)
    return [path for data in sets for path in local_paths(data, options.columns)]


def check_out(options: FineTuneOptions, method: str, stage: str) -> Path:
    """Refuse an --out that holds the run's input, or anything but this command's own output."""
    out = Path(options.required("out")).expanduser()
    check_outside(options.work_dir, out)
    stored = Checkpoint.of(options).stored
    for source in (options.model, stored.backbone.id):
        if source and Path(source).expanduser().resolve() == out.resolve():
            raise SelfKnowError(
                f"{out} holds the model that is to be trained. Choose another --out."
            )
    check_checkpoint(out, _command(method, stage), data_paths(options))
    if stored.head:
        log.warning(
            "The model's correctness head is stale once its weights change, and is left behind. "
            "Train a new one on the result with `selfknow train`."
        )
    return out


def _command(method: str, stage: str) -> str:
    return f"{method} {stage.replace('_', '-')}"


def _for_card(results: Mapping[str, Any]) -> dict[str, Any]:
    """Without what would swell a checkpoint's config."""
    light: dict[str, Any] = {"curve": [], "differences": {}}
    sets = {
        part: {name: method | light for name, method in methods.items()}
        for part, methods in results["sets"].items()
    }
    return {key: value for key, value in results.items() if key != "run"} | {"sets": sets}
