"""One knowledge update: its questions, settings and prompts, and the weights so far."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from selfknow.chat.judgments import INSTRUCTION
from selfknow.chat.prompts import TaskSettings, answering_at_once
from selfknow.engines.auxiliary import check_helper
from selfknow.engines.checkpoints import Checkpoint
from selfknow.errors import SelfKnowError
from selfknow.fok.config import FokConfig, choose_config
from selfknow.fok.evaluation.evaluator import TAGGED_STAGES, FokEvaluator
from selfknow.fok.options import FokOptions
from selfknow.fok.questions import read_questions
from selfknow.fok.stages.fgpo import teach_policy
from selfknow.fok.stages.kd_ft import teach_feeling
from selfknow.fok.stages.op_sft import teach_facts
from selfknow.jobs.journal import work_folder
from selfknow.labels.labelling import open_grader
from selfknow.modeling.config import Fok
from selfknow.modeling.feeling import feeling_settings
from selfknow.train.pipeline import Pipeline, open_blank

log = logging.getLogger("selfknow")


@dataclass(kw_only=True)
class FokPipeline(Pipeline):
    method = "fok"
    evaluator: FokEvaluator
    settings: FokConfig

    @property
    def judging(self) -> TaskSettings:
        """The prompt that FGPO trains under."""
        config = self.settings.fgpo
        settings = TaskSettings(instruction=INSTRUCTION, max_new_tokens=config.max_new_tokens)
        direct = answering_at_once(settings, self.weightless.tokenizer)
        if self.evaluator.options.thinking and "<|channel|>" not in direct.prefill:
            return replace(settings, template_kwargs={"enable_thinking": True})
        return direct

    @property
    def judged_under(self) -> TaskSettings:
        """That prompt, as it was when these weights were trained."""
        stored = self.checkpoint.stored
        if stored.fok and stored.fok.judging and self.checkpoint.stages == stored.backbone.stages:
            return stored.fok.judging
        return self.judging

    def prompts(self) -> tuple[TaskSettings | None, Fok]:
        judging = self.judging if self.checkpoint.stages[-1] in TAGGED_STAGES else None
        return judging, Fok(self.evaluator.feeling, judging)

    def op_sft(self) -> None:
        folders, counts = teach_facts(self.evaluator, self.checkpoint.open(), self.settings)
        self.checkpoint, self.states = self.checkpoint.then("op_sft", folders[-1]), folders[:-1]
        self.training, corrector = {}, Path(self.settings.corrector).name
        self.note("op_sft", self.settings.op_sft, counts | {"corrector": corrector})

    def kd_ft(self) -> None:
        base, states = self.checkpoint, []
        if base.adapters and base.adapters[-1][0] == "op_sft":
            base, states = base.first(-1), [*self.states, base.adapters[-1][1]]
        else:
            log.warning("--model is not fresh from `fok op-sft`, so it is the only state.")
        folder, counts = teach_feeling(self.evaluator, base, states, self.settings.kd_ft)
        self.checkpoint, self.states = self.checkpoint.then("kd_ft", folder), []
        self.note("kd_ft", self.settings.kd_ft, counts)

    def fgpo(self) -> None:
        checkpoint, counts = teach_policy(
            self.evaluator, self.checkpoint, self.settings, self.judging
        )
        self.checkpoint, self.states = checkpoint, []
        if self.settings.warm_up.epochs:
            self.note("warm_up", self.settings.warm_up, {"questions": counts["questions"]})
        self.note("fgpo", self.settings.fgpo, counts)

    def check_lengths(self, *stages: str) -> None:
        questions, prompts = (
            self.evaluator.questions,
            {"op_sft": None, "kd_ft": self.evaluator.feeling},
        )
        for stage in stages:
            records = questions.update if stage == "op_sft" else questions.taught
            prompt = prompts.get(stage, self.judging)
            self.check_length(stage, getattr(self.settings, stage), records, prompt)
        self.evaluator.rows(self.weightless, questions.held_out)


@contextmanager
def open_update(options: FokOptions) -> Iterator[FokPipeline]:
    """Read and check all that a run needs, and lock its work folder. No weights are loaded."""
    questions, grader = read_questions(options), open_grader(options)
    check_helper(options, "corrector", "rule", "self")
    check_helper(options, "reason_judge")
    weightless = open_blank(options)
    sizes = weightless.model.num_parameters(), len(questions.update), len(questions.taught)
    settings = choose_config(options, *sizes)
    if settings.op_sft.anchor and not questions.auxiliary:
        raise SelfKnowError("op_sft's anchor needs --auxiliary questions.")
    feeling = feeling_settings(weightless.model, weightless.tokenizer)
    with work_folder(options.work_dir, options.out, keep=True) as work:
        yield FokPipeline(
            evaluator=FokEvaluator(
                options, dict(weightless.tasks), grader, work, questions, feeling
            ),
            checkpoint=Checkpoint.of(options),
            weightless=weightless,
            records=questions.update,
            settings=settings,
        )
