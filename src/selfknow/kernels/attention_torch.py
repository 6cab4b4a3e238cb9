"""`pool_attention` in plain torch, a tile of query rows at a time.

A tile holds whole rows of scores, so no running softmax is needed. On the CPU it is small enough
to stay in cache through the few passes that read it. The weights are never normalised in full:
with x = score - max and e = exp(x), a row needs only Σe, Σe·x and a few single entries.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from selfknow.kernels.attention_problem import ROW_STATS, AttentionProblem, PooledAttention

# exp() is many times slower on a CPU where it underflows, and e^-60 adds nothing to a sum of 1.
EXP_FLOOR = -60.0

_CPU_TILE_ROWS, _CPU_TILE_SCORES = 128, 1 << 18  # the scores are per thread
_DEVICE_TILE_ROWS, _DEVICE_TILE_SCORES = 1024, 1 << 26


def pool_torch(problem: AttentionProblem) -> PooledAttention:
    batch, heads, rows, _ = problem.q.shape
    kv_heads, tokens = problem.k.shape[1:3]
    group, grid, device = heads // kv_heads, problem.grid, problem.q.device

    row_stats = problem.q.new_zeros(batch, heads, rows, len(ROW_STATS), dtype=torch.float32)
    maps = None if grid is None else row_stats.new_zeros(batch, heads, grid, grid)
    tiler = _Tiler(problem)
    with torch.autocast(device.type, enabled=False):
        for sequences in _slices(batch, tiler.sequences):
            part = _select_sequences(problem, sequences)
            cells = None if grid is None else _Cells(part, grid)
            for kv in _slices(kv_heads, tiler.kv_heads):
                served = slice(kv.start * group, kv.stop * group)
                tiler.pool(
                    _select_heads(part, served, kv),
                    cells,
                    row_stats[sequences, served],
                    None if maps is None else maps[sequences, served],
                )
    if problem.lengths is not None:
        position = torch.arange(tokens - rows, tokens, device=device)
        row_stats.masked_fill_(position[:, None] >= problem.lengths.view(-1, 1, 1, 1), 0)
    return PooledAttention(maps, row_stats)


class _Tiler:
    """Chooses the shape of a tile, and owns the two buffers that every tile reuses."""

    def __init__(self, problem: AttentionProblem) -> None:
        batch, heads, rows, _ = problem.q.shape
        kv_heads, tokens = problem.k.shape[1:3]
        group = heads // kv_heads
        if problem.q.is_cpu:
            height, budget = _CPU_TILE_ROWS, _CPU_TILE_SCORES * torch.get_num_threads()
        else:
            height, budget = _DEVICE_TILE_ROWS, _DEVICE_TILE_SCORES

        # Heads that share keys are stacked into one product, so together they fill the height.
        self.rows = min(rows, max(height // group, 16))
        scores = group * self.rows * min(tokens, problem.window + self.rows - 1)
        self.kv_heads = min(kv_heads, max(budget // scores, 1))
        self.sequences = min(batch, max(budget // (scores * kv_heads), 1))
        size = self.sequences * self.kv_heads * scores
        self.buffers = problem.q.new_empty(2, size, dtype=problem.working_dtype())
        self.future = problem.q.new_ones(self.rows, self.rows, dtype=torch.bool).triu_(1)

    def pool(
        self, problem: AttentionProblem, cells: _Cells | None, stats: Tensor, maps: Tensor | None
    ) -> None:
        """Fill `stats` [batch, heads, R, 5] and add to `maps`, for one tile's worth of heads."""
        batch, heads, rows, _ = problem.q.shape
        offset = problem.k.shape[2] - rows
        rows = max(_length_bounds(problem)[1] - offset, 0)
        k = problem.k.to(self.buffers.dtype).flatten(0, 1).contiguous()
        prompt = _Prompt(problem)

        for tile in _slices(rows, self.rows):
            queries = slice(offset + tile.start, offset + tile.stop)
            keys = slice(max(queries.start - problem.window + 1, 0), queries.stop)
            shape = (batch, heads, tile.stop - tile.start, keys.stop - keys.start)
            x, e = self.buffers[:, : shape[0] * shape[1] * shape[2] * shape[3]].view(2, *shape)

            q = problem.q[:, :, tile].to(k.dtype).reshape(len(k), -1, k.shape[-1])
            x.view(len(k), -1, shape[3]).baddbmm_(q, k[:, keys].mT, beta=0, alpha=problem.scale)
            self._hide(x, problem.window, -torch.inf)
            peak = x.amax(-1, keepdim=True)
            torch.exp(x.sub_(peak).clamp_(min=EXP_FLOOR), out=e)
            self._hide(e, problem.window, 0.0)

            total = e.sum(-1)
            entropy = total.log() - x.mul_(e).sum(-1) / total
            norm = total.reciprocal()
            if problem.sinks is not None:
                # The keys keep a share of the mass, which scales every weight.
                share = (peak[..., 0] + total.log() - problem.sinks[:, None]).sigmoid()
                entropy = share * entropy + torch.special.entr(share)
                norm *= share

            out, diagonal = stats[:, :, tile], queries.start - keys.start
            if keys.start == 0:
                out[..., 1] = e[..., 0]
            if problem.prompt_lengths is not None:
                out[..., 2] = prompt.mass(e, keys)
            out[..., 3] = e.diagonal(diagonal, -2, -1)
            out[..., int(diagonal == 0) :, 4] = e.diagonal(diagonal - 1, -2, -1)
            out *= norm[..., None]
            out[..., 0] = entropy
            if cells is not None and maps is not None:
                cells.add(maps, e, norm, queries, keys)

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

    def mass(self, e: Tensor, keys: slice) -> Tensor:
        """[batch, heads, rows] from `e` [batch, heads, rows, keys]."""
        shared, some = (min(max(n, keys.start), keys.stop) for n in (self.shortest, self.longest))
        mass = e[..., : shared - keys.start].sum(-1)
        if self.lengths is not None and some > shared:
            inside = torch.arange(shared, some, device=e.device) < self.lengths.view(-1, 1, 1, 1)
            mass += (e[..., shared - keys.start : some - keys.start] * inside).sum(-1)
        return mass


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
