"""One knowledge update: its questions, settings and prompts, and the weights so far."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from selfknow.chat.judgments import INSTRUCTION
from selfknow.chat.prompts import TaskSettings, answering_at_once
from selfknow.chat.replies import VERDICT
from selfknow.engines.auxiliary import check_auxiliary
from selfknow.errors import SelfKnowError
from selfknow.eval.tables import BASE
from selfknow.fok.config import choose_config
from selfknow.fok.evaluation.baselines import ELICAL, PLAIN_SFT, choose_baselines
from selfknow.fok.evaluation.elical import fit_elical, read_published
from selfknow.fok.evaluation.evaluator import TAGGED_STAGES, FokEvaluator
from selfknow.fok.evaluation.measure import measure_baselines, measure_stages, stages_of
from selfknow.fok.evaluation.summary import summarise, summarise_retention
from selfknow.fok.options import FokOptions, FokRunOptions
from selfknow.fok.stages.fgpo import train_fgpo
from selfknow.fok.stages.head import read_head_questions, train_head
from selfknow.fok.stages.kd_ft import train_kd_ft
from selfknow.fok.stages.op_sft import plain_sft, train_op_sft
from selfknow.modeling.config import Fok
from selfknow.train.pipeline import Pipeline, Results

log = logging.getLogger("selfknow")


class FokPipeline(Pipeline):
    method, stages = "fok", ("op_sft", "kd_ft", "fgpo")
    evaluator: FokEvaluator

    def __init__(self, options: FokOptions, work: Path) -> None:
        self.baselines, published = choose_baselines(options), getattr(options, "elical", None)
        self.elical = read_published(published) if published else None
        check_auxiliary(options, "corrector", "rule", "self")
        check_auxiliary(options, "reason_judge")
        self.evaluator = FokEvaluator(options, work)
        questions = self.evaluator.questions
        parameters = self.evaluator.weightless.model.num_parameters()
        self.records = questions.update
        self.config = choose_config(options, parameters, len(self.records), len(questions.taught))
        if self.config.op_sft.anchor and not questions.auxiliary:
            raise SelfKnowError("op_sft's anchor needs --auxiliary questions.")
        self.head_records = []
        if isinstance(options, FokRunOptions) and options.head_data is not None:
            self.head_records = read_head_questions(options, questions)
        elif getattr(options, "max_error", None) is not None:
            log.warning("Without --head-data, `fok run` certifies nothing at --max-error.")
        super().__init__(options, work)

    @property
    def judging(self) -> TaskSettings:
        """The prompt that FGPO trains under."""
        config = self.config.fgpo
        settings = TaskSettings(
            instruction=INSTRUCTION, reply_format=VERDICT, max_new_tokens=config.max_new_tokens
        )
        direct = answering_at_once(settings, self.evaluator.weightless.tokenizer)
        if self.options.thinking and "<|channel|>" not in direct.prefill:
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
        folders, counts = train_op_sft(self.evaluator, self.checkpoint.open(), self.config)
        self.checkpoint, self.states = self.checkpoint.then("op_sft", folders[-1]), folders[:-1]
        self.training, corrector = {}, Path(self.config.corrector).name
        self.record_stage("op_sft", self.config.op_sft, counts | {"corrector": corrector})

    def kd_ft(self) -> None:
        base, states = self.checkpoint, []
        if base.adapters and base.adapters[-1][0] == "op_sft":
            base, states = base.first(-1), [*self.states, base.adapters[-1][1]]
        else:
            log.warning("--model is not fresh from `fok op-sft`, so it is the only state.")
        folder, counts = train_kd_ft(self.evaluator, base, states, self.config.kd_ft)
        self.checkpoint, self.states = self.checkpoint.then("kd_ft", folder), []
        self.record_stage("kd_ft", self.config.kd_ft, counts)

    def fgpo(self) -> None:
        checkpoint, counts = train_fgpo(self.evaluator, self.checkpoint, self.config, self.judging)
        self.checkpoint, self.states = checkpoint, []
        if self.config.warm_up.epochs:
            self.record_stage("warm_up", self.config.warm_up, {"questions": counts["questions"]})
        self.record_stage("fgpo", self.config.fgpo, counts)

    def with_head(self, model: Path) -> Path | None:
        records = self.head_records
        return train_head(self.options, records, model, self.evaluator.work) if records else None

    def check_lengths(self, stages: Sequence[str]) -> None:
        config, evaluator, questions = self.config, self.evaluator, self.evaluator.questions
        if "op_sft" in stages or PLAIN_SFT in self.baselines:
            self.check_length("op_sft", config.op_sft, questions.update, None)
        if "kd_ft" in stages:
            self.check_length("kd_ft", config.kd_ft, questions.taught, evaluator.feeling)
        if "fgpo" in stages:
            self.check_length("warm_up", config.warm_up, questions.taught, self.judging)
            self.check_length("fgpo", config.fgpo, questions.taught, self.judging)
        evaluator.rows(evaluator.weightless, [*questions.held_out, *self.head_records])

    def measure(self) -> tuple[Results, dict[str, Any]]:
        evaluator, stages, elical = self.evaluator, stages_of(self.checkpoint), self.elical
        references = {BASE: (base := stages.pop(BASE))}
        if PLAIN_SFT in self.baselines:
            references[PLAIN_SFT] = plain_sft(evaluator, base, self.config)
        if ELICAL in self.baselines and elical is None:
            elical = fit_elical(evaluator, base, self.config)
        results, retention = measure_stages(evaluator, references, stages, self.judged_under)
        last, tested = [BASE, *stages][-1], [*results.values()][-1]
        tested |= measure_baselines(evaluator, references, self.baselines, elical, last)
        seed = self.options.seed
        return results, {
            "sets": {part: summarise(own, seed) for part, own in results.items()},
            "retention": {data: summarise_retention(own, seed) for data, own in retention.items()},
        }
