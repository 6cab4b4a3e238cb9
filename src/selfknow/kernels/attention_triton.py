"""`pool_attention` in Triton: picks tile sizes, then launches one kernel, or two for maps."""

from __future__ import annotations

import math

import torch

from selfknow.kernels.attention_problem import ROW_STATS, AttentionProblem, PooledAttention
from selfknow.kernels.attention_triton_maps import maps_kernel
from selfknow.kernels.attention_triton_rows import row_stats_kernel
from selfknow.kernels.triton_support import INTERPRETED, launch, require_triton


def pool_triton(problem: AttentionProblem) -> PooledAttention:
    require_triton(problem.q)
    q, k = (x if x.stride(3) == 1 else x.contiguous() for x in (problem.q, problem.k))
    if INTERPRETED and q.dtype == torch.bfloat16:  # the interpreter multiplies it wrongly
        q, k = q.float(), k.float()
    batch, heads, rows, dim = q.shape
    _, kv_heads, tokens, _ = k.shape
    grid, lengths, scale = problem.grid, problem.lengths, problem.scale / math.log(2)
    shared = (*q.stride()[:3], *k.stride()[:3], heads, heads // kv_heads, rows, tokens)
    shared += (problem.window,)
    block_d = max(1 << (dim - 1).bit_length(), 16)

    stats = q.new_empty((batch, heads, rows, len(ROW_STATS)), dtype=torch.float32)
    log_norms = None if grid is None else stats.new_empty((batch, heads, rows))
    tiles = _row_tiles(rows, block_d, q.dtype)
    programs = batch * heads * math.ceil(rows / tiles["BLOCK_M"])
    tensors = (q, k, lengths, problem.prompt_lengths, problem.sinks, stats, log_norms)
    launch(row_stats_kernel, programs, *tensors, *shared, scale, dim, block_d, **tiles)
    if grid is None:
        return PooledAttention(None, stats)

    maps = stats.new_empty((batch, heads, grid, grid))
    tiles = _map_tiles(block_d, q.dtype)
    programs = batch * heads * math.ceil(grid / tiles["CELLS"]) ** 2
    inputs = (q, k, lengths, log_norms, maps, grid)
    launch(maps_kernel, programs, *inputs, *shared, scale, dim, block_d, **tiles)
    return PooledAttention(maps, stats)


def _row_tiles(rows: int, block_d: int, dtype: torch.dtype) -> dict[str, int]:
    """For an H100 (see docs/kernels.md), among the sizes that fit smaller GPUs' shared memory."""
    if block_d > 128 or dtype == torch.float32:
        return _tiles(64 if rows > 32 and block_d <= 128 else 16, 32, warps=4, stages=2)
    if rows <= 32:
        return _tiles(16, 128, warps=4, stages=3)
    return _tiles(128, 64, warps=8, stages=3) if block_d > 64 else _tiles(64, 64, warps=4, stages=3)


def _map_tiles(block_d: int, dtype: torch.dtype) -> dict[str, int]:
    if block_d > 128 or dtype == torch.float32:
        return _tiles(64 if block_d <= 128 else 16, 32, warps=4, stages=2) | {"CELLS": 16}
    return _tiles(128, 64, warps=4, stages=3) | {"CELLS": 16}


def _tiles(rows: int, keys: int, warps: int, stages: int) -> dict[str, int]:
    return {"BLOCK_M": rows, "BLOCK_N": keys, "num_warps": warps, "num_stages": stages}
