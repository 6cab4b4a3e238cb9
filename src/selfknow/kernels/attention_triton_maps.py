"""The Triton kernel for pooled maps: a second pass, once each row's denominator is known.

A program owns a square of cells and visits the positions under it, so nothing is added atomically
and results repeat exactly. Products with 0/1 matrices do the pooling, on the tensor cores.
"""

from __future__ import annotations

from selfknow.kernels.attention_triton_rows import load_vectors
from selfknow.kernels.triton_support import jit, tl


@jit()
def _cell_bounds(
    cell: tl.tensor, length: tl.tensor, grid: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The positions at which these cells start and stop. Cells past the grid copy the last."""
    i = tl.minimum(cell, grid - 1)
    whole, rest = length // grid, length % grid  # i · length itself could overflow
    return i * whole + i * rest // grid, (i + 1) * whole + tl.cdiv((i + 1) * rest, grid)


@jit("heads", "group", "rows", "tokens", "window", "grid")
def maps_kernel(
    Q: tl.tensor,  # [batch, heads, rows, DIM]
    K: tl.tensor,  # [batch, heads / group, tokens, DIM]
    Lengths: tl.tensor,  # [batch] or None
    LogNorms: tl.tensor,  # [batch, heads, rows], from `row_stats_kernel`
    Maps: tl.tensor,  # out: [batch, heads, grid, grid]
    grid: tl.tensor,
    q_batch_stride: tl.tensor,
    q_head_stride: tl.tensor,
    q_stride: tl.tensor,
    k_batch_stride: tl.tensor,
    k_head_stride: tl.tensor,
    k_stride: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    rows: tl.tensor,
    tokens: tl.tensor,
    window: tl.tensor,
    scale: tl.tensor,  # includes log2(e)
    DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    """One program writes CELLS x CELLS cells of one head's map."""
    side = tl.cdiv(grid, CELLS)
    batch_head = (tl.program_id(0) // (side * side)).to(tl.int64)
    square = side * side - 1 - tl.program_id(0) % (side * side)
    batch, head = batch_head // heads, batch_head % heads
    Q += batch * q_batch_stride + head * q_head_stride
    K += batch * k_batch_stride + head // group * k_head_stride
    LogNorms += batch_head * rows

    length = tokens
    if Lengths is not None:
        length = tl.minimum(tl.maximum(tl.load(Lengths + batch), 0), tokens).to(tl.int32)
    y, x = square // side * CELLS, square % side * CELLS
    down, across = y + tl.arange(0, CELLS), x + tl.arange(0, CELLS)
    row_start, row_stop = _cell_bounds(down, length, grid)
    key_start, key_stop = _cell_bounds(across, length, grid)
    left, right = _cell_bounds(x, length, grid)[0], _cell_bounds(x + CELLS - 1, length, grid)[1]
    first_row = tl.maximum(tl.maximum(_cell_bounds(y, length, grid)[0], tokens - rows), left)
    bottom = tl.minimum(_cell_bounds(y + CELLS - 1, length, grid)[1], right + window - 1)

    pooled = tl.zeros([CELLS, CELLS], tl.float32)
    for top in range(first_row, bottom, BLOCK_M):
        # Positions past the bottom repeat the last row, and are dropped when rows are pooled.
        tile = top + tl.arange(0, BLOCK_M)
        position = tl.minimum(tile, bottom - 1)
        q = load_vectors(Q, position - (tokens - rows), q_stride, DIM, BLOCK_D)
        # Weights are scaled by 2^14, so that float16 keeps the small ones.
        log_norm = tl.load(LogNorms + position - (tokens - rows)) - 14.0
        last = tl.minimum(top + BLOCK_M, bottom) - 1
        stop = tl.minimum(right, last + 1)

        sums = tl.zeros([BLOCK_M, CELLS], tl.float32)
        for first in range(tl.maximum(left, top - window + 1), stop, BLOCK_N):
            key = first + tl.arange(0, BLOCK_N)
            k = load_vectors(K, tl.minimum(key, stop - 1), k_stride, DIM, BLOCK_D)
            logits = tl.dot(q, tl.trans(k), input_precision="tf32x3") * scale - log_norm[:, None]
            if (first + BLOCK_N - 1 > top) | (first <= last - window):
                age = position[:, None] - key[None, :]
                logits = tl.where((age >= 0) & (age < window), logits, -float("inf"))
            weights = tl.exp2(logits)
            if q.dtype != tl.float32:
                weights = weights.to(tl.float16)  # bfloat16 would be too coarse
            under = (key[:, None] >= key_start[None, :]) & (key[:, None] < key_stop[None, :])
            sums = tl.dot(weights, under.to(weights.dtype), sums, input_precision="tf32x3")

        inside = tile[None, :] >= row_start[:, None]
        inside &= tile[None, :] < tl.minimum(row_stop, bottom)[:, None]
        pooled = tl.dot(inside.to(tl.float32), sums, pooled, input_precision="tf32x3")

    height, width = (row_stop - row_start).to(tl.float32), (key_stop - key_start).to(tl.float32)
    pooled /= tl.maximum(height[:, None] * width[None, :], 1.0) * 16384.0
    Maps += (batch_head * grid + down[:, None]) * grid + across[None, :]
    tl.store(Maps, pooled, (down[:, None] < grid) & (across[None, :] < grid))
