"""Choose each row's next token, by that row's own settings and random stream."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from selfknow.modeling.prompts import TaskSettings


def next_tokens(
    logits: Tensor, settings: Sequence[TaskSettings], streams: Sequence[Random]
) -> Tensor:
    """[batch, vocabulary] to [batch]. A row's draw does not depend on the other rows."""
    tokens = logits.argmax(dim=-1)
    sampled = [i for i, row in enumerate(settings) if row.temperature > 0]
    if not sampled:
        return tokens

    rows = [
        (settings[i].temperature, settings[i].top_p, settings[i].top_k, streams[i].random())
        for i in sampled
    ]
    temperature, top_p, top_k, draw = torch.tensor(rows, device=logits.device).T[..., None]
    probabilities = torch.softmax(logits[sampled].float() / temperature.clamp(min=1e-6), dim=-1)
    order = None
    if any(p < 1 or k for _, p, k, _ in rows):
        vocabulary = logits.shape[-1]
        width = min(max(k or vocabulary for _, _, k, _ in rows), vocabulary)
        probabilities, order = probabilities.topk(width)
        rank = torch.arange(width, device=logits.device)
        probabilities.masked_fill_((top_k > 0) & (rank >= top_k), 0)
        mass = probabilities.cumsum(dim=-1)
        probabilities.masked_fill_(mass - probabilities >= top_p * mass[:, -1:], 0)
    mass = probabilities.cumsum(dim=-1)
    picks = torch.searchsorted(mass, draw * mass[:, -1:]).clamp(max=mass.shape[-1] - 1)
    tokens[sampled] = (picks if order is None else order.gather(1, picks))[:, 0]
    return tokens
