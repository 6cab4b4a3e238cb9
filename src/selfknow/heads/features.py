"""Signals, rescaled and summarised for our head. Nothing here is learned."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from selfknow.heads.signals import ENTROPY, Signals, SignalSpec

_VIEWS = 4
_TOKEN_SCALARS = 6


class Features(NamedTuple):
    """Attributes:
    tokens: [batch, rows, token size]: hidden states, row statistics, then scalars.
    valid: [batch, rows], false on padding.
    summary: [batch, views · token size]. The first view is the mean over the response.
    """

    tokens: Tensor
    valid: Tensor
    summary: Tensor


def summary_blocks(spec: SignalSpec, hidden_size: int, heads: int) -> tuple[int, list[int]]:
    """The size of a token's features, and the sizes of the summary's runs of like features."""
    parts = [
        len(spec.hidden_layers) * hidden_size,
        len(spec.attention_layers) * heads * 5,
        _TOKEN_SCALARS,
    ]
    return sum(parts), parts * _VIEWS


def read_features(signals: Signals) -> Features:
    hidden, stats, confidence = signals.hidden_states, signals.row_stats, signals.token_confidence
    assert hidden is not None and stats is not None and confidence is not None
    step = torch.arange(hidden.shape[1], device=hidden.device).expand(len(hidden), -1)
    rows = signals.rows[:, None]
    valid, first, last = step < rows, step == 0, step == rows - 1
    tokens = torch.cat(
        [
            F.rms_norm(hidden.float(), hidden.shape[-1:], eps=1e-6).flatten(2),
            (stats.flatten(2).clamp(min=0) + 1e-4).sqrt(),
            confidence,
            torch.stack([first.float(), step.float().log1p()], dim=-1),
        ],
        dim=-1,
    )
    response = (valid & ~first) | last
    views = torch.stack(
        [
            response.float(),
            response * (confidence[..., ENTROPY] + 1e-2),
            first.float(),
            last.float(),
        ],
        dim=1,
    )
    summary = (views / views.sum(dim=-1, keepdim=True)) @ tokens
    return Features(tokens, valid, summary.flatten(1))
