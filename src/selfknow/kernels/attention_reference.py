"""The definition of `pool_attention`: build all the weights, then summarise them."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from selfknow.kernels.attention_problem import AttentionProblem, PooledAttention


def pool_reference(problem: AttentionProblem) -> PooledAttention:
    batch, heads, rows, _ = problem.q.shape
    tokens = problem.k.shape[2]
    key = torch.arange(tokens, device=problem.q.device)
    query = key[tokens - rows :, None]
    lengths = problem.sequence_lengths()

    weights = _weights(problem, visible=(key <= query) & (key > query - problem.window))
    weights = weights.masked_fill(query >= lengths.view(-1, 1, 1, 1), 0)

    def mass(chosen: Tensor) -> Tensor:
        return (weights * chosen).sum(-1)

    prompt = 0 if problem.prompt_lengths is None else problem.prompt_lengths.view(-1, 1, 1, 1)
    entropy = torch.special.entr(weights).sum(-1)
    masses = mass(key == 0), mass(key < prompt), mass(key == query), mass(key == query - 1)
    row_stats = torch.stack([entropy, *masses], dim=-1).float()
    if problem.grid is None:
        return PooledAttention(None, row_stats)

    maps = row_stats.new_zeros(batch, heads, problem.grid, problem.grid)
    square = F.pad(weights, (0, 0, tokens - rows, 0))
    for i, length in enumerate(lengths.tolist()):
        if length:
            maps[i] = F.adaptive_avg_pool2d(square[i, :, :length, :length], problem.grid)
    return PooledAttention(maps, row_stats)


def _weights(problem: AttentionProblem, visible: Tensor) -> Tensor:
    """[batch, heads, R, S]: the softmax over the `visible` [R, S] keys and the sink."""
    q, k = problem.q.to(problem.working_dtype()), problem.k.to(problem.working_dtype())
    k = k.repeat_interleave(q.shape[1] // k.shape[1], dim=1)
    with torch.autocast(q.device.type, enabled=False):
        scores = q * problem.scale @ k.mT
    if problem.softcap:
        scores = problem.softcap * torch.tanh(scores / problem.softcap)
    scores = scores.masked_fill(~visible, -torch.inf)
    if problem.sinks is None:
        return scores.softmax(-1)
    sinks = problem.sinks.to(scores.dtype).view(1, -1, 1, 1).expand(*scores.shape[:3], 1)
    return torch.cat([scores, sinks], dim=-1).softmax(-1)[..., :-1]
