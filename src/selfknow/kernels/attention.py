"""`pool_attention`: checks its arguments and hands them to a back end."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import torch
from torch import Tensor

from selfknow.errors import SelfKnowError
from selfknow.kernels.attention_problem import ROW_STATS, AttentionProblem, PooledAttention
from selfknow.kernels.attention_reference import pool_reference
from selfknow.kernels.attention_torch import pool_torch
from selfknow.kernels.backends import FLOAT_DTYPES, choose_backend


@torch.no_grad()
def pool_attention(
    q: Tensor,
    k: Tensor,
    grid: int | None,
    scale: float | None = None,
    lengths: Tensor | Sequence[int] | None = None,
    prompt_lengths: Tensor | Sequence[int] | None = None,
    sliding_window: int | None = None,
    sinks: Tensor | Sequence[float] | None = None,
    backend: str = "auto",
    softcap: float | None = None,
) -> PooledAttention:
    """Summarise the weights of causal attention, from its queries and keys. No gradient flows.

    Args:
        q: [batch, heads, R, d], the queries of positions S - R to S - 1. In the maps, the rows
            before them count as zeros.
        k: [batch, kv_heads, S, d]. Each key head serves heads / kv_heads consecutive heads.
        grid: The side of the maps, or None for no maps. Over L tokens, cell i covers positions
            floor(i L / grid) up to ceil((i + 1) L / grid), as in `adaptive_avg_pool2d`.
        scale: Multiplies q · k. 1 / sqrt(d) by default.
        lengths: [batch], the tokens in each right-padded sequence. Later rows give zeros, and
            each map covers its own sequence. S by default.
        prompt_lengths: [batch], the keys that count as prompt. 0 by default.
        sliding_window: How many keys a query sees, its own included. All by default.
        sinks: [heads], one more logit in each softmax. Its mass is left out of the results, and
            the rest is not renormalised.
        backend: "reference", "torch", "triton", or "auto" for the fastest that works.
        softcap: Each score s becomes softcap · tanh(s / softcap). The Triton kernels lack it.
    """
    _check_queries_and_keys(q, k)
    if q.dtype != k.dtype:
        dtype = torch.promote_types(q.dtype, k.dtype)
        q, k = q.to(dtype), k.to(dtype)
    batch, heads, rows, dim = q.shape
    tokens = k.shape[2]
    for name, value in (("scale", scale), ("softcap", softcap)):
        if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
            raise SelfKnowError(f"{name} must be a positive number or None, not {value!r}.")
    if softcap and backend == "triton":
        raise SelfKnowError("The triton back end has no softcap. Use auto or torch.")
    problem = AttentionProblem(
        q=q,
        k=k,
        grid=_positive("grid", grid),
        scale=dim**-0.5 if scale is None else float(scale),
        window=min(_positive("sliding_window", sliding_window) or tokens, tokens),
        lengths=_counts("lengths", lengths, k, most=tokens),
        prompt_lengths=_counts("prompt_lengths", prompt_lengths, k, most=None),
        sinks=_sinks(sinks, q),
        softcap=softcap,
    )
    backend = "torch" if softcap and backend == "auto" else backend
    backend = choose_backend(backend, q, _probe, dim, grid is not None)
    if q.numel() == 0:
        stats = q.new_zeros(batch, heads, rows, len(ROW_STATS), dtype=torch.float32)
        maps = None if grid is None else stats.new_zeros(batch, heads, grid, grid)
        return PooledAttention(maps, stats)
    return _run(problem, backend)


def _run(problem: AttentionProblem, backend: str) -> PooledAttention:
    if backend == "triton":
        from selfknow.kernels.attention_triton import pool_triton  # Triton is slow to import

        return pool_triton(problem)
    return pool_torch(problem) if backend == "torch" else pool_reference(problem)


def _probe(
    device: torch.device, dtype: torch.dtype, dim: int, with_maps: bool
) -> list[tuple[Tensor, Tensor]]:
    """Triton's and torch's results on a small input that uses every feature."""
    generator = torch.Generator().manual_seed(0)
    q, k = (torch.randn(2, n, 300, dim, generator=generator, device="cpu") for n in (2, 1))
    problem = AttentionProblem(
        q=q.to(device, dtype),
        k=k.to(device, dtype),
        grid=24 if with_maps else None,
        scale=dim**-0.5,
        window=280,
        lengths=torch.tensor([300, 77], device=device),
        prompt_lengths=torch.tensor([140, 9], device=device),
        sinks=torch.tensor([1.0, -1.0], device=device, dtype=dtype),
    )
    pairs: list[tuple[Tensor, Tensor]] = []
    for case in (problem, replace(problem, q=problem.q[:, :, -25:])):  # few rows use other tiles
        got, expected = _run(case, "triton"), _run(case, "torch")
        pairs += zip(got.row_stats.unbind(-1), expected.row_stats.unbind(-1), strict=True)
        if got.maps is not None and expected.maps is not None:
            pairs.append((got.maps, expected.maps))
    return pairs


def _check_queries_and_keys(q: Tensor, k: Tensor) -> None:
    for name, value in (("q", q), ("k", k)):
        if not isinstance(value, Tensor) or value.dtype not in FLOAT_DTYPES:
            found = value.dtype if isinstance(value, Tensor) else type(value).__name__
            raise SelfKnowError(f"{name} must be a floating-point tensor, not {found}.")
    if q.ndim != 4 or k.ndim != 4:
        fault = "both need four axes"
    elif q.shape[0] != k.shape[0]:
        fault = "their batch sizes differ"
    elif q.shape[3] != k.shape[3] or q.shape[3] == 0:
        fault = "they need the same, nonzero d"
    elif k.shape[1] == 0 or q.shape[1] % k.shape[1]:
        fault = "heads must be a multiple of kv_heads"
    elif q.shape[2] > k.shape[2]:
        fault = "there are more queries than keys"
    elif q.device != k.device:
        raise SelfKnowError(f"q is on {q.device} and k on {k.device}: move them to one device.")
    else:
        return
    raise SelfKnowError(
        f"Expected q [batch, heads, R, d] and k [batch, kv_heads, S, d], but got {list(q.shape)} "
        f"and {list(k.shape)}: {fault}."
    )


def _positive(name: str, value: int | None) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise SelfKnowError(f"{name} must be a positive integer or None, not {value!r}.")
    return operator.index(value)


def _vector(name: str, values: Tensor | Sequence[float], size: int, each: str) -> Tensor:
    try:
        vector = values if isinstance(values, Tensor) else torch.tensor(values, device="cpu")
    except (TypeError, ValueError, RuntimeError) as cause:
        raise SelfKnowError(f"{name} must be a tensor or a list of numbers: {cause}") from cause
    if vector.shape != (size,):
        raise SelfKnowError(
            f"{name} needs one value for each {each}: shape [{size}], not {list(vector.shape)}."
        )
    return vector


def _counts(
    name: str, values: Tensor | Sequence[int] | None, k: Tensor, most: int | None
) -> Tensor | None:
    """[batch] on the device of `k`. Values that are already on an accelerator are not read."""
    if values is None:
        return None
    counts = _vector(name, values, k.shape[0], "sequence")
    if counts.numel() and (counts.is_floating_point() or counts.dtype == torch.bool):
        raise SelfKnowError(f"{name} must hold integers, not {counts.dtype}.")
    if counts.is_cpu:
        for count in counts.tolist():
            if count < 0 or (most is not None and count > most):
                allowed = "0 or more" if most is None else f"from 0 to S = {most}"
                raise SelfKnowError(f"{name} must be {allowed}, but one is {count}.")
    return counts.to(k.device).contiguous()


def _sinks(values: Tensor | Sequence[float] | None, q: Tensor) -> Tensor | None:
    if values is None:
        return None
    return _vector("sinks", values, q.shape[1], "head").to(q.device).contiguous()
