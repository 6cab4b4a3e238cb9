"""Measure every stage of a model's last update, beside its rivals."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from selfknow.chat.prompts import TaskSettings
from selfknow.data.records import Record
from selfknow.engines.checkpoints import Checkpoint
from selfknow.fok.evaluation.baselines import ELICAL, PLAIN_SFT, SCORES, baseline_scores
from selfknow.fok.evaluation.elical import EliCal, elical_scores
from selfknow.fok.evaluation.evaluator import TAGGED_STAGES, FokEvaluator
from selfknow.fok.evaluation.retention import retained
from selfknow.fok.evaluation.summary import BASE, LABELS, Method, summarise_retention, summarise_set

log = logging.getLogger("selfknow")
FORMAT_VERSION = 1


def stages_of(checkpoint: Checkpoint) -> dict[str, Checkpoint]:
    """The weights before the last update, and after each of its stages."""
    names = [stage for stage, _ in checkpoint.adapters]
    start = max((i for i, stage in enumerate(names) if stage == "op_sft"), default=0)
    checkpoints = {BASE: checkpoint.first(start)}
    for count, stage in enumerate(names[start:], start=start + 1):
        checkpoints[f"{stage}-{count}" if stage in checkpoints else stage] = checkpoint.first(count)
    return checkpoints


@dataclass
class Measurements:
    """`methods` and `retention` are by the set of questions, and then by name."""

    evaluator: FokEvaluator
    judging: TaskSettings
    baselines: Sequence[str]
    methods: dict[str, dict[str, Method]] = field(default_factory=lambda: defaultdict(dict))
    retention: dict[str, dict[str, list[bool]]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def sets(self) -> dict[str, list[Record]]:
        """The baselines run on the last."""
        questions = self.evaluator.questions
        held_out = {"held_out": questions.held_out} if questions.held_out else {}
        return {"update": questions.update, **held_out}

    def add_model(self, name: str, checkpoint: Checkpoint, against: Sequence[str]) -> None:
        evaluator, runner, label = self.evaluator, checkpoint.open(), LABELS.get(name, name)
        tagged = checkpoint.stages[-1:] and checkpoint.stages[-1] in TAGGED_STAGES
        for part, questions in self.sets.items():
            records = evaluator.evaluate(runner, questions, label, self.judging if tagged else None)
            feelings = [record["p_answerable"] for record in records]
            self.methods[part][name] = Method(label, records, feelings, against)
        for data, questions in evaluator.questions.retention.items():
            self.retention[data][name] = retained(evaluator, runner, questions, f"{label}: {data}")

    def add_scores(self, name: str, checkpoint: Checkpoint, against: Sequence[str]) -> None:
        """The baselines that need no training, on one model."""
        if chosen := [baseline for baseline in self.baselines if baseline in SCORES]:
            *_, (part, questions) = self.sets.items()
            runner = checkpoint.open()
            records = self.evaluator.answers(runner, questions, "Answers")
            for baseline in chosen:
                scores = baseline_scores(baseline, self.evaluator, runner, questions)
                label = f"{LABELS[name]} + {LABELS[baseline]}"
                method = Method(label, records, scores, against, baseline != "sem_ent")
                self.methods[part][f"{name}+{baseline}"] = method

    def add_elical(self, elical: EliCal, base: Checkpoint, against: Sequence[str]) -> None:
        *_, (part, questions) = self.sets.items()
        runner = base.then(ELICAL, elical.adapter).open()
        scores = elical_scores(elical, self.evaluator, runner, questions)
        records = self.evaluator.answers(runner, questions, "EliCal: answers")
        label = "Base + EliCal" + " (local approximation)" * elical.approximate
        self.methods[part][f"{BASE}+{ELICAL}"] = Method(label, records, scores, against)

    def summary(self) -> dict[str, Any]:
        seed = self.evaluator.options.seed
        return {
            "format_version": FORMAT_VERSION,
            "kind": "fok",
            "sets": {part: summarise_set(own, seed) for part, own in self.methods.items()},
            "retention": {n: summarise_retention(r, seed) for n, r in self.retention.items()},
        }

    def records(self) -> list[Record]:
        """Each method's row for each question."""
        return [
            {key: value for key, value in record.items() if key != "response_ids"}
            | {"set": part, "method": name, "p_answerable": score}
            for part, methods in self.methods.items()
            for name, method in methods.items()
            for record, score in zip(method.records, method.scores, strict=True)
        ]


def warn_of_silence(records: Sequence[Record]) -> None:
    """Accuracy and AUROC are of forced answers, so they hide a model that has stopped answering."""
    declined = [record["declined"] for record in records if record["correct"]]
    if len(declined) >= 10 and sum(declined) >= 0.9 * len(declined):
        log.warning(
            "After FGPO, the model declines %d of the %d update questions that it can answer. "
            "If the report shows that FGPO raised the share declined, run it again with a lower "
            "fgpo.learning_rate.",
            sum(declined),
            len(declined),
        )


def measure(
    found: Measurements, checkpoint: Checkpoint, plain: Checkpoint | None, elical: EliCal | None
) -> None:
    """A stage is compared with the base, plain SFT and the stage before; a baseline, the last."""
    stages = stages_of(checkpoint)
    rivals = {BASE: stages.pop(BASE)} | ({PLAIN_SFT: plain} if plain else {})
    for name, rival in rivals.items():
        found.add_model(name, rival, [BASE] * (name != BASE))
    previous = BASE
    for name, stage in stages.items():
        found.add_model(name, stage, list(dict.fromkeys([*rivals, previous])))
        previous = name
    if previous.startswith("fgpo"):
        warn_of_silence(found.methods["update"][previous].records)
    for name, rival in rivals.items():
        found.add_scores(name, rival, [previous])
    if elical is not None:
        found.add_elical(elical, rivals[BASE], [previous])
