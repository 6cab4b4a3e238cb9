"""`pool_attention` in plain torch, a tile of query rows at a time.

A tile holds whole rows of scores, so no running softmax is needed. The weights are never
normalised in full: with x = score - peak and e = exp(x), a row needs only a few sums and entries.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from selfknow.kernels.attention_problem import AttentionProblem, PooledAttention
from selfknow.kernels.softmax_sums import softmax_sums

_CPU_TILE_SCORES = 1 << 18  # per thread
_DEVICE_TILE_SCORES = 1 << 26


def pool_torch(problem: AttentionProblem) -> PooledAttention:
    batch, heads, rows, _ = problem.q.shape
    kv_heads, grid = problem.k.shape[1], problem.grid
    group = heads // kv_heads

    sums = problem.q.new_zeros(
        len(_Sums._fields), batch, heads, rows, dtype=problem.working_dtype()
    )
    maps = None if grid is None else sums.new_zeros(batch, heads, grid, grid, dtype=torch.float32)
    tiler = _Tiler(problem)
    with torch.autocast(sums.device.type, enabled=False):
        for sequences in _slices(batch, tiler.sequences):
            part = _select_sequences(problem, sequences)
            cells = None if grid is None else _Cells(part, grid)
            for kv in _slices(kv_heads, tiler.kv_heads):
                served = slice(kv.start * group, kv.stop * group)
                tiler.pool(
                    _select_heads(part, served, kv),
                    sums[:, sequences, served],
                    cells,
                    None if maps is None else maps[sequences, served],
                )
    return PooledAttention(maps, _row_stats(problem, _Sums(*sums)))


class _Sums(NamedTuple):
    """What is kept of each row, before normalising. Each is [batch, heads, rows]."""

    peak: Tensor  # the largest score
    total: Tensor  # Σe
    moment: Tensor  # Σe·x
    first: Tensor
    prompt: Tensor
    own: Tensor
    previous: Tensor

    def share(self, sinks: Tensor | None) -> Tensor:
        """The part of each row's mass that its sink leaves to the keys."""
        if sinks is None:
            return torch.ones_like(self.total)
        return (self.peak - sinks[:, None] + self.total.log()).sigmoid()


def _row_stats(problem: AttentionProblem, sums: _Sums) -> Tensor:
    share = sums.share(problem.sinks)
    # Scaled by share / total, the entropy is share · (log total - moment / total - log share).
    entropy = sums.total * sums.total.log() - sums.moment
    stats = torch.stack([entropy, sums.first, sums.prompt, sums.own, sums.previous], dim=-1)
    stats *= (share / sums.total)[..., None]
    if problem.sinks is not None:
        stats[..., 0] += torch.special.entr(share)
    if problem.lengths is not None:
        rows, tokens = problem.q.shape[2], problem.k.shape[2]
        position = torch.arange(tokens - rows, tokens, device=stats.device)
        stats.masked_fill_(position[:, None] >= problem.lengths.view(-1, 1, 1, 1), 0)
    return stats.float()


