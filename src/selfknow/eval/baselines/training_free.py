"""Training-free scores from the response's own token probabilities and hidden states.

Each has a fixed sign, so that higher means more likely right. An empty response is scored by the
distribution from which its end token came: by its entropy, or minus that as its log-probability.
"""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from selfknow.engines.readings import Reader
from selfknow.heads.signals import (
    ENTROPY,
    LOG_PROB,
    NEXT_ENTROPY,
    TOP_LOG_PROB,
    BackboneShape,
    Signals,
    SignalSpec,
)
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.wrapper import SelfKnowMixin

_TOP = 50
_CHUNK = 256  # positions whose logits are held at once


def _statistic(signals: Signals, *, channel: int, worst: bool) -> Tensor:
    confidence = signals.token_confidence
    assert confidence is not None
    values = confidence[..., channel] * (-1 if channel == ENTROPY else 1)
    counts = signals.rows - 1
    # Row 0 and padding hold zeros, which neither add to the sum nor fall below a real value.
    result = values.amin(dim=1) if worst else values.sum(dim=1) / counts
    return torch.where(counts > 0, result, -confidence[:, 0, NEXT_ENTROPY])


TOKEN_STATISTICS = {
    name: Reader(SignalSpec(confidence=True), partial(_statistic, channel=channel, worst=worst))
    for name, channel, worst in (
        ("mean_log_prob", LOG_PROB, False),
        ("min_log_prob", LOG_PROB, True),
        ("mean_entropy", ENTROPY, False),
        ("max_entropy", ENTROPY, True),
    )
}


def _mean_top_probability(signals: Signals) -> Tensor:
    confidence = signals.token_confidence
    assert confidence is not None
    top = response_mean(confidence[..., TOP_LOG_PROB].exp(), signals.rows)
    return torch.where(signals.rows > 1, top, (-confidence[:, 0, NEXT_ENTROPY]).exp())


MEAN_TOP_PROBABILITY = Reader(SignalSpec(confidence=True), _mean_top_probability)


def logit_entropy(model: SelfKnowMixin) -> Reader:
    """Minus the mean of -q ln q over the 50 likeliest tokens, renormalised, and the response."""

    def read(signals: Signals) -> Tensor:
        assert signals.last_hidden is not None
        states = [
            last[length - rows : length][: max(rows - 1, 1)]
            for last, rows, length in zip(
                signals.last_hidden, signals.rows.tolist(), signals.lengths.tolist(), strict=True
            )
        ]
        top = [
            Decoder(model).logits(part).topk(_TOP).values
            for part in torch.cat(states).split(_CHUNK)
        ]
        terms = torch.special.entr(torch.cat(top).float().softmax(dim=-1))
        return -torch.stack([part.mean() for part in terms.split([len(s) for s in states])])

    return Reader(SignalSpec(last_hidden=True), read)


def chain_of_embedding(shape: BackboneShape) -> Reader:
    """The path that the response's last token takes through the layers."""
    return Reader(SignalSpec(hidden_layers=tuple(range(shape.depth))), _path_score)


def _path_score(signals: Signals) -> Tensor:
    """The mean step's length less its angle, each relative to that from first layer to last."""
    assert signals.hidden_states is not None
    batch = torch.arange(len(signals.rows), device=signals.rows.device)
    path = signals.hidden_states[batch, signals.rows - 1].float()
    lengths, angles = _moves(path[:, :-1], path[:, 1:])
    whole_length, whole_angle = _moves(path[:, :1], path[:, -1:])
    return (lengths / whole_length - angles / whole_angle).mean(dim=1)


def _moves(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return (b - a).norm(dim=-1), torch.cosine_similarity(a, b, dim=-1).clamp(-1, 1).acos()


def response_mean(values: Tensor, rows: Tensor) -> Tensor:
    """The mean of [batch, rows, ...] over the response. An empty one gives row 0."""
    step = torch.arange(values.shape[1], device=values.device)
    counted = (step < rows[:, None]) & ((step > 0) | (rows[:, None] == 1))
    weights = counted / counted.sum(dim=1, keepdim=True)
    return torch.einsum("br,br...->b...", weights, values.float())
