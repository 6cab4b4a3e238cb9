"""`paged_row_stats` in Triton. Each key is read once, for all the heads that share it.

The running sums are those of `attention_triton_rows`, in base e.
"""

from __future__ import annotations

import torch
from torch import Tensor

from selfknow.kernels.attention_problem import ROW_STATS
from selfknow.kernels.paged import PagedProblem
from selfknow.kernels.triton_support import INTERPRETED, jit, launch, require_triton, tl


def paged_triton(problem: PagedProblem) -> Tensor:
    require_triton(problem.q)
    q, keys, pages = problem.q.contiguous(), problem.keys, problem.pages
    if INTERPRETED and q.dtype == torch.bfloat16:  # the interpreter multiplies it wrongly
        q, keys = q.float(), keys.float()
    (batch, heads, dim), (_, kv_heads, page, _) = q.shape, keys.shape
    stats = q.new_empty((batch, heads, len(ROW_STATS)), dtype=torch.float32)
    block_h, block_d = (max(1 << (n - 1).bit_length(), 16) for n in (heads // kv_heads, dim))
    launch(
        paged_kernel,
        batch * kv_heads,
        *(q, keys, pages, problem.lengths, problem.prompt_lengths, problem.sinks, stats),
        *(*keys.stride(), pages.stride(0), problem.window or 1 << 30, problem.scale),
        SOFTCAP=problem.softcap or 0.0,
        KV_HEADS=kv_heads,
        GROUP=heads // kv_heads,
        PAGE=page,
        DIM=dim,
        BLOCK_H=block_h,
        BLOCK_D=block_d,
        BLOCK_N=32 if block_d > 128 or q.dtype == torch.float32 else 64,
        num_warps=8 if q.dtype == torch.float32 else 4,
        num_stages=3,
    )
    return stats


@jit()
def _scores(
    q: tl.tensor,
    K: tl.tensor,  # [1, BLOCK_D] pointers, at one head of page 0
    Pages: tl.tensor,
    key: tl.tensor,
    seen: tl.tensor,
    page_stride: tl.tensor,
    key_stride: tl.tensor,
    scale: tl.tensor,
    SOFTCAP: tl.constexpr,
    PAGE: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> tl.tensor:
    """[BLOCK_H, len(key)]. A key that is not `seen` is never read, and scores far too low."""
    page = tl.load(Pages + key // PAGE, seen, other=0).to(tl.int64)
    at = page * page_stride + key % PAGE * key_stride
    wanted = seen[:, None] & (tl.arange(0, BLOCK_D) < DIM)[None, :]
    k = tl.load(K + at[:, None], wanted, other=0.0)
    scores = tl.dot(q, tl.trans(k), input_precision="tf32x3") * scale
    if SOFTCAP > 0:
        scores = SOFTCAP * (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1)
    return tl.where(seen[None, :], scores, -1e30)


@jit("pages_stride", "window")
def paged_kernel(
    Q: tl.tensor,  # [batch, heads, DIM]
    K: tl.tensor,  # [pages, KV_HEADS, PAGE, DIM]
    Pages: tl.tensor,  # [batch, pages a sequence]
    Lengths: tl.tensor,  # [batch]
    PromptLengths: tl.tensor,  # [batch]
    Sinks: tl.tensor,  # [heads] or None
    Stats: tl.tensor,  # out: [batch, heads, 5]
    page_stride: tl.tensor,
    head_stride: tl.tensor,
    key_stride: tl.tensor,
    channel_stride: tl.tensor,
    pages_stride: tl.tensor,
    window: tl.tensor,
    scale: tl.tensor,
    SOFTCAP: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    PAGE: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """One program takes one key head of one sequence."""
    program = tl.program_id(0).to(tl.int64)
    sequence, kv_head = program // KV_HEADS, program % KV_HEADS
    member, channel = tl.arange(0, BLOCK_H), tl.arange(0, BLOCK_D)[None, :]
    row, real = program * GROUP + member, member < GROUP
    q = tl.load(Q + row[:, None] * DIM + channel, real[:, None] & (channel < DIM), other=0.0)
    K += kv_head * head_stride + channel * channel_stride
    Pages += sequence * pages_stride
    length = tl.load(Lengths + sequence).to(tl.int32)
    prompt_length = tl.load(PromptLengths + sequence)
    oldest = tl.maximum(length - window, 0)

    peak = tl.full([BLOCK_H], -1e30, tl.float32)
    total = tl.zeros([BLOCK_H], tl.float32)
    moment = tl.zeros([BLOCK_H], tl.float32)
    prompt = tl.zeros([BLOCK_H], tl.float32)
    for first in tl.range(oldest, length, BLOCK_N):
        key = first + tl.arange(0, BLOCK_N)
        scores = _scores(
            q,
            K,
            Pages,
            key,
            key < length,
            page_stride,
            key_stride,
            scale,
            SOFTCAP,
            PAGE,
            DIM,
            BLOCK_D,
        )
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        x, shift = scores - new_peak[:, None], peak - new_peak
        e, decay = tl.exp(x), tl.exp(shift)
        moment = decay * moment + decay * shift * total + tl.sum(e * x, 1)
        total = decay * total + tl.sum(e, 1)
        prompt = decay * prompt + tl.sum(tl.where(key[None, :] < prompt_length, e, 0.0), 1)
        peak = new_peak

    excess = tl.log(total)  # the logarithm of the denominator, less the peak
    if Sinks is not None:
        sink = tl.load(Sinks + kv_head * GROUP + member, real, other=0.0).to(tl.float32) - peak
        larger = tl.maximum(excess, sink)
        excess = larger + tl.log(tl.exp(excess - larger) + tl.exp(sink - larger))
    entropy = tl.exp(-excess) * (total * excess - moment)
    Stats += row * 5
    tl.store(Stats, tl.where(entropy < 0, 0.0, entropy), real)
    tl.store(Stats + 2, prompt * tl.exp(-excess), real)

    # One more tile holds the first key, the query's own and the one before, each in its column.
    column = tl.arange(0, BLOCK_N)
    stored = (column == 1) | (column == 3) | (column == 4)
    named = tl.where(column == 1, 0, length + 2 - column)
    seen = stored & (named >= oldest)
    found = _scores(
        q, K, Pages, named, seen, page_stride, key_stride, scale, SOFTCAP, PAGE, DIM, BLOCK_D
    )
    masses = tl.exp(found - (peak + excess)[:, None])
    tl.store(Stats[:, None] + column[None, :], masses, real[:, None] & stored[None, :])
