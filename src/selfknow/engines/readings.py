"""Reduce each row's signals to a few named numbers, and keep those in a journal."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from selfknow.chat.replies import final_answer
from selfknow.data.records import SENTENCE_SCORES, UNFAMILIARITY, Record
from selfknow.data.spans import response_sentences
from selfknow.engines.resumable import run_job, text_key
from selfknow.engines.runner import Row, Runner
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.signals import Signals, SignalSpec
from selfknow.jobs.journal import Journal, digest
from selfknow.modeling.wrapper import SelfKnowMixin

P = TypeVar("P")


@dataclass(frozen=True)
class Reader:
    """Gives a number for each sequence, or a row of them. `version` changes whenever they would."""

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
    return [parts[0] for parts in parts_of(runner, batch)]


def parts_of(runner: Runner, batch: Sequence[Row]) -> list[list[float]]:
    """`p_correct_of` each row, followed by that of its sentences if the head scores those."""
    signals = runner.run(batch, runner.model.require_head().spec)
    assert signals is not None
    scores = runner.model.score_parts(signals).tolist()
    for name, reader in familiarity_readers(runner.model).items():
        for row, distance in zip(batch, reader.read(signals).tolist(), strict=True):
            row.record[name] = distance
    return [
        [unless_empty(row.record, p), *(each for each in sentences if not math.isnan(each))]
        for row, (p, *sentences) in zip(batch, scores, strict=True)
    ]


def head_reader(model: SelfKnowMixin) -> Reader:
    """Reads `p_correct`."""
    head = model.require_head()
    version = version_of(head.state_dict().values(), head.settings, *model.selfknow.calibrators)
    return Reader(head.spec, partial(score_answers, model), version)


def sentence_readers(model: SelfKnowMixin) -> dict[str, Reader]:
    """The reader of each sentence's `p_correct`, under the name `SENTENCE_SCORES`."""
    model.require_sentence_head()
    reader = replace(head_reader(model), read=lambda signals: model.score_parts(signals)[:, 1:])
    return {SENTENCE_SCORES: reader}


def familiarity_readers(model: SelfKnowMixin) -> dict[str, Reader]:
    """The reader of `UNFAMILIARITY` under that name, if the model's head can tell."""
    head = model.correctness_head
    if not isinstance(head, CorrectnessHead) or head.familiarity is None:
        return {}
    familiarity = head.familiarity

    def read(signals: Signals) -> Tensor:
        return familiarity(head.prompt_states(signals).to(head.device))

    return {UNFAMILIARITY: Reader(head.spec, read, version_of(familiarity.buffers()))}


def note_readings(runner: Runner, rows: Sequence[Row], readings: Readings) -> None:
    """Give the records what the `familiarity_readers` and `sentence_readers` found."""
    for row in rows:
        found = readings[text_key(runner, row)]
        if UNFAMILIARITY in found:
            row.record[UNFAMILIARITY] = found[UNFAMILIARITY][0]
        if SENTENCE_SCORES in found:
            pairs = zip(response_sentences(row.record), found[SENTENCE_SCORES][0], strict=False)
            scores = [{"start": start, "end": end, "p_correct": p} for (start, end), p in pairs]
            row.record[SENTENCE_SCORES] = scores
        elif "p_correct" in str(row.record.get(SENTENCE_SCORES)):  # ours, and now stale
            del row.record[SENTENCE_SCORES]


def score_rows(
    runner: Runner, rows: Sequence[Row], reader: Reader, work: Path, sentences: bool = False
) -> None:
    """Answer the unanswered rows, and give every record its `p_correct` by `head_reader`."""
    readers = {"head": reader} | familiarity_readers(runner.model)
    readings = Readings(work, readers | (sentence_readers(runner.model) if sentences else {}))
    stored = all(row.answered for row in rows)
    run_job(runner, rows, work, readings, "Scoring" if stored else "Generating")
    for row in rows:
        p_correct = readings[text_key(runner, row)]["head"][0]
        row.record["p_correct"] = unless_empty(row.record, p_correct)
    note_readings(runner, rows, readings)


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

    def __getitem__(self, key: str) -> dict[str, tuple[Any, float]]:
        return self._journal[key]

    def refresh(self) -> None:
        self._journal.refresh()

    @torch.no_grad()
    def add(self, keys: Sequence[str], signals: Signals) -> None:
        entries: dict[str, dict[str, tuple[Any, float]]] = {key: {} for key in keys}
        for name, reader in self._readers.items():
            start = time.perf_counter()
            values = reader.read(signals.select(reader.spec)).tolist()
            seconds = (time.perf_counter() - start) / len(keys)
            for key, value in zip(keys, values, strict=True):
                entries[key][name] = _finite(value), seconds
        self._journal.add(entries)


def _finite(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_finite, value))
    return value if math.isfinite(value) else None
