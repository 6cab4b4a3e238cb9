"""The branch of the Gnosis head that reads pooled attention maps."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from selfknow.heads.gnosis.blocks import CHANNELS, Readout
from selfknow.heads.gnosis.map_statistics import STATISTICS, map_statistics

# The CNN holds about 25 MB for each 256 x 256 map, and a large backbone gives hundreds of maps a
# sequence. A processor is fastest with few at once; an accelerator needs more to stay busy.
CELLS_AT_ONCE_ON_CPU = 2 * 256**2
CELLS_AT_ONCE = 32 * 256**2


class DownBlock(nn.Module):
    """A residual block that halves the height and the width."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        self.reduce_norm = nn.GroupNorm(8, outputs)
        self.refine = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.refine_norm = nn.GroupNorm(8, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1, stride=2, bias=False)
        self.skip_norm = nn.GroupNorm(8, outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = F.gelu(self.reduce_norm(self.reduce(x)))
        return F.gelu(self.refine_norm(self.refine(y)) + self.skip_norm(self.skip(x)))


class MapEncoder(nn.Module):
    """Describes each map alone: [count, grid, grid] to [count, channels]."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, 32, 3, padding=1, bias=False)
        self.stem_norm = nn.GroupNorm(4, 32)
        self.blocks = nn.Sequential(DownBlock(32, 64), DownBlock(64, 128))
        self.squeeze = nn.Linear(128, 16)
        self.excite = nn.Linear(16, 128)
        self.project = nn.Linear(2 * 128 + STATISTICS, CHANNELS)

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps.float()
        x = self.blocks(F.gelu(self.stem_norm(self.stem(maps[:, None]))))
        mean, peak = x.mean((2, 3)), x.amax((2, 3))
        # The gate is positive and constant over a channel, so it can follow the pooling.
        gate = self.excite(F.gelu(self.squeeze(mean))).sigmoid()
        return self.project(torch.cat([mean * gate, peak * gate, map_statistics(maps)], dim=-1))


class MixingRound(nn.Module):
    """Mixes [batch, channels, layers, heads] along the heads, the layers and the channels."""

    def __init__(self) -> None:
        super().__init__()
        self.heads, self.layers = (
            nn.Conv2d(CHANNELS, CHANNELS, kernel, padding="same", groups=CHANNELS, bias=False)
            for kernel in ((1, 3), (3, 1))
        )
        self.channels = nn.Conv2d(CHANNELS, CHANNELS, 1, bias=False)
        self.norm = nn.GroupNorm(24, CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.channels(F.gelu(self.layers(F.gelu(self.heads(x))))))


class AttentionBranch(nn.Module):
    def __init__(self, layer_slots: int, head_slots: int, width: int) -> None:
        super().__init__()
        self.encoder = MapEncoder()
        self.layer_embedding = nn.Embedding(layer_slots, CHANNELS)
        self.head_embedding = nn.Embedding(head_slots, CHANNELS)
        self.rounds = nn.Sequential(*(MixingRound() for _ in range(6)))
        self.readout = Readout(seeds=8, width=width)

    def forward(self, maps: Tensor) -> Tensor:
        """[batch, layers, heads, grid, grid] to a descriptor [batch, width]."""
        _, layers, heads, _, _ = maps.shape
        x = self.encode(maps.flatten(0, 2)).unflatten(0, (-1, layers, heads))
        x = x + self.layer_embedding.weight[:layers, None] + self.head_embedding.weight[:heads]
        x = x.permute(0, 3, 1, 2).contiguous()
        x = x + self.rounds(x)
        return self.readout(x.flatten(2).transpose(1, 2))

    def encode(self, maps: Tensor) -> Tensor:
        """Run the encoder on a few maps at a time, keeping none of its activations."""
        cells = CELLS_AT_ONCE_ON_CPU if maps.is_cpu else CELLS_AT_ONCE
        parts = maps.split(max(1, cells // maps[0].numel()))
        if torch.is_grad_enabled():
            return torch.cat([checkpoint(self.encoder, p, use_reentrant=False) for p in parts])
        return torch.cat([self.encoder(p) for p in parts])
