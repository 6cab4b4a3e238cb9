"""The nonlinear part of our head: it reads each token, and pools the tokens by attention."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class TokenNetwork(nn.Module):
    """Linear in the number of tokens. Its widths are set so that it has about `parameters`."""

    def __init__(self, token_size: int, parameters: int) -> None:
        super().__init__()
        width = min(max(parameters // 2 // token_size // 16, 1) * 16, 512)
        inner = max((parameters - token_size * width) // (2 * width), width)
        self.embed = nn.Sequential(nn.Dropout(0.3), nn.Linear(token_size, width), nn.GELU())
        self.attend = nn.Linear(width, 1)
        self.think = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, inner),
            nn.GELU(),
            nn.Dropout(0.3),
            nn.Linear(inner, width),
        )
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))

    def forward(self, tokens: Tensor, valid: Tensor) -> Tensor:
        """[batch, rows, token size] and [batch, rows] to logits, [batch]."""
        x = self.embed(tokens)
        weights = self.attend(x).masked_fill(~valid[..., None], -torch.inf).softmax(dim=1)
        pooled = (weights * x).sum(dim=1)
        return self.out(pooled + self.think(pooled))[:, 0]
