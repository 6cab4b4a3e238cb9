"""Reduce each row's signals to a few named numbers, and keep those in a journal."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from selfknow.chat.replies import final_answer
from selfknow.data.records import UNFAMILIARITY, Record
from selfknow.engines.resumable import run_job, text_key
from selfknow.engines.runner import Row, Runner
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.signals import Signals, SignalSpec
from selfknow.jobs.journal import Journal, digest
from selfknow.modeling.wrapper import SelfKnowMixin

P = TypeVar("P")


@dataclass(frozen=True)
class Reader:
    """Gives one number a sequence. `version` changes whenever those numbers would."""

    spec: SignalSpec
    read: Callable[[Signals], Tensor]
    version: str = ""


def version_of(weights: Iterable[Tensor], *settings: object) -> str:
    """A `Reader.version` for something fitted."""
    summed = hashlib.sha256()
    for tensor in weights:
        summed.update(tensor.cpu().numpy().tobytes())
    return digest(summed.hexdigest(), *settings)


def score_answers(model: SelfKnowMixin, signals: Signals) -> Tensor:
    """`p_correct` of finished responses. An empty one is wrong, however sure the model was."""
    p = model.score_signals(signals)
    return p * (signals.rows > 1).to(p.device)


def unless_empty(record: Record, p_correct: P) -> P | float:
    """A response of nothing but blanks or thinking is as wrong as an empty one."""
    return p_correct if final_answer(record) else 0.0


def p_correct_of(runner: Runner, batch: Sequence[Row]) -> list[float]:
    """Of one batch, whose rows are first answered if they need to be. NaN marks an overflow."""
    signals = runner.run(batch, runner.model.require_head().spec)
    assert signals is not None
    scores = runner.model.score_signals(signals).tolist()
    for name, reader in familiarity_readers(runner.model).items():
        for row, distance in zip(batch, reader.read(signals).tolist(), strict=True):
            row.record[name] = distance
    return [unless_empty(row.record, p) for row, p in zip(batch, scores, strict=True)]


def head_reader(model: SelfKnowMixin) -> Reader:
    """Reads `p_correct`."""
    head = model.require_head()
    version = version_of(head.state_dict().values(), head.settings, model.selfknow.calibrator)
    return Reader(head.spec, partial(score_answers, model), version)


def familiarity_readers(model: SelfKnowMixin) -> dict[str, Reader]:
    """The reader of `UNFAMILIARITY` under that name, if the model's head can tell."""
    head = model.correctness_head
    if not isinstance(head, CorrectnessHead) or head.familiarity is None:
        return {}
    familiarity = head.familiarity

    def read(signals: Signals) -> Tensor:
        return familiarity(head.prompt_states(signals).to(head.device))

    return {UNFAMILIARITY: Reader(head.spec, read, version_of(familiarity.buffers()))}


def note_unfamiliarity(runner: Runner, rows: Sequence[Row], readings: Readings) -> None:
    """From `readings` that had the `familiarity_readers`."""
    for row in rows:
        if reading := readings[text_key(runner, row)].get(UNFAMILIARITY):
            row.record[UNFAMILIARITY] = reading[0]


def score_rows(runner: Runner, rows: Sequence[Row], reader: Reader, work: Path) -> None:
    """Answer the unanswered rows, and give every record its `p_correct` by `head_reader`."""
    readings = Readings(work, {"head": reader} | familiarity_readers(runner.model))
    stored = all(row.answered for row in rows)
    run_job(runner, rows, work, readings, "Scoring" if stored else "Generating")
    for row in rows:
        p_correct = readings[text_key(runner, row)]["head"][0]
        row.record["p_correct"] = unless_empty(row.record, p_correct)
    note_unfamiliarity(runner, rows, readings)


class Readings:
    """A job's sink. `self[key]` maps each reader's name to its number and the seconds it took.

    A number that is not finite is kept as None.
    """

    def __init__(self, work: Path, readers: Mapping[str, Reader]) -> None:
        self._readers = readers
        self.spec = reduce(or_, (reader.spec for reader in readers.values()))
        versions = {name: reader.version for name, reader in readers.items()}
        self._journal = Journal(work, f"readings-{digest(versions)[:12]}")

    def __contains__(self, key: str, /) -> bool:
        return key in self._journal

    def __getitem__(self, key: str) -> dict[str, tuple[float | None, float]]:
        return self._journal[key]

    def refresh(self) -> None:
        self._journal.refresh()

    @torch.no_grad()
    def add(self, keys: Sequence[str], signals: Signals) -> None:
        entries: dict[str, dict[str, tuple[float | None, float]]] = {key: {} for key in keys}
        for name, reader in self._readers.items():
            start = time.perf_counter()
            values = reader.read(signals.select(reader.spec)).tolist()
            seconds = (time.perf_counter() - start) / len(keys)
            for key, value in zip(keys, values, strict=True):
                entries[key][name] = value if math.isfinite(value) else None, seconds
        self._journal.add(entries)
