"""`paged_row_stats`: attention statistics of each sequence's newest token, from paged keys."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from selfknow.kernels.backends import choose_backend


@dataclass
class PagedProblem:
    """One query a sequence, at its last position. Every tensor is on one device.

    Attributes:
        q: [batch, heads, d].
        keys: [pages, kv_heads, page size, d], with any strides.
        pages: [batch, pages a sequence]. Those past its length or before its window may hold
            anything, but must exist.
        lengths: [batch], each 1 or more, and `prompt_lengths` likewise.
        window: How many keys a query sees, its own included.
        sinks: [heads]. They, and `softcap`, are as in `pool_attention`.
    """

    q: Tensor
    keys: Tensor
    pages: Tensor
    lengths: Tensor
    prompt_lengths: Tensor
    scale: float
    window: int | None = None
    sinks: Tensor | None = None
    softcap: float | None = None


@torch.no_grad()
def paged_row_stats(problem: PagedProblem, backend: str = "auto") -> Tensor:
    """[batch, heads, 5] in float32, as `PooledAttention.row_stats`. It never waits on a device."""
    if backend_for(problem.q, backend) == "triton":
        from selfknow.kernels.paged_triton import paged_triton  # Triton is slow to import

        return paged_triton(problem)
    return _reference(problem)


def backend_for(q: Tensor, backend: str = "auto") -> str:
    return choose_backend(backend, q, _probe, q.shape[2])


def _reference(problem: PagedProblem) -> Tensor:
    keys = problem.keys[problem.pages.long()].transpose(1, 2).flatten(2, 3).float()
    q = problem.q.float().unflatten(1, (keys.shape[1], -1))
    scores = (q * problem.scale @ keys.mT).flatten(1, 2)
    if problem.softcap:
        scores = problem.softcap * torch.tanh(scores / problem.softcap)
    key = torch.arange(scores.shape[2], device=q.device)
    age = problem.lengths[:, None, None] - 1 - key
    scores = scores.masked_fill((age < 0) | (age >= (problem.window or len(key))), -torch.inf)
    norm = scores.logsumexp(dim=-1, keepdim=True)
    if problem.sinks is not None:
        norm = norm.logaddexp(problem.sinks.float()[:, None])
    weights = (scores - norm).exp()
    chosen = key == 0, key < problem.prompt_lengths[:, None, None], age == 0, age == 1
    terms = [torch.special.entr(weights), *(weights * each for each in chosen)]
    return torch.stack([each.sum(dim=-1) for each in terms], dim=-1)


def _probe(device: torch.device, dtype: torch.dtype, dim: int) -> list[tuple[Tensor, Tensor]]:
    """Triton's and torch's results on a small input that uses every feature."""
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 4, dim), (40, 2, 16, dim), (4,)
    q, keys, sinks = (torch.randn(s, generator=generator).to(device, dtype) for s in shapes)
    pages = torch.randperm(40, generator=generator).view(2, 20).to(device, torch.int32)
    lengths, prompts = torch.tensor([[300, 77], [140, 9]], dtype=torch.int32, device=device)
    problem = PagedProblem(q, keys, pages, lengths, prompts, dim**-0.5, 280, sinks)
    got, expected = paged_row_stats(problem, "triton"), _reference(problem)
    return list(zip(got.unbind(-1), expected.unbind(-1), strict=True))
