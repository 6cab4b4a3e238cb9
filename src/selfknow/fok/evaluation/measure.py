"""Measure every stage of a model's last update, beside its baselines."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from selfknow.chat.prompts import TaskSettings
from selfknow.data.records import Record
from selfknow.engines.checkpoints import Checkpoint
from selfknow.eval.estimates import Result
from selfknow.eval.tables import BASE, LABELS
from selfknow.fok.evaluation.baselines import ELICAL, SCORERS
from selfknow.fok.evaluation.elical import EliCal
from selfknow.fok.evaluation.evaluator import TAGGED_STAGES, FokEvaluator
from selfknow.train.pipeline import Results

log = logging.getLogger("selfknow")


def stages_of(checkpoint: Checkpoint) -> dict[str, Checkpoint]:
    """The weights before the last update, and after each of its stages."""
    names = [stage for stage, _ in checkpoint.adapters]
    start = max((i for i, stage in enumerate(names) if stage == "op_sft"), default=0)
    checkpoints = {BASE: checkpoint.first(start)}
    for count, stage in enumerate(names[start:], start=start + 1):
        checkpoints[f"{stage}-{count}" if stage in checkpoints else stage] = checkpoint.first(count)
    return checkpoints


def measure_stages(
    evaluator: FokEvaluator,
    references: Mapping[str, Checkpoint],
    stages: Mapping[str, Checkpoint],
    judging: TaskSettings,
) -> tuple[Results, dict[str, dict[str, list[bool]]]]:
    """Each model's results, and which questions of each retention set it gets right.

    A stage is compared with the `references`, which are the base and plain SFT, and with the stage
    before it.
    """
    questions = evaluator.questions
    sets = {"update": questions.update, "held_out": questions.held_out}
    results: Results = defaultdict(dict)
    retention: dict[str, dict[str, list[bool]]] = defaultdict(dict)
    against = {name: [BASE] * (name != BASE) for name in references}
    for before, name in pairwise([BASE, *stages]):
        against[name] = list(dict.fromkeys([*references, before]))
    for name, checkpoint in {**references, **stages}.items():
        runner, label = checkpoint.open(), LABELS.get(name, name)
        tagged = checkpoint.stages and checkpoint.stages[-1] in TAGGED_STAGES
        for part in filter(sets.get, sets):
            records = evaluator.evaluate(runner, sets[part], label, judging if tagged else None)
            results[part][name] = Result(label, records, against[name])
        for data, records in questions.retention.items():
            retention[data][name] = evaluator.retained(runner, records, f"{label}: {data}")
        del runner  # before the next one loads
    if name.startswith("fgpo"):
        warn_of_silence(results["update"][name].records)
    return results, retention


def measure_baselines(
    evaluator: FokEvaluator,
    references: Mapping[str, Checkpoint],
    baselines: Sequence[str],
    elical: EliCal | None,
    last: str,
) -> dict[str, Result]:
    """On the held-out questions, if there are any. Each is compared with the `last` stage."""
    questions, results = evaluator.questions.held_out or evaluator.questions.update, {}

    def add(model: str, checkpoint: Checkpoint, scorers: Mapping[str, tuple[str, Any]]) -> None:
        runner = checkpoint.open()
        answers = evaluator.answers(runner, questions, "Answers")
        for name, (label, score) in scorers.items():
            scores = zip(answers, score(evaluator, runner, questions), strict=True)
            records = [record | {"p_answerable": value} for record, value in scores]
            results[f"{model}+{name}"] = Result(f"{LABELS[model]} + {label}", records, [last])

    if chosen := {name: SCORERS[name] for name in baselines if name in SCORERS}:
        for model, checkpoint in references.items():
            add(model, checkpoint, chosen)
    if elical is not None:
        scorer = "EliCal" + " (local approximation)" * elical.approximate, elical.scores
        add(BASE, references[BASE].then(ELICAL, elical.adapter), {ELICAL: scorer})
    return results


def warn_of_silence(records: Sequence[Record]) -> None:
    """Accuracy and AUROC are of forced answers, so they hide a model that has stopped answering."""
    declined = [record["declined"] for record in records if record["correct"]]
    if len(declined) >= 10 and sum(declined) >= 0.9 * len(declined):
        log.warning(
            "After FGPO, the model declines %d of the %d update questions that it can answer. "
            "The report shows the stage at which that began.",
            sum(declined),
            len(declined),
        )