class _Tiler:
    """Chooses the shape of a tile, and owns the buffer that every tile reuses."""

    def __init__(self, problem: AttentionProblem) -> None:
        batch, heads, rows, _ = problem.q.shape
        kv_heads, tokens = problem.k.shape[1:3]
        group = heads // kv_heads
        if problem.q.is_cpu:
            # A taller tile multiplies faster, but wastes more above the diagonal.
            height = 256 if min(tokens, problem.window) > 2048 else 128
            budget = _CPU_TILE_SCORES * torch.get_num_threads()
        else:
            height, budget = 1024, _DEVICE_TILE_SCORES

        # Heads that share keys are stacked into one product, so together they fill the height.
        self.rows = min(rows, max(height // group, 16))
        scores = group * self.rows * min(tokens, problem.window + self.rows - 1)
        self.kv_heads = min(kv_heads, max(budget // scores, 1))
        self.sequences = min(batch, max(budget // (scores * kv_heads), 1))
        size = self.sequences * self.kv_heads * scores
        self.buffer = problem.q.new_empty(size, dtype=problem.working_dtype())
        self.future = problem.q.new_ones(self.rows, self.rows, dtype=torch.bool).triu_(1)

    def pool(
        self, problem: AttentionProblem, sums: Tensor, cells: _Cells | None, maps: Tensor | None
    ) -> None:
        """Fill `sums` [7, batch, heads, R] and add to `maps`, for one tile's worth of heads."""
        batch, heads, rows, _ = problem.q.shape
        offset = problem.k.shape[2] - rows
        k = problem.k.to(sums.dtype)
        if rows > self.rows:
            k = k.contiguous()  # pays only if it is read again
        prompt = _Prompt(problem)

        for tile in _slices(_length_bounds(problem)[1] - offset, self.rows):
            queries = slice(offset + tile.start, offset + tile.stop)
            keys = slice(max(queries.start - problem.window + 1, 0), queries.stop)
            shape = (batch, heads, tile.stop - tile.start, keys.stop - keys.start)
            q = problem.q[:, :, tile].to(k.dtype) * problem.scale
            e = self.buffer[: math.prod(shape)].view(shape)
            _scores(q, k[:, :, keys], out=e)
            if problem.softcap:
                e.div_(problem.softcap).tanh_().mul_(problem.softcap)
            self._hide(e, problem.window, -torch.inf)
            whole_rows = softmax_sums(e.view(-1, shape[3]), overwrite=True)
            sums[:3, ..., tile] = whole_rows.view(3, *shape[:3])
            self._hide(e, problem.window, 0.0)  # hidden keys are left tiny, but not zero

            out = _Sums(*sums[..., tile].unbind())
            diagonal = queries.start - keys.start
            out.own.copy_(e.diagonal(diagonal, -2, -1))
            out.previous[..., int(diagonal == 0) :] = e.diagonal(diagonal - 1, -2, -1)
            if keys.start == 0:
                out.first.copy_(e[..., 0])
            prompt.sum(e, keys, out.prompt)
            if cells is not None and maps is not None:
                cells.add(maps, e, out.share(problem.sinks) / out.total, queries, keys)

    def _hide(self, tile: Tensor, window: int, value: float) -> None:
        """Overwrite the two corners of `tile` [..., rows, keys] that its rows cannot see."""
        rows, keys = tile.shape[-2:]
        tile[..., -rows:].masked_fill_(self.future[:rows, :rows], value)
        if (stale := keys - window) > 0:
            tile[..., -stale:, :stale].masked_fill_(~self.future[:stale, :stale], value)


class _Prompt:
    """Sums rows over the prompt, with a mask only where the sequences' prompts differ."""

    def __init__(self, problem: AttentionProblem) -> None:
        self.lengths = problem.prompt_lengths
        self.shortest, self.longest = _bounds(self.lengths, problem.k.shape[2])

    def sum(self, e: Tensor, keys: slice, out: Tensor) -> None:
        """Sum `e` [batch, heads, rows, keys] into `out` [batch, heads, rows], which holds zeros."""
        if self.lengths is None:
            return
        shared, some = (min(max(n, keys.start), keys.stop) for n in (self.shortest, self.longest))
        if shared > keys.start:
            torch.sum(e[..., : shared - keys.start], -1, out=out)
        if some > shared:
            inside = torch.arange(shared, some, device=e.device) < self.lengths.view(-1, 1, 1, 1)
            out += (e[..., shared - keys.start : some - keys.start] * inside).sum(-1)


class _Cells:
    """Averages tiles into maps, by products with each position's weight in each cell."""

    def __init__(self, problem: AttentionProblem, grid: int) -> None:
        self.grid = grid
        self.shortest, self.longest = _length_bounds(problem)
        self.lengths = problem.sequence_lengths().view(-1, 1, 1, 1)
        cell = torch.arange(grid, device=problem.q.device)
        start, stop = cell * self.lengths // grid, ((cell + 1) * self.lengths + grid - 1) // grid
        position = torch.arange(self.longest, device=cell.device)[:, None]
        inside = ((position >= start) & (position < stop)).to(problem.working_dtype())
        self.weights = inside.div_((stop - start).clamp(min=1))  # [batch, 1, positions, grid]

    def add(self, maps: Tensor, e: Tensor, norm: Tensor, queries: slice, keys: slice) -> None:
        """Add the weights `e` [batch, heads, rows, keys] times `norm` [batch, heads, rows]."""
        if queries.stop > self.shortest:  # padding may hold NaN, which a zero weight would keep
            padding = torch.arange(queries.start, queries.stop, device=e.device) >= self.lengths
            e.masked_fill_(padding.mT, 0)
            norm = norm.masked_fill(padding[:, 0], 0)
        down, across = self._touched(queries), self._touched(keys)
        strips = (self.weights[:, :, queries, down].mT * norm[:, :, None]) @ e
        pooled = strips.flatten(1, 2) @ self.weights[:, 0, keys, across]
        maps[:, :, down, across] += pooled.unflatten(1, strips.shape[1:3])

    def _touched(self, positions: slice) -> slice:
        """The cells that these positions fall in, for any of the sequences."""
        stop = -(-positions.stop * self.grid // max(self.shortest, 1))
        return slice(positions.start * self.grid // self.longest, min(stop, self.grid))


def _scores(q: Tensor, k: Tensor, out: Tensor) -> None:
    """Write q · k to `out` [batch, heads, rows, keys], with one product for each key head."""
    batch, kv_heads, keys, dim = k.shape
    q, out = q.reshape(batch, kv_heads, -1, dim), out.view(batch, kv_heads, -1, keys)
    if k.is_cpu and k.stride(0) != kv_heads * k.stride(1):
        for i in range(batch):  # merging the two axes would copy k, which costs more than this
            torch.bmm(q[i], k[i].mT, out=out[i])
    else:
        torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT, out=out.flatten(0, 1))


def _bounds(counts: Tensor | None, tokens: int) -> tuple[int, int]:
    """Bounds on `counts` [batch]. They are tight only on the CPU, where looking costs no wait."""
    if counts is None or not counts.is_cpu:
        return 0, tokens
    values = counts.tolist()
    return min(values), max(values)


def _length_bounds(problem: AttentionProblem) -> tuple[int, int]:
    tokens = problem.k.shape[2]
    return (tokens, tokens) if problem.lengths is None else _bounds(problem.lengths, tokens)


def _select_sequences(problem: AttentionProblem, chosen: slice) -> AttentionProblem:
    lengths, prompt_lengths = problem.lengths, problem.prompt_lengths
    return replace(
        problem,
        q=problem.q[chosen],
        k=problem.k[chosen],
        lengths=None if lengths is None else lengths[chosen],
        prompt_lengths=None if prompt_lengths is None else prompt_lengths[chosen],
    )


def _select_heads(problem: AttentionProblem, heads: slice, kv_heads: slice) -> AttentionProblem:
    sinks = None if problem.sinks is None else problem.sinks[heads]
    return replace(problem, q=problem.q[:, heads], k=problem.k[:, kv_heads], sinks=sinks)


def _slices(total: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, total)) for start in range(0, total, step))
