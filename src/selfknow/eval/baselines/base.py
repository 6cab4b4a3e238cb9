"""What every baseline is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from selfknow.engines.readings import Reader
from selfknow.engines.runner import Row
from selfknow.heads.calibrator import Calibrator
from selfknow.jobs.batches import Timed

_MARGIN = 0.01  # keeps the logit of a stated 0 or 1 finite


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
