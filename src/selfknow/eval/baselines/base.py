"""What every baseline is, and the resumable loop of those that need more than the shared pass."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from tqdm.auto import tqdm

from selfknow.heads.calibrator import Calibrator
from selfknow.inference import processes
from selfknow.inference.journal import Journal
from selfknow.inference.readings import Reader
from selfknow.inference.runner import Row

log = logging.getLogger("selfknow")
T = TypeVar("T")
_MARGIN = 0.01  # keeps the logit of a stated 0 or 1 finite


class Timed(NamedTuple):
    """One row's result, None if there is none, and the seconds that it took."""

    value: Any
    seconds: float


Scorer = Callable[[Sequence[Row], Path], list[Timed]]
"""Scores answered rows, keeping its progress in the work folder."""


@dataclass(frozen=True)
class Baseline:
    """A score for each answered row, higher where the answer is more likely to be right.

    Attributes:
        source: Reads the score from the backbone's one shared pass, or works for it.
        is_probability: Whether the score claims to be the probability of being right.
        calibrator: Maps `calibration_input` of a score to a probability.
    """

    name: str
    label: str
    source: Reader | Scorer
    is_probability: bool = False
    calibrator: Calibrator | None = None

    def calibration_input(self, scores: Sequence[float | None]) -> Tensor:
        """The scores, or their logits if they are probabilities. None becomes NaN."""
        x = torch.tensor([torch.nan if s is None else s for s in scores], dtype=torch.float64)
        return torch.logit(_MARGIN + (1 - 2 * _MARGIN) * x) if self.is_probability else x

    def probabilities(self, scores: Sequence[float | None]) -> Sequence[float | None] | None:
        if self.calibrator is None:
            return scores if self.is_probability else None
        calibrated = self.calibrator(self.calibration_input(scores)).tolist()
        return [None if s is None else p for s, p in zip(scores, calibrated, strict=True)]


def run_batches(
    journal: Journal,
    items: Mapping[str, T],
    start: Callable[[], Callable[[list[T]], Sequence[Any]]],
    *,
    length: Callable[[T], int],
    batch_size: int,
    description: str,
) -> dict[str, Timed]:
    """Compute a JSON value for each item that the journal lacks. Processes share the batches.

    Args:
        items: By a digest of all that decides the value.
        start: Gives the function that computes a batch. It is called only if there is work, and
            is not timed, so it is the place to load a model. That function gives an exception in
            place of a value that failed, which is then None, and is tried again by the next run.
    """
    keys = sorted(items, key=lambda key: length(items[key]))
    batches = [keys[i : i + batch_size] for i in range(0, len(keys), batch_size)]
    mine = batches[processes.rank() :: processes.world_size()]
    todo = [left for batch in mine if (left := [key for key in batch if key not in journal])]
    failures: list[Exception] = []
    if todo:
        compute, total, quiet = start(), sum(map(len, todo)), processes.rank() > 0
        with tqdm(desc=description, total=total, unit="row", disable=quiet) as bar:
            for batch in todo:
                began = time.perf_counter()
                values = dict(zip(batch, compute([items[key] for key in batch]), strict=True))
                seconds = (time.perf_counter() - began) / len(batch)
                failures += [v for v in values.values() if isinstance(v, Exception)]
                journal.add(
                    {k: (v, seconds) for k, v in values.items() if not isinstance(v, Exception)}
                )
                bar.update(len(batch))
    if failures:
        log.warning("%s: %d rows failed. The first: %s", description, len(failures), failures[0])
    if processes.world_size() > 1:
        processes.barrier()
        journal.refresh()
    return {key: Timed(*journal.get(key, (None, 0.0))) for key in items}
