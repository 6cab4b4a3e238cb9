"""Signals, rescaled and summarised for our head. Nothing here is learned.

Most tokens of an answer are filler, and a plain mean drowns the few that decide it. So beside the
mean, the summary takes three views: tokens weighted by the doubt from which they came, rows
weighted by the doubt over what follows, and the last row. Where the tokens' sources are read, a
fourth weights the rare tokens that the question lacks. Each is a ratio of running sums.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from selfknow.heads.base import State
from selfknow.heads.signals import (
    ENTROPY,
    IN_QUESTION,
    LOG_PROB,
    NEXT_ENTROPY,
    RARITY,
    REPEATED,
    SOURCES,
    TOP_LOG_PROB,
    Signals,
)

_VIEWS = 3
_SCALARS = 9
_BY_SOURCE = SOURCES + 4  # columns before those: the sources, then the logarithms of the confidence
_CONFIDENCE, _FIRST, _LAST = slice(-9, -5), -2, -1  # their columns among a token's features
_TOTALS = 8


class Features(NamedTuple):
    """What the head's parts read of whole responses, and are fitted on.

    Attributes:
        tokens: [batch, rows, token size]: hidden states, row statistics, then scalars.
        valid: [batch, rows], false on padding.
        summary: [batch, summary size]. It opens with the probe's input, the response's mean state.
    """

    tokens: Tensor
    valid: Tensor
    summary: Tensor


class Layout(NamedTuple):
    """The sizes of `Features`. Each list has runs of like columns, with their kinds."""

    token: list[tuple[str, int]]
    summary: list[tuple[str, int]]
    sources: bool

    @property
    def token_size(self) -> int:
        return sum(size for _, size in self.token)

    @property
    def scalars(self) -> int:
        """How many of a token's features follow its hidden states and row statistics."""
        return _SCALARS + self.sources * _BY_SOURCE

    @classmethod
    def of(
        cls, hidden_size: int, hidden_layers: int, attention_heads: int, sources: bool = False
    ) -> Layout:
        """`attention_heads` counts the heads of all tapped layers."""
        token = [
            ("hidden", hidden_layers * hidden_size),
            *[("attention", attention_heads * 5)] * bool(attention_heads),
            *[("sources", _BY_SOURCE)] * sources,
            ("confidence", _SCALARS),
        ]
        summary = [("hidden", hidden_size), *token * (_VIEWS + sources), ("confidence", _TOTALS)]
        return cls(token, summary, sources)


def read_features(signals: Signals, probe_layer: int) -> Features:
    tokens = token_features(signals, torch.zeros_like(signals.rows))
    step, rows = torch.arange(tokens.shape[1], device=tokens.device), signals.rows[:, None]
    tokens[..., _LAST], valid = step == rows - 1, step < rows
    sums = add_to_sums(no_sums(tokens[:, 0], signals.token_sources is not None), tokens, valid)
    assert signals.hidden_states is not None
    width, place = signals.hidden_states.shape[-1], signals.spec.hidden_layers.index(probe_layer)
    return Features(tokens, valid, summarise(sums, width, place))


def token_features(signals: Signals, earlier: Tensor) -> Tensor:
    """[batch, rows, token size], for rows that follow `earlier` others. None counts as the last."""
    hidden, confidence = signals.hidden_states, signals.token_confidence
    assert hidden is not None and confidence is not None
    step = earlier[:, None] + torch.arange(hidden.shape[1], device=hidden.device)
    scalars = [
        confidence[..., LOG_PROB].exp(),
        confidence[..., TOP_LOG_PROB].exp(),
        step.log1p(),
        step == 0,
        torch.zeros_like(step),
    ]
    parts = [F.rms_norm(hidden.float(), hidden.shape[-1:], eps=1e-6).flatten(2)]
    if signals.row_stats is not None:
        parts.append((signals.row_stats.flatten(2) + 1e-3).log())
    if signals.token_sources is not None:
        parts += [signals.token_sources, (confidence.abs() + 1e-2).log()]
    return torch.cat([*parts, confidence, torch.stack(scalars, dim=-1)], dim=-1)


def as_last(tokens: Tensor) -> Tensor:
    return F.pad(tokens[..., :_LAST], (0, 1), value=1)


def no_sums(like: Tensor, sources: bool) -> State:
    """The sums over no rows. `like` is [batch, token size]."""
    (batch, size), views = like.shape, 1 + _VIEWS + sources
    shapes = {"views": (views, size), "weights": (views, 1), "peak": (4,), "total": (4,)}
    return {name: like.new_zeros(batch, *shape) for name, shape in shapes.items()}


def add_to_sums(sums: State, tokens: Tensor, valid: Tensor) -> State:
    confidence, last = tokens[..., _CONFIDENCE], valid * tokens[..., _LAST]
    # For an empty response, the prompt's last token stands in.
    response = torch.maximum(valid * (1 - tokens[..., _FIRST]), last)
    doubt, sizes = confidence + 1e-2, confidence.abs() * valid[..., None]
    views = [response, response * doubt[..., ENTROPY], valid * doubt[..., NEXT_ENTROPY], last]
    if len(views) < sums["views"].shape[1]:
        source = tokens[..., -_SCALARS - _BY_SOURCE :]
        new = (1 - source[..., IN_QUESTION]) * (1 - source[..., REPEATED]) * source[..., RARITY]
        views.append(response * (new + 1e-2))
    weights = torch.stack(views, dim=1)
    return {
        "views": sums["views"].baddbmm(weights, tokens),
        "weights": sums["weights"] + weights.sum(dim=-1, keepdim=True),
        "peak": torch.maximum(sums["peak"], sizes.amax(dim=1)),
        "total": sums["total"] + sizes.sum(dim=1),
    }


def summarise(sums: State, width: int, place: int) -> Tensor:
    """`Features.summary`. The probe reads the `place`-th of the hidden layers, each of `width`."""
    means = sums["views"] / sums["weights"]
    probed = means[:, 0, place * width : (place + 1) * width]
    return torch.cat([probed, means[:, 1:].flatten(1), sums["peak"], sums["total"].log1p()], dim=-1)
