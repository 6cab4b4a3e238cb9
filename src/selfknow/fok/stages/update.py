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
from selfknow.engines.checkpoints import Version
from selfknow.errors import SelfKnowError
from selfknow.fok.evaluation.examiner import TAGGED_STAGES, FokExaminer
from selfknow.fok.evaluation.questions import read_questions
from selfknow.fok.options import FokOptions
from selfknow.fok.stages.fgpo import teach_policy
from selfknow.fok.stages.kd_ft import teach_feeling
from selfknow.fok.stages.op_sft import teach_facts
from selfknow.fok.stages.settings import Settings, choose_settings
from selfknow.jobs.journal import work_folder
from selfknow.labels.labelling import open_grader
from selfknow.modeling.config import Fok
from selfknow.modeling.feeling import feeling_settings
from selfknow.train.adapting import Adaptation, open_blank

log = logging.getLogger("selfknow")


@dataclass(kw_only=True)
class Update(Adaptation):
    method = "fok"
    examiner: FokExaminer
    settings: Settings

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

    def prompts(self) -> tuple[TaskSettings | None, Fok]:
        judging = self.judging if self.version.stages[-1] in TAGGED_STAGES else None
        return judging, Fok(self.examiner.feeling, judging)

    def op_sft(self) -> None:
        folders, counts = teach_facts(self.examiner, self.version.open(), self.settings)
        self.version, self.states = self.version.then("op_sft", folders[-1]), folders[:-1]
        self.training, corrector = {}, Path(self.settings.corrector).name
        self.note("op_sft", self.settings.op_sft, counts | {"corrector": corrector})

    def kd_ft(self) -> None:
        base, states = self.version, []
        if base.adapters and base.adapters[-1][0] == "op_sft":
            base, states = base.first(-1), [*self.states, base.adapters[-1][1]]
        else:
            log.warning("--model is not fresh from `fok op-sft`, so it is the only state.")
        folder, counts = teach_feeling(self.examiner, base, states, self.settings.kd_ft)
        self.version, self.states = self.version.then("kd_ft", folder), []
        self.note("kd_ft", self.settings.kd_ft, counts)

    def fgpo(self) -> None:
        version, counts = teach_policy(self.examiner, self.version, self.settings, self.judging)
        self.version, self.states = version, []
        if self.settings.warm_up.epochs:
            self.note("warm_up", self.settings.warm_up, {"questions": counts["questions"]})
        self.note("fgpo", self.settings.fgpo, counts)

    def check_lengths(self, *stages: str) -> None:
        questions, prompts = (
            self.examiner.questions,
            {"op_sft": None, "kd_ft": self.examiner.feeling},
        )
        for stage in stages:
            records = questions.update if stage == "op_sft" else questions.taught
            prompt = prompts.get(stage, self.judging)
            self.check_length(stage, getattr(self.settings, stage), records, prompt)
        self.examiner.rows(self.blank, questions.held_out)


@contextmanager
def open_update(options: FokOptions) -> Iterator[Update]:
    """Read and check all that a run needs, and lock its work folder. No weights are loaded."""
    questions, grader = read_questions(options), open_grader(options)
    check_helper(options, "corrector", "rule", "self")
    check_helper(options, "reason_judge")
    blank = open_blank(options)
    sizes = blank.model.num_parameters(), len(questions.update), len(questions.taught)
    settings = choose_settings(options, *sizes)
    if settings.op_sft.anchor and not questions.auxiliary:
        raise SelfKnowError("op_sft's anchor needs --auxiliary questions.")
    feeling = feeling_settings(blank.model, blank.tokenizer)
    with work_folder(options.work_dir, options.out, keep=True) as work:
        yield Update(
            examiner=FokExaminer(options, dict(blank.tasks), grader, work, questions, feeling),
            version=Version.of(options),
            blank=blank,
            records=questions.update,
            settings=settings,
        )
