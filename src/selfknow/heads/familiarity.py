"""How far a prompt is from those that a head was trained on, by the state at its last token."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Familiarity(nn.Module):
    """Gives 1 at the edge of the familiar, and more beyond. It is the largest of its measures.

    One is the Mahalanobis distance from the training prompts, whose covariance is kept as `rank`
    principal axes and one variance for the rest. The others are linear `detectors`, one for each
    kind of input that training was told the head cannot judge.
    """

    mean: Tensor
    scale: Tensor
    axes: Tensor
    precision: Tensor
    detector: Tensor

    def __init__(self, width: int, rank: int, detectors: int = 1) -> None:
        super().__init__()
        shapes = {
            "mean": (width,),
            "scale": (width,),
            "axes": (width, rank),
            "precision": (rank + 1,),  # inverse deviations: along each axis, then off them all
            "detector": (detectors * (width + 1),),  # each one's weights, then its bias
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32))

    def forward(self, states: Tensor) -> Tensor:
        logits = F.linear(self.standard(states), self.detectors[:, :-1], self.detectors[:, -1])
        return torch.maximum(self.distance(states), F.softplus(logits.amax(dim=-1)) / math.log(2))

    @property
    def detectors(self) -> Tensor:
        return self.detector.view(-1, len(self.mean) + 1)

    def distance(self, states: Tensor) -> Tensor:
        return (self.squares(states) * self.precision.square()).sum(dim=-1).sqrt()

    def squares(self, states: Tensor) -> Tensor:
        """[batch, rank + 1]: the squared length along each axis, and that of the remainder."""
        x = self.standard(states)
        along = x @ self.axes
        rest = (x - along @ self.axes.T).square().sum(dim=-1, keepdim=True)
        return torch.cat([along.square(), rest], dim=-1)

    def standard(self, states: Tensor) -> Tensor:
        return (states - self.mean) * self.scale
