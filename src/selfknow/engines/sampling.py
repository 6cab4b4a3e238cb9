"""Choose each row's next token, by that row's own settings and random stream."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from selfknow.chat.prompts import TaskSettings


def next_tokens(
    logits: Tensor, settings: Sequence[TaskSettings], streams: Sequence[Random]
) -> Tensor:
    """[batch, vocabulary] to [batch]. A row's draw does not depend on the other rows."""
    tokens = logits.argmax(dim=-1)
    # Filters sort the vocabulary, and the same draw then picks another token, so those go apart.
    for filtered in (False, True):
        rows = {
            i: (row.temperature, row.top_p, row.top_k, row.min_p, streams[i].random())
            for i, row in enumerate(settings)
            if row.temperature > 0 and bool(row.top_p < 1 or row.top_k) == filtered
        }
        if rows:
            tokens[list(rows)] = _sample(logits[list(rows)], list(rows.values()), filtered)
    return tokens


def _sample(
    logits: Tensor, rows: list[tuple[float, float, int, float, float]], filtered: bool
) -> Tensor:
    temperature, top_p, top_k, min_p, draw = torch.tensor(rows, device=logits.device).T[..., None]
    probabilities = torch.softmax(logits.float() / temperature.clamp(min=1e-6), dim=-1)
    if any(row[3] for row in rows):
        floor = min_p * probabilities.amax(dim=-1, keepdim=True)
        probabilities.masked_fill_(probabilities < floor, 0)
    order = None
    if filtered:
        vocabulary = logits.shape[-1]
        width = min(max(k or vocabulary for _, _, k, *_ in rows), vocabulary)
        probabilities, order = probabilities.topk(width)
        rank = torch.arange(width, device=logits.device)
        probabilities.masked_fill_((top_k > 0) & (rank >= top_k), 0)
        mass = probabilities.cumsum(dim=-1)
        probabilities.masked_fill_(mass - probabilities >= top_p * mass[:, -1:], 0)
    mass = probabilities.cumsum(dim=-1)
    picks = torch.searchsorted(mass, draw * mass[:, -1:]).clamp(max=mass.shape[-1] - 1)
    return (picks if order is None else order.gather(1, picks))[:, 0]
