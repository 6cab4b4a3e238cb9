"""`logit_stats`: checks its arguments and hands them to a back end."""

from __future__ import annotations

import torch
from torch import Tensor

from selfknow.errors import SelfKnowError
from selfknow.kernels.backends import FLOAT_DTYPES, choose_backend
from selfknow.kernels.logits_reference import logit_stats_reference
from selfknow.kernels.logits_torch import logit_stats_torch


@torch.no_grad()
def logit_stats(logits: Tensor, targets: Tensor, backend: str = "auto") -> Tensor:
    """Summarise the softmax of each row of logits. No gradient flows.

    Args:
        logits: [N, V]. -inf rules a token out. A row with NaN, +inf or only -inf gives NaN.
        targets: [N] int64 token ids. One outside the vocabulary is an error on the CPU. Elsewhere
            looking would stall the device, so its log-probability is NaN.
        backend: "reference", "torch", "triton", or "auto" for the fastest that works.

    Returns:
        [N, 3] float32: the target's log-probability, the entropy in nats, and the top
        log-probability.
    """
    _check(logits, targets)
    backend = choose_backend(backend, logits, _probe)
    if logits.shape[0] == 0:
        return logits.new_zeros(0, 3, dtype=torch.float32)
    return _run(logits, targets.to(logits.device, torch.int64), backend)


def _run(logits: Tensor, targets: Tensor, backend: str) -> Tensor:
    if backend == "triton":
        from selfknow.kernels.logits_triton import logit_stats_triton  # Triton is slow to import

        return logit_stats_triton(logits, targets)
    compute = logit_stats_torch if backend == "torch" else logit_stats_reference
    if logits.is_cpu:
        return compute(logits, targets)
    known = targets.clamp(0, logits.shape[1] - 1)
    stats = compute(logits, known)
    stats[:, 0].masked_fill_(known != targets, torch.nan)
    return stats


def _probe(device: torch.device, dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
    """Triton's and torch's results on a small input."""
    logits = 3 * torch.randn(3, 20_000, generator=torch.Generator().manual_seed(0), device="cpu")
    logits[0, :10_000] = -torch.inf
    logits, targets = logits.to(device, dtype), torch.tensor([19_999, 0, 77], device=device)
    return [(_run(logits, targets, "triton"), _run(logits, targets, "torch"))]


def _check(logits: Tensor, targets: Tensor) -> None:
    if not isinstance(logits, Tensor) or logits.dtype not in FLOAT_DTYPES:
        raise SelfKnowError("logits must be a floating-point tensor.")
    if not isinstance(targets, Tensor) or targets.dtype not in (torch.int64, torch.int32):
        raise SelfKnowError("targets must be an int64 tensor of token ids.")
    if logits.ndim != 2 or logits.shape[1] == 0 or targets.shape != logits.shape[:1]:
        raise SelfKnowError(
            f"Expected logits [N, V] with V > 0 and targets [N], but got {list(logits.shape)} "
            f"and {list(targets.shape)}."
        )
    if targets.is_cpu and targets.numel():
        for target in map(int, targets.aminmax()):
            if not 0 <= target < logits.shape[1]:
                raise SelfKnowError(
                    f"Target {target} is outside the vocabulary of {logits.shape[1]} tokens."
                )
