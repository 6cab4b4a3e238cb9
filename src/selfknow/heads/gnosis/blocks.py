"""The layers that both branches of the Gnosis head are built from."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CHANNELS = 192
DROPOUT = 0.1


class FeedForward(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int) -> None:
        super().__init__()
        self.up = nn.Linear(inputs, inner)
        self.dropout = nn.Dropout(DROPOUT)
        self.down = nn.Linear(inner, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.dropout(F.gelu(self.up(x))))


class SetBlock(nn.Module):
    """Unmasked attention of `queries` over `items`, then a feed-forward layer; both post-norm."""

    heads = 4

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(CHANNELS, CHANNELS)
        self.key = nn.Linear(CHANNELS, CHANNELS)
        self.value = nn.Linear(CHANNELS, CHANNELS)
        self.output = nn.Linear(CHANNELS, CHANNELS)
        self.attention_norm = nn.LayerNorm(CHANNELS)
        self.feed_forward = FeedForward(CHANNELS, 4 * CHANNELS, CHANNELS)
        self.output_norm = nn.LayerNorm(CHANNELS)

    def forward(self, queries: Tensor, items: Tensor) -> Tensor:
        """[batch, queries, channels] and [batch, items, channels] to the shape of the first."""
        q, k, v = (
            x.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for x in (self.query(queries), self.key(items), self.value(items))
        )
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = self.attention_norm(queries + self.output(attended))
        return self.output_norm(x + self.feed_forward(x))


class Readout(nn.Module):
    """Learned seeds attend over [batch, items, channels], giving a descriptor [batch, width]."""

    def __init__(self, seeds: int, width: int) -> None:
        super().__init__()
        self.seeds = nn.Parameter(torch.randn(seeds, CHANNELS) / CHANNELS**0.5)
        self.block = SetBlock()
        self.descriptor = FeedForward(seeds * CHANNELS, 2 * CHANNELS, width)

    def forward(self, items: Tensor) -> Tensor:
        pooled = self.block(self.seeds.expand(len(items), -1, -1), items)
        return self.descriptor(pooled.flatten(1))
