"""Signals, rescaled and summarised for our head. Nothing here is learned."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from selfknow.heads.signals import ENTROPY, LOG_PROB, NEXT_ENTROPY, TOP_LOG_PROB, Signals

_VIEWS = 3
TOKEN_SCALARS = 9
_TOTALS = 8


class Features(NamedTuple):
    """What the head's parts read.

    Attributes:
        tokens: [batch, rows, token size]: hidden states, row statistics, then scalars.
        valid: [batch, rows], false on padding.
        summary: [batch, summary size]. It opens with the probe's input, the response's mean state.
    """

    tokens: Tensor
    valid: Tensor
    summary: Tensor


class Layout(NamedTuple):
    """The sizes of `Features`. `summary` lists its runs of like columns, each with its kind."""

    token_size: int
    summary: list[tuple[str, int]]

    @classmethod
    def of(cls, hidden_size: int, hidden_layers: int, attention_heads: int) -> Layout:
        """`attention_heads` counts the heads of all tapped layers."""
        token = [
            ("hidden", hidden_layers * hidden_size),
            ("attention", attention_heads * 5),
            ("confidence", TOKEN_SCALARS),
        ]
        summary = [("hidden", hidden_size), *token * _VIEWS, ("confidence", _TOTALS)]
        return cls(sum(size for _, size in token), summary)


def read_features(signals: Signals, probe_layer: int) -> Features:
    """Most tokens of an answer are filler, and a plain mean drowns the few that decide it. So the
    summary takes three views: tokens weighted by the doubt from which they came, rows weighted by
    the doubt over what follows, and the last row.
    """
    hidden, stats, confidence = signals.hidden_states, signals.row_stats, signals.token_confidence
    assert hidden is not None and stats is not None and confidence is not None
    step = torch.arange(hidden.shape[1], device=hidden.device).expand(len(hidden), -1)
    rows = signals.rows[:, None]
    valid, first, last = step < rows, step == 0, step == rows - 1
    response = (valid & ~first) | last  # for an empty response, the prompt's last token

    hidden = F.rms_norm(hidden.float(), hidden.shape[-1:], eps=1e-6)
    scalars = [
        confidence[..., LOG_PROB].exp(),
        confidence[..., TOP_LOG_PROB].exp(),
        step.log1p(),
        first,
        last,
    ]
    parts = [hidden.flatten(2), (stats.flatten(2) + 1e-3).log(), confidence]
    tokens = torch.cat([*parts, torch.stack(scalars, dim=-1)], dim=-1)

    doubt = confidence + 1e-2
    weights = [response, response * doubt[..., ENTROPY], valid * doubt[..., NEXT_ENTROPY], last]
    views = F.normalize(torch.stack(weights, dim=1), p=1, dim=-1)
    mean = views[:, :1] @ hidden[:, :, signals.spec.hidden_layers.index(probe_layer)]
    sizes = confidence.abs()
    totals = [sizes.amax(dim=1), sizes.sum(dim=1).log1p()]
    summary = torch.cat([mean[:, 0], (views[:, 1:] @ tokens).flatten(1), *totals], dim=-1)
    return Features(tokens, valid, summary)
