"""What every back end of `pool_attention` takes and gives."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

# The channels of `PooledAttention.row_stats`.
ROW_STATS = ("entropy", "first", "prompt", "self", "previous")


@dataclass
class PooledAttention:
    """Causal attention weights, summarised in float32.

    Attributes:
        maps: [batch, heads, grid, grid], the weights averaged over cells. None without a grid.
        row_stats: [batch, heads, R, 5]: each row's entropy in nats, then its mass on the first
            token, on the prompt, on the token itself and on the previous token.
    """

    maps: Tensor | None
    row_stats: Tensor


@dataclass
class AttentionProblem:
    """The arguments of `pool_attention`, checked, with every tensor on one device."""

    q: Tensor  # [batch, heads, R, d]
    k: Tensor  # [batch, kv_heads, S, d]
    grid: int | None
    scale: float
    window: int  # at most S, which hides nothing
    lengths: Tensor | None  # [batch]
    prompt_lengths: Tensor | None  # [batch]
    sinks: Tensor | None  # [heads]
    softcap: float | None = None

    def sequence_lengths(self) -> Tensor:
        """[batch] int64, each from 0 to S."""
        batch, _, tokens, _ = self.k.shape
        if self.lengths is None:
            return torch.full((batch,), tokens, device=self.k.device)
        return self.lengths.long().clamp(0, tokens)

    def working_dtype(self) -> torch.dtype:
        """float32, unless the input is wider or torch is set to round float32 products to tf32."""
        rounds = self.q.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
        return torch.float64 if rounds or self.q.dtype == torch.float64 else torch.float32
