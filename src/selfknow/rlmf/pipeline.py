"""One run of RLMF: its questions, settings and prompt, and the weights so far."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from selfknow.chat.prompts import TaskSettings
from selfknow.chat.sentences import SYSTEM_PROMPT
from selfknow.data.readers import source_name
from selfknow.data.records import TASKS, Record, question_key
from selfknow.engines.checkpoints import Checkpoint
from selfknow.errors import SelfKnowError
from selfknow.eval.baselines.catalogue import pick_names
from selfknow.eval.estimates import Result
from selfknow.eval.questions import read_held_out, read_set
from selfknow.eval.tables import BASE, LABELS
from selfknow.jobs.output import Output
from selfknow.rlmf.config import RlmfGrpoConfig, choose_config
from selfknow.rlmf.evaluation.evaluator import METAFAITH, RlmfEvaluator
from selfknow.rlmf.evaluation.summary import overall_faithfulness, summarise, with_best_constant
from selfknow.rlmf.options import RlmfOptions
from selfknow.rlmf.stages.selection import select
from selfknow.rlmf.stages.trainer import RlmfReward, RlmfTrainer
from selfknow.rlmf.stages.warm_up import warm_up
from selfknow.train.grpo import reinforce, review_history
from selfknow.train.pipeline import Pipeline, Results, data_paths
from selfknow.train.validation import better_of, hold_out, is_undone

RL_STAGES = ("rlmf", "plain_rl")
BASELINES = ("metafaith", "plain_rl")
_MOST_TRAINING_ROWS = 300  # measured where nothing is held out


class RlmfPipeline(Pipeline):
    """`warm_up_records` are the questions for SFT, and `records` the candidates for GRPO.

    Neither has those of `validation`, which check GRPO.
    """

    method, stages = "rlmf", ("sft", "grpo")
    always_asked = TASKS  # its format suits any question
    evaluator: RlmfEvaluator

    def __init__(self, options: RlmfOptions, work: Path) -> None:
        self.baselines = pick_names(getattr(options, "baselines", None), BASELINES)
        records = list(read_set(options, "data", options.required("data"), options.limit).values())
        warm = records[: options.sft_limit]
        if options.sft_data is not None:
            warm = list(read_set(options, "sft-data", options.sft_data, options.sft_limit).values())
        self.held_out = read_held_out(options, **{"data": records, "sft-data": warm})
        if options.selection is not None and options.keep is None:
            raise SelfKnowError("--selection needs --keep, the number of questions to choose.")
        self.evaluator = evaluator = RlmfEvaluator(options, work)
        self.config = choose_config(options, evaluator.weightless.model.num_parameters(), len(warm))
        share = self.config.grpo.validation_share
        self.records, self.validation = hold_out(records, share, options.seed)
        unseen = set(map(question_key, self.validation))
        self.warm_up_records = [r for r in warm if question_key(r) not in unseen] or warm
        self.tagged = evaluator.with_system_prompt(SYSTEM_PROMPT, self.config.grpo.max_new_tokens)
        super().__init__(options, work)

    @classmethod
    def select(cls, options: RlmfOptions) -> list[Record]:
        output = Output(options.out, "rlmf select", data_paths(options))
        options.required("keep")
        whole = replace(options, grpo={**(options.grpo or {}), "validation_share": 0})
        with cls.open(whole) as run:
            records = run.selected
        output.write(records, {})
        return records

    def prompts(self) -> tuple[TaskSettings, None]:
        return self.tagged, None

    def checkpoints(self) -> dict[str, Checkpoint]:
        """The weights before this run, as `base`, and after each of its stages."""
        names = [stage for stage, _ in self.checkpoint.adapters]
        start = len(names)
        while start and names[start - 1] in RL_STAGES:
            start -= 1
        for stage in ("confidence_probe", "sft"):
            start -= names[start - 1 : start] == [stage]
        later = {name: self.checkpoint.first(n) for n, name in enumerate(names[start:], start + 1)}
        return {BASE: self.checkpoint.first(start), **later}

    def sft(self) -> None:
        records, config = self.warm_up_records, self.config.sft
        options, most = self.options, self.config.grpo.max_sentences
        self.checkpoint, counts = warm_up(
            self.evaluator, self.checkpoint, records, self.tagged, config, most
        )
        if options.sft_data is not None:
            counts["data"] = source_name(options.sft_data, options.columns)
        self.states, self.training = [], {}
        self.record_stage("sft", config, counts | {"questions": len(records)})

    @cached_property
    def selected(self) -> list[Record]:
        """The untuned model chooses, since the warm-up teaches it to stop hedging in words."""
        count, budget = self.options.keep, self.config.grpo.max_new_tokens
        if count is None or count >= len(self.records):
            return self.records
        return select(self.evaluator, self.checkpoints()[BASE], self.records, count, budget)

    def grpo(self) -> None:
        config = self.config.grpo
        self.checkpoint, counts = self.reinforced(self.checkpoint, config)
        self.states = []
        self.record_stage(self.checkpoint.stages[-1], config, counts)

    @property
    def _counts(self) -> dict[str, Any]:
        return {"questions": len(self.selected), "agreement": self.evaluator.agreement_name}

    def plain_rl(self) -> tuple[Checkpoint, dict[str, Any]]:
        """The baseline: the last stage again, without the metacognitive term."""
        config, stored = self.config.grpo, self.training["rlmf"]
        now = config.essentials | self._counts
        then = RlmfGrpoConfig(**stored["settings"] | {"use_vllm": False}).essentials | stored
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
        evaluator, records, held = self.evaluator, self.selected, self.validation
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
        del runner
        history = review_history(name, folder, "sft")

        def measure(model: Checkpoint) -> float:
            return overall_faithfulness(
                evaluator.assess(model.open(), held, self.tagged, "Validating")
            )

        figure = "cMFG* times the valid share"
        checkpoint, outcome = better_of(checkpoint, stage, folder, figure, measure, len(held))
        return checkpoint, self._counts | {"history": history} | outcome

    def check_lengths(self, stages: Sequence[str]) -> None:
        for stage in stages:
            records = self.warm_up_records if stage == "sft" else self.records
            self.check_length(stage, getattr(self.config, stage), records, self.tagged)
        self.evaluator.rows(self.evaluator.weightless, self.held_out, self.tagged)

    def measure(self) -> tuple[Results, dict[str, Any]]:
        """The last stage is compared with each of the other models."""
        evaluator, models, stored = self.evaluator, self.checkpoints(), self.checkpoint.stored
        last, tagged, trained = list(models)[-1], self.tagged, {}
        if last != BASE and self.checkpoint.stages == stored.backbone.stages:
            tagged = next(iter(stored.tasks.values()))  # as it was trained
        prompts = {
            BASE: None,
            "metafaith": evaluator.with_system_prompt(METAFAITH, tagged.max_new_tokens),
        }
        if "metafaith" in self.baselines:
            models["metafaith"] = models[BASE]
        if "plain_rl" in self.baselines and "plain_rl" not in models:
            if last != "rlmf" or "rlmf" not in self.training:
                raise SelfKnowError("The plain_rl baseline needs a --model that went through GRPO.")
            models["plain_rl"], trained["plain_rl"] = self.plain_rl()

        for stage, counts in (self.training | trained).items():
            if stage in models and is_undone(counts):  # the same weights, whose answers are kept
                models[stage] = models[stage].first(-1)

        part = "held_out" if self.held_out else "training"
        questions = self.held_out or self.records[:_MOST_TRAINING_ROWS]
        assessed = {
            name: evaluator.assess(models[name].open(), questions, prompts.get(name, tagged), label)
            for name, label in LABELS.items()
            if name in models
        }
        constant = None
        if best := with_best_constant(assessed[last]):
            assessed["constant"], constant = best
        results = {
            name: Result(LABELS[name], records, [n for n in assessed if name == last != n])
            for name, records in assessed.items()
        }
        run = {"references": evaluator.references, "agreement": evaluator.agreement_name}
        return {part: results}, {
            "sets": {part: summarise(results, self.options.seed)},
            "best_constant": constant,
            "run": run | {"rivals": trained},
        }
