"""One pipeline of RLMF: its questions, settings and prompt, and the weights so far."""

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
from selfknow.engines.checkpoints import Checkpoint
from selfknow.errors import SelfKnowError
from selfknow.eval.questions import read_held_out, read_set
from selfknow.jobs.journal import work_folder
from selfknow.labels.agreement import MATCH, NLI
from selfknow.labels.entailment import entailment_label
from selfknow.labels.labelling import open_grader
from selfknow.rlmf.config import RlmfConfig, RlmfGrpoConfig, choose_config
from selfknow.rlmf.evaluation.evaluator import RlmfEvaluator
from selfknow.rlmf.options import RlmfOptions
from selfknow.rlmf.stages.selection import select
from selfknow.rlmf.stages.trainer import RlmfReward, RlmfTrainer
from selfknow.rlmf.stages.warm_up import warm_up
from selfknow.train.grpo import reinforce, report_validity
from selfknow.train.lora import read_notes
from selfknow.train.pipeline import Pipeline, open_blank

log = logging.getLogger("selfknow")
RL_STAGES = ("rlmf", "plain_rl")


@dataclass(kw_only=True)
class RlmfPipeline(Pipeline):
    """`warm_up_records` are the questions for SFT, and `records` the candidates for GRPO."""

    method = "rlmf"
    always_asked = TASKS  # its format suits any question
    evaluator: RlmfEvaluator
    settings: RlmfConfig
    warm_up_records: list[Record]
    held_out: list[Record]

    @property
    def tagged(self) -> TaskSettings:
        budget = self.settings.grpo.max_new_tokens
        return self.evaluator.under(self.weightless.tokenizer, SYSTEM_PROMPT, budget)

    def prompts(self) -> tuple[TaskSettings, None]:
        return self.tagged, None

    def stages(self) -> dict[str, Checkpoint]:
        """The weights before this pipeline, as `base`, and after each of its stages."""
        names = [stage for stage, _ in self.checkpoint.adapters]
        start = len(names)
        while start and names[start - 1] in RL_STAGES:
            start -= 1
        start -= names[start - 1 : start] == ["sft"]
        later = {name: self.checkpoint.first(n) for n, name in enumerate(names[start:], start + 1)}
        return {"base": self.checkpoint.first(start), **later}

    def sft(self) -> None:
        records, config = self.warm_up_records, self.settings.sft
        options, most = self.evaluator.options, self.settings.grpo.max_sentences
        folder, counts = warm_up(
            self.evaluator, self.checkpoint, records, self.tagged, config, most
        )
        if options.sft_data is not None:
            counts["data"] = source_name(options.sft_data, options.columns)
        self.checkpoint, self.states, self.training = self.checkpoint.then("sft", folder), [], {}
        self.note("sft", config, counts | {"questions": len(records)})

    @cached_property
    def selected(self) -> list[Record]:
        """The untuned model chooses, since the warm-up teaches it to stop hedging in words."""
        count, budget = self.evaluator.options.keep, self.settings.grpo.max_new_tokens
        if count is None or count >= len(self.records):
            return self.records
        return select(self.evaluator, self.stages()["base"], self.records, count, budget)

    def grpo(self) -> None:
        config = self.settings.grpo
        self.checkpoint, counts = self.reinforced(self.checkpoint, config)
        self.states = []
        self.note(self.checkpoint.stages[-1], config, counts)

    def plain_rl(self) -> tuple[Checkpoint, dict[str, Any]]:
        """The rival: the last stage again, without the metacognitive term."""
        config, stored = self.settings.grpo, self.training["rlmf"]
        now = config.essentials | {
            "questions": len(self.selected),
            "agreement": Path(self.evaluator.agreement_name).name,
        }
        then = RlmfGrpoConfig(**stored["settings"]).essentials | stored
        if changed := [name for name, value in now.items() if then[name] != value]:
            raise SelfKnowError(
                f"Plain RL would differ from the checkpoint's RLMF in {', '.join(changed)}. Give "
                "the recipe and flags that it was trained with."
            )
        plain = replace(config, metacognitive=False)
        return self.reinforced(self.checkpoint.first(-1), plain)

    def reinforced(
        self, checkpoint: Checkpoint, config: RlmfGrpoConfig
    ) -> tuple[Checkpoint, dict[str, Any]]:
        evaluator, records = self.evaluator, self.selected
        stage, name = ("rlmf", "RLMF") if config.metacognitive else ("plain_rl", "Plain RL")
        runner = checkpoint.open()
        folder = reinforce(
            name,
            runner,
            evaluator.rows(runner, records, self.tagged),
            RlmfReward(runner, evaluator.agreement, evaluator.grader, config),
            config,
            evaluator.work,
            context=(evaluator.agreement_version, evaluator.grader_version),
            save_seconds=evaluator.options.save_seconds,
            trainer=RlmfTrainer,
            loss_type="grpo",
        )
        history = read_notes(folder)["history"]
        report_validity(name, history, "sft")
        counts = {"questions": len(records), "agreement": Path(evaluator.agreement_name).name}
        return checkpoint.then(stage, folder), counts | {"history": history}

    def check_lengths(self, *stages: str) -> None:
        for stage in stages:
            records = self.warm_up_records if stage == "sft" else self.records
            self.check_length(stage, getattr(self.settings, stage), records, self.tagged)
        self.evaluator.rows(self.weightless, self.held_out, self.tagged)


@contextmanager
def open_course(options: RlmfOptions) -> Iterator[RlmfPipeline]:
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
    weightless = open_blank(options)
    settings = choose_config(options, weightless.model.num_parameters(), len(warm))
    with work_folder(options.work_dir, options.out, keep=True) as work:
        yield RlmfPipeline(
            evaluator=RlmfEvaluator(
                options, dict(weightless.tasks), grader, work, settings.references
            ),
            checkpoint=Checkpoint.of(options),
            weightless=weightless,
            records=records,
            settings=settings,
            warm_up_records=warm,
            held_out=held_out,
        )
