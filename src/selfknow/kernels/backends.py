"""Choosing a back end, and the check that Triton passes before `auto` trusts it."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from selfknow.errors import SelfKnowError

BACKENDS = ("auto", "reference", "torch", "triton")
TRITON_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
FLOAT_DTYPES = (*TRITON_DTYPES, torch.float64)

# Takes a device, a dtype and a variant; gives pairs of results from Triton and from torch.
Probe = Callable[..., list[tuple[Tensor, Tensor]]]


def choose_backend(backend: str, like: Tensor, probe: Probe, *variant: Hashable) -> str:
    """Resolve `auto` for inputs such as `like`. Each variant of a kernel is probed once."""
    if backend not in BACKENDS:
        raise SelfKnowError(f"Unknown backend {backend!r}: choose from {', '.join(BACKENDS)}.")
    if backend != "auto":
        return backend
    if like.is_cuda and like.dtype in TRITON_DTYPES:
        return "triton" if triton_agrees(probe, like.device, like.dtype, *variant) else "torch"
    return "torch"


@functools.cache
def triton_agrees(
    probe: Probe, device: torch.device, dtype: torch.dtype, *variant: Hashable
) -> bool:
    try:
        for got, expected in probe(device, dtype, *variant):
            error = float((got - expected).abs().max() / expected.abs().max())
            if not error <= 1e-3:
                raise ArithmeticError(f"its result is off by {error:.1e}")
    except torch.OutOfMemoryError:
        raise  # says nothing about Triton, so it must not be remembered
    except Exception as cause:  # a missing compiler, an old GPU and a bad driver all differ
        warnings.warn(
            f"Triton failed its check on {device} in {dtype}, so the slower torch back end is "
            f"used instead. {type(cause).__name__}: {cause}",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True
