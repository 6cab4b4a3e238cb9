"""`logit_stats` in Triton: one program a row, which reads each logit once."""

from __future__ import annotations

import torch
from torch import Tensor

from selfknow.kernels.triton_support import jit, launch, require_triton, tl

_TILES = {"LANES": 1024, "WIDTH": 8, "num_warps": 32}


def logit_stats_triton(logits: Tensor, targets: Tensor) -> Tensor:
    require_triton(logits)
    count, vocab = logits.shape
    stats = logits.new_empty((count, 3), dtype=torch.float32)
    tensors = (logits, targets.contiguous(), stats)
    launch(logit_stats_kernel, count, *tensors, *logits.stride(), vocab, **_TILES)
    return stats


@jit()
def logit_stats_kernel(
    Logits: tl.tensor,  # [N, vocab]
    Targets: tl.tensor,  # [N]
    Stats: tl.tensor,  # out: [N, 3]
    row_stride: tl.tensor,
    stride: tl.tensor,
    vocab: tl.tensor,
    LANES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Each lane keeps its own running softmax, so that threads meet only once, at the end.

    With x = logit - peak and e = exp(x), `total` is Σe and `moment` is Σe·x.
    """
    row = tl.program_id(0).to(tl.int64)
    Logits += row * row_stride
    tile = tl.arange(0, LANES)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    peak = tl.full([LANES], -1e30, tl.float32)
    total = tl.zeros([LANES], tl.float32)
    moment = tl.zeros([LANES], tl.float32)
    for first in range(0, vocab, LANES * WIDTH):
        token = first + tile
        logits = tl.load(Logits + token.to(tl.int64) * stride, token < vocab, other=-float("inf"))
        logits = logits.to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(logits, 1))
        x = logits - new_peak[:, None]
        e = tl.exp(x)
        shift = peak - new_peak
        decay = tl.exp(shift)
        moment = decay * moment + decay * shift * total + tl.sum(e * tl.maximum(x, -1e30), 1)
        total = decay * total + tl.sum(e, 1)
        peak = new_peak

    top = tl.max(peak)
    decay = tl.exp(peak - top)
    moment_sum = tl.sum(decay * moment + decay * (peak - top) * total)
    total_sum = tl.sum(decay * total)
    log_total = tl.where(total_sum > 0, tl.log(total_sum), float("nan"))

    target = tl.load(Targets + row)
    known = (target >= 0) & (target < vocab)
    chosen = tl.load(Logits + tl.where(known, target, 0) * stride).to(tl.float32)
    tl.store(Stats + row * 3, tl.where(known, chosen - top - log_total, float("nan")))
    tl.store(Stats + row * 3 + 1, log_total - moment_sum / total_sum)
    tl.store(Stats + row * 3 + 2, -log_total)
