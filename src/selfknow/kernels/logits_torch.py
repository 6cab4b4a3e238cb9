"""`logit_stats` in plain torch, in blocks of rows that stay in the CPU's cache."""

from __future__ import annotations

import torch
from torch import Tensor

from selfknow.kernels.attention_torch import EXP_FLOOR

_CPU_BLOCK_LOGITS = 1 << 17  # per thread
_DEVICE_BLOCK_LOGITS = 1 << 25


def logit_stats_torch(logits: Tensor, targets: Tensor) -> Tensor:
    """With x = logit - max and e = exp(x), the entropy is log Σe - Σe·x / Σe."""
    count, vocab = logits.shape
    budget = _CPU_BLOCK_LOGITS * torch.get_num_threads() if logits.is_cpu else _DEVICE_BLOCK_LOGITS
    step = min(count, max(budget // vocab, 1))
    buffers = logits.new_empty(2, step, vocab, dtype=torch.float32)
    sums = logits.new_empty(3, count, 1, dtype=torch.float32)

    for start in range(0, count, step):
        block = logits[start : start + step]
        x, e = buffers[:, : len(block)]
        peak, total, moment = sums[:, start : start + step]
        if block.dtype != torch.float32 or block.stride(1) != 1:
            block = x.copy_(block)
        torch.amax(block, -1, keepdim=True, out=peak)
        torch.sub(block, peak, out=x).clamp_(min=EXP_FLOOR)  # the floor also avoids 0 · -inf
        torch.sum(torch.exp(x, out=e), -1, keepdim=True, out=total)
        torch.sum(x.mul_(e), -1, keepdim=True, out=moment)

    peak, total, moment = sums
    log_total = total.log()
    chosen = logits.gather(-1, targets[:, None]).float()
    return torch.cat([chosen - peak - log_total, log_total - moment / total, -log_total], dim=-1)
