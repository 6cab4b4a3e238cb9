"""The sums behind a softmax and its entropy, in blocks of rows that stay in the CPU's cache."""

from __future__ import annotations

import math

import torch
from torch import Tensor

# exp() is many times slower on a CPU where it underflows, and e^-60 adds nothing to a sum of 1.
# The floor also turns -inf, whose e·x would be NaN, into a negligible term.
_FLOOR = -60.0
# torch.exp goes through MKL, which is slow on AMD processors. torch.exp2 does not.
_LOG2_E = math.log2(math.e)

_CPU_BLOCK = 1 << 17  # logits per thread
_DEVICE_BLOCK = 1 << 26


def softmax_sums(logits: Tensor, overwrite: bool = False) -> Tensor:
    """With x = logit - peak and e = exp(x), each row's entropy is log Σe - Σe·x / Σe.

    Args:
        logits: [N, V], with N > 0.
        overwrite: Leave e in `logits`, which must then be float32 or wider.

    Returns:
        [3, N, 1]: the peak, Σe and Σe·x, in float32 or wider.
    """
    count, width = logits.shape
    dtype = torch.promote_types(logits.dtype, torch.float32)
    budget = _CPU_BLOCK * torch.get_num_threads() if logits.is_cpu else _DEVICE_BLOCK
    step = min(count, max(budget // width, 1))
    x = logits.new_empty(step, width, dtype=dtype)
    e = x if overwrite else torch.empty_like(x)
    sums = logits.new_empty(3, count, 1, dtype=dtype)

    parts = (logits, *sums.unbind())
    blocks = [parts] if step == count else zip(*(part.split(step) for part in parts), strict=True)
    for block, peak, total, moment in blocks:
        if block.shape[0] < step:
            x, e = x[: block.shape[0]], e[: block.shape[0]]
        if overwrite:
            e = block
        elif block.dtype != dtype or block.stride(1) != 1:
            block = x.copy_(block)
        torch.amax(block, -1, keepdim=True, out=peak)
        torch.sub(block, peak, out=x).clamp_(min=_FLOOR).mul_(_LOG2_E)
        torch.sum(torch.exp2(x, out=e), -1, keepdim=True, out=total)
        torch.sum(x.mul_(e), -1, keepdim=True, out=moment)
    sums[2] /= _LOG2_E
    return sums
