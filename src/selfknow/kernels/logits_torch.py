"""`logit_stats` in plain torch, with no second copy of the logits."""

from __future__ import annotations

import torch
from torch import Tensor

from selfknow.kernels.softmax_sums import softmax_sums


def logit_stats_torch(logits: Tensor, targets: Tensor) -> Tensor:
    peak, total, moment = softmax_sums(logits).unbind()
    log_total = total.log()
    chosen = logits.gather(-1, targets[:, None]) - peak - log_total
    return torch.cat([chosen, log_total - moment / total, -log_total], dim=-1).float()
