"""Keep what reinforcement learnt only if the model is the better for it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

from selfknow.data.records import Record
from selfknow.engines.checkpoints import Checkpoint
from selfknow.eval.tables import LABELS, validation_notes
from selfknow.jobs import processes
from selfknow.modeling.adapters import Delta, read_deltas
from selfknow.train.lora import write_rank_one

log = logging.getLogger("selfknow")
LEAST_QUESTIONS, MOST_QUESTIONS = 30, 300


def hold_out(
    records: Sequence[Record], share: float, seed: int
) -> tuple[list[Record], list[Record]]:
    """Those to train on, and those to validate on. Of few, none is held."""
    count = min(max(round(share * len(records)), LEAST_QUESTIONS), MOST_QUESTIONS)
    count *= bool(share) and len(records) >= 3 * LEAST_QUESTIONS
    held = set(Random(seed).sample(range(len(records)), count))
    return [r for i, r in enumerate(records) if i not in held], [records[i] for i in sorted(held)]


def better_of(
    start: Checkpoint,
    stage: str,
    adapter: Path,
    figure: str,
    measure: Callable[[Checkpoint], float],
    questions: int,
) -> tuple[Checkpoint, dict[str, Any]]:
    """`start` with `adapter`, or with an empty one if that does not raise the figure; and a note.

    So the stage keeps its place in the checkpoint and in every table.
    """
    name, trained = LABELS[stage], start.then(stage, adapter)
    if questions < LEAST_QUESTIONS:
        log.info("%s is not validated, so only the evaluation shows whether it helped.", name)
        return trained, {}
    before, after = measure(start), measure(trained)
    kept, found = after > before, {"figure": figure, "before": before, "after": after}
    outcome = {"validation": found | {"questions": questions, "kept": kept}}
    log.log(logging.INFO if kept else logging.WARNING, "%s", *validation_notes({stage: outcome}))
    if not kept:
        trained = start.then(stage, processes.on_first(lambda: _emptied(adapter)))
    return trained, outcome


def is_undone(training: Mapping[str, Any]) -> bool:
    """Whether a stage's record says that `better_of` emptied its adapter."""
    return "validation" in training and not training["validation"]["kept"]


def _emptied(adapter: Path) -> Path:
    name, delta = next(iter(read_deltas(adapter).items()))
    folder = adapter.with_name(f"{adapter.name}.empty")
    write_rank_one(adapter, {name: Delta(0 * delta.down[:1], 0 * delta.up[:, :1])}, folder)
    return folder
