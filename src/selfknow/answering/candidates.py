"""Responses as they are written, each with its score so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from selfknow.answering.job import Job
from selfknow.answering.sentences import SentenceScorer
from selfknow.chat.replies import final_answer
from selfknow.data.records import UNFAMILIARITY
from selfknow.engines.engine import Reading
from selfknow.engines.runner import Row
from selfknow.heads.base import State
from selfknow.heads.signals import Signals
from selfknow.modeling.config import SelfKnowConfig
from selfknow.modeling.wrapper import SelfKnowMixin


@dataclass
class Candidate:
    """One of a job's responses.

    Attributes:
        state: The head's, unless the engine runs the head.
        logit: None before the first reading, and for good once one has `failed`.
        prefix_logit: In its place while the response goes on.
        logits: What `logit` was, by the number of tokens written, if a stop may cut them.
    """

    job: Job
    index: int
    block: SelfKnowConfig
    scorer: SentenceScorer | None
    state: State | None = None
    logit: float | None = None
    prefix_logit: float = 0.0
    failed: bool = False
    logits: dict[int, float | None] = field(default_factory=dict)

    @property
    def row(self) -> Row:
        return self.job.rows[self.index]

    @property
    def p_correct(self) -> float | None:
        return None if self.logit is None else self.block.adapted(self._p_head).item()

    @property
    def p_so_far(self) -> float | None:
        p = self.block.calibrator(torch.tensor(self.prefix_logit))
        return None if self.logit is None else self.block.adapted(p).item()

    @property
    def _p_head(self) -> Tensor:
        return self.block.calibrator(torch.tensor(self.logit))

    def note(self, model: SelfKnowMixin, reading: Reading) -> None:
        if self.logit is None and getattr(model.correctness_head, "familiarity", None):
            self.row.record[UNFAMILIARITY] = reading.unfamiliarity
        self.failed |= not math.isfinite(reading.logit)
        self.logit = None if self.failed else reading.logit
        self.prefix_logit = reading.prefix_logit
        if self.scorer and reading.encoded is not None:
            self.scorer.add(reading.encoded)

    def finish(self, ids: list[int]) -> tuple[float | None, list[float]]:
        """`p_correct` of the answered row, and of each sentence if the head scores those."""
        if self.scorer is None or self.logit is None:
            return self.p_correct, []
        return self.scorer.finish(final_answer(self.row.record), ids, self._p_head)


@torch.no_grad()
def run_head(model: SelfKnowMixin, reports: Sequence[tuple[Candidate, dict[str, Tensor]]]) -> None:
    """Give the head each candidate's new rows, in one batch."""
    head, by_sentence = model.require_head(), model.sentence_head
    states = [candidate.state or head.start(1) for candidate, _ in reports]
    state = {name: torch.cat([each[name] for each in states]) for name in states[0]}
    signals = Signals.stack(head.spec, [rows for _, rows in reports]).to(head.device)
    with torch.autocast(head.device.type, enabled=False):
        encoded = by_sentence.encode(signals, state["rows"]) if by_sentence else None
        state = head.update(state, signals)
        logits = head.read_both(state).tolist()
        starting = any(candidate.state is None for candidate, _ in reports)
        distances = head.unfamiliarity(signals) if starting else None
    for i, (candidate, _) in enumerate(reports):
        distance = 0.0 if distances is None else distances[i].item()
        rows = None if encoded is None else encoded[i, : signals.rows[i]]
        logit, prefix_logit = logits[i]
        candidate.note(model, Reading(logit, prefix_logit, distance, rows))
        candidate.state = {name: values[i : i + 1] for name, values in state.items()}
