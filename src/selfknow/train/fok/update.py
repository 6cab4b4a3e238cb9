"""One knowledge update: its questions, settings and prompts, and the weights so far."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from selfknow.data.readers import source_name
from selfknow.data.records import TASKS
from selfknow.errors import SelfKnowError
from selfknow.eval.fok.examiner import TAGGED_STAGES, Examiner
from selfknow.eval.fok.questions import Questions, read_questions
from selfknow.inference import processes
from selfknow.inference.journal import work_folder
from selfknow.inference.labels import open_grader
from selfknow.inference.runner import Runner
from selfknow.inference.setup import override_tasks
from selfknow.inference.versions import Version
from selfknow.modeling.adapters import copy_adapter, subfolder
from selfknow.modeling.block import Block, Fok
from selfknow.modeling.feeling import feeling_settings
from selfknow.modeling.judgments import INSTRUCTION
from selfknow.modeling.loading import load_tokenizer, load_weightless
from selfknow.modeling.prompts import (
    TaskSettings,
    answering_at_once,
    default_settings,
    template_marks,
)
from selfknow.modeling.writer import new_checkpoint, write_light
from selfknow.options import FokOptions
from selfknow.train.fok.fgpo import teach_policy
from selfknow.train.fok.kd_ft import teach_feeling
from selfknow.train.fok.op_sft import teach_facts
from selfknow.train.fok.settings import LARGE, Settings, choose_settings
from selfknow.train.sft import length_error

log = logging.getLogger("selfknow")
_STATES = "states"  # in the knowledge adapter's folder, until KΔ-FT has used them


@dataclass
class Update:
    """Each stage's method moves `version` on.

    Attributes:
        blank: A runner with the prompts and no weights.
        states: The knowledge states between the first and the last, after OP-SFT.
        training: What each stage was given and counted.
    """

    examiner: Examiner
    settings: Settings
    version: Version
    blank: Runner
    states: list[Path] = field(default_factory=list)
    training: dict[str, Any] = field(default_factory=dict)

    @property
    def judging(self) -> TaskSettings:
        """The prompt that FGPO trains under."""
        tuning = self.settings.fgpo
        settings = TaskSettings(instruction=INSTRUCTION, max_new_tokens=tuning.max_new_tokens)
        direct = answering_at_once(settings, self.blank.tokenizer)
        if self.examiner.options.thinking and "<|channel|>" not in direct.prefill:
            return replace(settings, template_kwargs={"enable_thinking": True})
        return direct

    @property
    def judged_under(self) -> TaskSettings:
        """That prompt, as it was when these weights were trained."""
        stored = self.version.stored
        if stored.fok and stored.fok.judging and self.version.stages == stored.backbone.stages:
            return stored.fok.judging
        return self.judging

    def op_sft(self) -> None:
        (*self.states, last), counts = teach_facts(
            self.examiner, self.version.open(), self.settings
        )
        self.version, self.training = self.version.then("op_sft", last), {}
        self._note("op_sft", counts | {"corrector": Path(self.settings.corrector).name})

    def kd_ft(self) -> None:
        base, states = self.version, []
        if base.adapters and base.adapters[-1][0] == "op_sft":
            base, states = base.first(-1), [*self.states, base.adapters[-1][1]]
        else:
            log.warning(
                "--model is not fresh from `fok op-sft`, so it is the only knowledge state."
            )
        folder, counts = teach_feeling(self.examiner, base, states, self.settings.kd_ft)
        self.version, self.states = self.version.then("kd_ft", folder), []
        self._note("kd_ft", counts)

    def fgpo(self) -> None:
        self.version, counts = teach_policy(
            self.examiner, self.version, self.settings, self.judging
        )
        self.states = []
        if self.settings.warm_up.epochs:
            self._note("warm_up", {})
        self._note("fgpo", counts)

    def check_lengths(self, *stages: str) -> None:
        """Refuse, before any work, a prompt past the context or a limit that no example meets."""
        examiner, questions = self.examiner, self.examiner.questions
        prompts = {"op_sft": None, "kd_ft": examiner.fok.feeling}
        for stage in stages:
            records = questions.update if stage == "op_sft" else questions.taught
            rows = examiner.rows(self.blank, records, prompts.get(stage, self.judging))
            needed = min(len(row.request.prompt_ids) for row in rows) + 1
            tuning = getattr(self.settings, stage)
            if tuning.epochs and tuning.max_length < needed:
                raise length_error(stage, tuning.max_length, needed)
        examiner.rows(self.blank, questions.held_out)

    def write(
        self, out: Path, results: dict[str, Any] | None = None, files: Mapping[str, bytes] = {}
    ) -> None:
        """Write the weights as a light checkpoint, with any results and further files."""
        processes.on_first(lambda: self._write(out, results or {}, files))

    def _write(self, out: Path, results: dict[str, Any], files: Mapping[str, bytes]) -> None:
        runner, stored = self.version.open(), self.version.stored
        judging = self.judging if self.version.stages[-1] in TAGGED_STAGES else None
        fok = replace(self.examiner.fok, judging=judging, training=self.training, results=results)
        fok.stale_head = bool(stored.head or (stored.fok and stored.fok.stale_head))
        used = [record["task"] for record in self.examiner.questions.update]
        asked = {*used, *(stored.tasks if stored.fok else ())}
        tasks = {task: judging or fok.answering[task] for task in TASKS if task in asked}
        default = max((t for t in tasks if t != "choice"), key=used.count, default="trivia")
        marks = template_marks(runner.tokenizer, list(tasks.values()))
        source = runner.model.weights_source
        runner.model.selfknow = Block(source, None, tasks, default, marks, fok=fok)
        with new_checkpoint(out) as folder:
            write_light(runner.model, folder)
            runner.tokenizer.save_pretrained(folder)
            last = folder / subfolder(len(source.adapters) - 1, source.adapters[-1])
            for number, state in enumerate(self.states, start=1):
                copy_adapter(state, last / _STATES / f"{number:03}")
            for name, content in files.items():
                (folder / name).write_bytes(content)

    def _note(self, stage: str, counts: dict[str, Any]) -> None:
        options, questions = self.examiner.options, self.examiner.questions
        self.training[stage] = {
            "data": options.data_name or source_name(options.data, options.columns),
            "update_questions": len(questions.update),
            "auxiliary_questions": len(questions.auxiliary),
            "grader": self.examiner.grader_name,
            "settings": asdict(getattr(self.settings, stage)),
            **counts,
        }


@contextmanager
def open_update(options: FokOptions) -> Iterator[Update]:
    """Read and check all that a run needs, and lock its work folder. No weights are loaded."""
    questions, grader = read_questions(options), open_grader(options)
    processes.join()
    version = Version.of(options)
    model = load_weightless(options.model, revision=options.revision)
    tokenizer = load_tokenizer(options.model, revision=options.revision)
    blank = Runner(model, tokenizer)
    sizes = model.num_parameters(), len(questions.update), len(questions.taught)
    settings = choose_settings(options, *sizes)
    _check(questions, settings, blank)
    fok = Fok(_answering(blank, options, sizes[0] >= LARGE), feeling_settings(model, tokenizer))
    states = sorted(version.adapters[-1][1].glob(f"{_STATES}/*")) if version.adapters else []
    training = dict(version.stored.fok.training) if version.stored.fok else {}
    with work_folder(options.work_dir, options.out, keep=True) as work:
        examiner = Examiner(options, questions, fok, grader, work)
        yield Update(examiner, settings, version, blank, states, training)


def _check(questions: Questions, settings: Settings, blank: Runner) -> None:
    if blank.tokenizer.eos_token is None:
        raise SelfKnowError(f"The tokenizer of {blank.tokenizer.name_or_path} has no end token.")
    if settings.op_sft.anchor and not questions.auxiliary:
        raise SelfKnowError("op_sft's anchor needs --auxiliary questions.")


def _answering(blank: Runner, options: FokOptions, large: bool) -> dict[str, TaskSettings]:
    """The prompts of the checkpoint's last update, or the default ones; then the options'."""
    earlier, tokenizer = blank.model.selfknow.fok, blank.tokenizer
    blank.tasks = {t: answering_at_once(default_settings(t, tokenizer), tokenizer) for t in TASKS}
    if not large:  # a small model's samples stray from any form that is only shown to it
        trivia = blank.tasks["trivia"]
        blank.tasks["trivia"] = replace(
            trivia,
            examples=trivia.examples[:1],
            prefill=trivia.prefill + "The answer is",
            max_new_tokens=16,
        )
    blank.tasks |= earlier.answering if earlier else {}
    override_tasks(blank, replace(options, thinking=None))
    return {task: answering_at_once(own, tokenizer) for task, own in blank.tasks.items()}
