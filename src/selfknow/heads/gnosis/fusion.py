"""The last stage of the Gnosis head, from the branches' descriptors to one logit."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from selfknow.heads.gnosis.blocks import DROPOUT, FeedForward


class Gate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.logit = nn.Linear(width, 1)

    def forward(self, descriptor: Tensor) -> Tensor:
        return self.logit(self.norm(descriptor))


class Fusion(nn.Module):
    """Weighs the descriptors against each other and joins them in the order of `widths`."""

    def __init__(self, widths: Mapping[str, int]) -> None:
        super().__init__()
        self.gates = nn.ModuleDict({branch: Gate(width) for branch, width in widths.items()})
        self.norm = nn.LayerNorm(sum(widths.values()))
        self.feed_forward = FeedForward(sum(widths.values()), 384, 128)
        self.dropout = nn.Dropout(DROPOUT)
        self.logit = nn.Linear(128, 1)

    def forward(self, descriptors: Mapping[str, Tensor]) -> Tensor:
        """[batch, width] for each branch to logits [batch]."""
        weights = torch.stack([gate(descriptors[b]) for b, gate in self.gates.items()]).softmax(0)
        x = torch.cat([w * descriptors[b] for b, w in zip(self.gates, weights, strict=True)], -1)
        x = F.gelu(self.feed_forward(self.norm(x)))
        return self.logit(self.dropout(x)).squeeze(-1)
