"""Turn a score into a probability."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

NEAREST = 1e-6  # that a probability comes to 0 or 1, where its logit is taken


@dataclass(frozen=True)
class Calibrator:
    """Platt scaling: sigmoid(scale · score + bias). The default trusts a logit as it is."""

    scale: float = 1.0
    bias: float = 0.0

    def __call__(self, scores: Tensor) -> Tensor:
        """A score that is not finite gives NaN, never a probability."""
        probabilities = torch.sigmoid(self.scale * scores + self.bias)
        return torch.where(scores.isfinite(), probabilities, torch.nan)
