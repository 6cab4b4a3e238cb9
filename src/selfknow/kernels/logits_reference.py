"""The definition of `logit_stats`."""

from __future__ import annotations

import torch
from torch import Tensor


def logit_stats_reference(logits: Tensor, targets: Tensor) -> Tensor:
    log_probs = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
    chosen = log_probs.gather(-1, targets[:, None])[:, 0]
    entropy = torch.special.entr(log_probs.exp()).sum(-1)
    return torch.stack([chosen, entropy, log_probs.amax(-1)], dim=-1).float()
