"""Stage 2, KΔ-FT: one adapter learns to judge what the model can answer, in every state."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from torch import Tensor

from selfknow.engines.checkpoints import Checkpoint
from selfknow.errors import SelfKnowError
from selfknow.fok.config import KdFtConfig
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.modeling.adapters import Delta, checksum, read_deltas
from selfknow.modeling.decoder import Decoder
from selfknow.train.sft import Batch, Example, SupervisedStage, anchor, weighted_cross_entropy

log = logging.getLogger("selfknow")
Labels = list[bool | None]


def train_kd_ft(
    evaluator: FokEvaluator, base: Checkpoint, states: Sequence[Path], config: KdFtConfig
) -> tuple[Path, dict[str, Any]]:
    """The knowledge states are `base`, and `base` with each of the adapters `states`."""
    questions, answers = evaluator.questions.taught, []
    for n, checkpoint in enumerate([base, *(base.then("op_sft", s) for s in states)], start=1):
        name = f"State {n} of {len(states) + 1}"
        answers.append(evaluator.answers(checkpoint.open(), questions, name))
    labels = [[record["correct"] for record in own] for own in answers]
    check_classes(labels)

    runner = base.open()
    rows = evaluator.rows(runner, questions, evaluator.feeling)
    words = {True: runner.encode("Yes"), False: runner.encode("No")}
    examples, rng = [], Random(runner.seed)
    for state, own in enumerate(labels):
        weights = class_weights(own)
        for row, label in zip(rows, own, strict=True):
            if label is not None:
                word = words[label]
                each = [weights[label] / len(word)] * len(word)
                examples.append(Example(row.request.prompt_ids + word, each, 1, state))
        for record in rng.sample(answers[state], round(config.anchor * len(questions))):
            examples.append(replace(anchor(runner, record, 1.0), size=1, state=state))
    frozen = FrozenStates(runner.model, states)
    stage = SupervisedStage(
        "KΔ-FT", runner, examples, config, frozen.loss, list(map(checksum, states))
    )
    [folder] = stage.train(evaluator.work, evaluator.options.save_seconds)
    shares = [own.count(True) / len(own) for own in labels]
    return folder, {"questions": len(questions), "accuracy_by_state": shares}


def class_weights(labels: Labels) -> dict[bool, float]:
    """N / (2·N_c) for each class c that occurs."""
    counts = {label: labels.count(label) for label in (True, False)}
    return {label: sum(counts.values()) / (2 * n) for label, n in counts.items() if n}


def check_classes(labels: Sequence[Labels]) -> None:
    classes = [set(own) - {None} for own in labels]
    cure = (
        "Check the gold answers and the grader, or add --auxiliary questions, of which the model "
        "can answer some."
    )
    if len(seen := set().union(*classes)) < 2:
        outcome = "ungraded" if not seen else "right" if True in seen else "wrong"
        raise SelfKnowError(
            f"The labels have only one class in every knowledge state: all answers are {outcome}. "
            f"There is no judgment to learn from that. {cure}"
        )
    if all(len(own) < 2 for own in classes):
        log.warning(
            "Each knowledge state's labels have only one class, so the judgment may learn to "
            "tell the states apart and not the questions. %s",
            cure,
        )


class FrozenStates:
    """Adds one state's delta to the projections' outputs, beside that of the adapter in training.

    The deltas are no parameters of the model, so no optimiser or DDP wrapper can reach them.
    """

    def __init__(self, model: Any, folders: Sequence[Path]) -> None:
        self.active = 0
        states = list(map(read_deltas, folders))
        for name in states[0] if states else ():
            module = Decoder(model).module.get_submodule(name)
            deltas = [Delta(*(t.to(module.weight) for t in state[name])) for state in states]
            module.register_forward_hook(partial(self._add, deltas))

    def loss(self, model: Any, wrapped: Any, examples: Batch) -> Tensor:
        # It stays active through the backward pass, which may recompute the forward one.
        [self.active] = {example.state for example in examples}
        return weighted_cross_entropy(model, wrapped, examples)

    def _add(self, deltas: list[Delta], _: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if not self.active:
            return output
        down, up = deltas[self.active - 1]
        return output + inputs[0] @ down.T @ up.T
