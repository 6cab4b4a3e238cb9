"""Chain of embedding: the path that the response's last token takes through the layers."""

from __future__ import annotations

import torch
from torch import Tensor

from selfknow.engines.readings import Reader
from selfknow.heads.signals import BackboneShape, Signals, SignalSpec


def chain_of_embedding(shape: BackboneShape) -> Reader:
    return Reader(SignalSpec(hidden_layers=tuple(range(shape.depth))), _read)


def _read(signals: Signals) -> Tensor:
    """The mean step's length less its angle, each relative to that from first layer to last."""
    assert signals.hidden_states is not None
    batch = torch.arange(len(signals.rows), device=signals.rows.device)
    path = signals.hidden_states[batch, signals.rows - 1].float()
    lengths, angles = _moves(path[:, :-1], path[:, 1:])
    whole_length, whole_angle = _moves(path[:, :1], path[:, -1:])
    return (lengths / whole_length - angles / whole_angle).mean(dim=1)


def _moves(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return (b - a).norm(dim=-1), torch.cosine_similarity(a, b, dim=-1).clamp(-1, 1).acos()
