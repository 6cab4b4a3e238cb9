"""The branch of the Gnosis head that reads the last layer's hidden states."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from selfknow.heads.gnosis.blocks import CHANNELS, Readout, SetBlock

# Bounds the float32 copies of a long text's hidden states.
TOKENS_AT_ONCE = 2048


def cell_weights(length: int, cells: int, device: torch.device) -> Tensor:
    """[cells, length]: multiplying by this is `adaptive_avg_pool1d`, on any device."""
    cell = torch.arange(cells, device=device)[:, None]
    start, stop = cell * length // cells, ((cell + 1) * length + cells - 1) // cells
    token = torch.arange(length, device=device)
    return ((start <= token) & (token < stop)).float() / (stop - start)


class DilatedPath(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(CHANNELS, CHANNELS, 5, dilation=dilation, padding="same", groups=8)
        self.norm = nn.GroupNorm(8, CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(self.norm(self.conv(x)))


class HiddenBranch(nn.Module):
    def __init__(self, hidden_size: int, positions: int, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(hidden_size)
        self.project = nn.Linear(hidden_size, CHANNELS)
        self.paths = nn.ModuleList(DilatedPath(dilation) for dilation in (1, 2, 4))
        self.path_logits = nn.Parameter(torch.zeros(len(self.paths)))
        self.squeeze = nn.Conv1d(CHANNELS, CHANNELS // 8, 1)
        self.excite = nn.Conv1d(CHANNELS // 8, CHANNELS, 1)
        self.positions = nn.Parameter(0.02 * torch.randn(1, positions, CHANNELS))
        self.blocks = nn.ModuleList(SetBlock() for _ in range(3))
        self.readout = Readout(seeds=3, width=width)

    def forward(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        """Right-padded [batch, tokens, hidden_size] to a descriptor [batch, width]."""
        x = torch.stack([self.pool(h[:n]) for h, n in zip(hidden, lengths.tolist(), strict=True)])
        mixed = torch.stack([path(x) for path in self.paths], dim=-1) @ self.path_logits.softmax(0)
        x = x + mixed * self.excite(F.gelu(self.squeeze(mixed))).sigmoid()
        x = x.transpose(1, 2).contiguous() + self.positions
        for block in self.blocks:
            x = block(x, x)
        return self.readout(x)

    def pool(self, tokens: Tensor) -> Tensor:
        """One sequence [tokens, hidden_size], projected and averaged to [channels, positions]."""
        weights = cell_weights(len(tokens), self.positions.shape[1], tokens.device)
        parts = [self.project(self.norm(part.float())) for part in tokens.split(TOKENS_AT_ONCE)]
        return (weights @ torch.cat(parts)).T
