"""One course of RLMF: its questions, settings and prompt, and the weights so far."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from selfknow.chat.prompts import TaskSettings
from selfknow.chat.sentences import SYSTEM_PROMPT
from selfknow.data.readers import source_name
from selfknow.data.records import TASKS, Record
from selfknow.engines.auxiliary import check_helper
from selfknow.engines.checkpoints import Version
from selfknow.errors import SelfKnowError
from selfknow.eval.questions import read_held_out, read_set
from selfknow.jobs.journal import work_folder
from selfknow.labels.agreement import MATCH, NLI
from selfknow.labels.entailment import entailment_label
from selfknow.labels.labelling import open_grader
from selfknow.rlmf.evaluation.examiner import RlmfExaminer
from selfknow.rlmf.options import RlmfOptions
from selfknow.rlmf.stages.selection import select
from selfknow.rlmf.stages.settings import RlmfTuning, Settings, choose_settings
from selfknow.rlmf.stages.trainer import Feedback, RlmfTrainer
from selfknow.rlmf.stages.warm_up import warm_up
from selfknow.train.adapting import Adaptation, open_blank
from selfknow.train.grpo import reinforce, report_validity
from selfknow.train.lora import read_notes

log = logging.getLogger("selfknow")
RL_STAGES = ("rlmf", "plain_rl")


@dataclass(kw_only=True)
class Course(Adaptation):
    """`warm_up_records` are the questions for SFT, and `records` the candidates for GRPO."""

    method = "rlmf"
    always_asked = TASKS  # its format suits any question
    examiner: RlmfExaminer
    settings: Settings
    warm_up_records: list[Record]
    held_out: list[Record]

    @property
    def tagged(self) -> TaskSettings:
        budget = self.settings.grpo.max_new_tokens
        return self.examiner.under(self.blank.tokenizer, SYSTEM_PROMPT, budget)

    def prompts(self) -> tuple[TaskSettings, None]:
        return self.tagged, None

    def stages(self) -> dict[str, Version]:
        """The weights before this course, as `base`, and after each of its stages."""
        names = [stage for stage, _ in self.version.adapters]
        start = len(names)
        while start and names[start - 1] in RL_STAGES:
            start -= 1
        start -= names[start - 1 : start] == ["sft"]
        later = {name: self.version.first(n) for n, name in enumerate(names[start:], start + 1)}
        return {"base": self.version.first(start), **later}

    def sft(self) -> None:
        records, tuning = self.warm_up_records, self.settings.sft
        options, most = self.examiner.options, self.settings.grpo.max_sentences
        folder, counts = warm_up(self.examiner, self.version, records, self.tagged, tuning, most)
        if options.sft_data is not None:
            counts["data"] = source_name(options.sft_data, options.columns)
        self.version, self.states, self.training = self.version.then("sft", folder), [], {}
        self.note("sft", tuning, counts | {"questions": len(records)})

    @cached_property
    def selected(self) -> list[Record]:
        """The untuned model chooses, since the warm-up teaches it to stop hedging in words."""
        count, budget = self.examiner.options.keep, self.settings.grpo.max_new_tokens
        if count is None or count >= len(self.records):
            return self.records
        return select(self.examiner, self.stages()["base"], self.records, count, budget)

    def grpo(self) -> None:
        tuning = self.settings.grpo
        self.version, counts = self.reinforced(self.version, tuning)
        self.states = []
        self.note(self.version.stages[-1], tuning, counts)

    def plain_rl(self) -> tuple[Version, dict[str, Any]]:
        """The rival: the last stage again, without the metacognitive term."""
        tuning, stored = self.settings.grpo, self.training["rlmf"]
        now = tuning.essentials | {
            "questions": len(self.selected),
            "agreement": Path(self.examiner.agreement_name).name,
        }
        then = RlmfTuning(**stored["settings"]).essentials | stored
        if changed := [name for name, value in now.items() if then[name] != value]:
            raise SelfKnowError(
                f"Plain RL would differ from the checkpoint's RLMF in {', '.join(changed)}. Give "
                "the recipe and flags that it was trained with."
            )
        plain = replace(tuning, metacognitive=False)
        return self.reinforced(self.version.first(-1), plain)

    def reinforced(self, version: Version, tuning: RlmfTuning) -> tuple[Version, dict[str, Any]]:
        examiner, records = self.examiner, self.selected
        stage, name = ("rlmf", "RLMF") if tuning.metacognitive else ("plain_rl", "Plain RL")
        runner = version.open()
        folder = reinforce(
            name,
            runner,
            examiner.rows(runner, records, self.tagged),
            Feedback(runner, examiner.agreement, examiner.grader, tuning),
            tuning,
            examiner.work,
            context=(examiner.agreement_version, examiner.grader_version),
            save_seconds=examiner.options.save_seconds,
            trainer=RlmfTrainer,
            loss_type="grpo",
        )
        history = read_notes(folder)["history"]
        report_validity(name, history, "sft")
        counts = {"questions": len(records), "agreement": Path(examiner.agreement_name).name}
        return version.then(stage, folder), counts | {"history": history}

    def check_lengths(self, *stages: str) -> None:
        for stage in stages:
            records = self.warm_up_records if stage == "sft" else self.records
            self.check_length(stage, getattr(self.settings, stage), records, self.tagged)
        self.examiner.rows(self.blank, self.held_out, self.tagged)


@contextmanager
def open_course(options: RlmfOptions) -> Iterator[Course]:
    """Read and check all that a run needs, and lock its work folder. No weights are loaded."""
    records = list(read_set(options, "data", options.required("data"), options.limit).values())
    warm = records[: options.sft_limit]
    if options.sft_data is not None:
        warm = list(read_set(options, "sft-data", options.sft_data, options.sft_limit).values())
    held_out = read_held_out(options, **{"data": records, "sft-data": warm})
    if options.selection is not None and options.keep is None:
        raise SelfKnowError("--selection needs --keep, the number of questions to choose.")
    grader = open_grader(options)
    check_helper(options, "agreement", MATCH, NLI)
    check_helper(options, "rater")
    if options.agreement == NLI:
        entailment_label(options.nli_model)
    blank = open_blank(options)
    settings = choose_settings(options, blank.model.num_parameters(), len(warm))
    with work_folder(options.work_dir, options.out, keep=True) as work:
        yield Course(
            examiner=RlmfExaminer(options, dict(blank.tasks), grader, work, settings.references),
            version=Version.of(options),
            blank=blank,
            records=records,
            settings=settings,
            warm_up_records=warm,
            held_out=held_out,
        )
