"""The one import of Triton, so that every kernel's file can be imported without it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from selfknow.errors import MissingPackageError, SelfKnowError
from selfknow.kernels.backends import TRITON_DTYPES

try:
    import triton
    import triton.language as tl
except ImportError:
    triton = tl = None

__all__ = ["INTERPRETED", "jit", "launch", "require_triton", "tl"]

# Triton reads TRITON_INTERPRET when a kernel is defined, not when it runs.
INTERPRETED: bool = triton is not None and triton.knobs.runtime.interpret


def jit(*sizes: str) -> Callable[[Callable[..., Any]], Any]:
    """`triton.jit`. A new value of an argument named in `sizes` never causes a recompilation."""
    if triton is None:
        return lambda function: function
    return triton.jit(do_not_specialize=sizes)


def require_triton(like: Tensor) -> None:
    if triton is None:
        raise MissingPackageError("triton", 'backend="triton"')
    if not (like.is_cuda or INTERPRETED):
        raise SelfKnowError(
            f'backend="triton" needs CUDA tensors, and these are on {like.device}. Use '
            'backend="torch", or start Python with TRITON_INTERPRET=1 to run it slowly on the CPU.'
        )
    if like.dtype not in TRITON_DTYPES:
        raise SelfKnowError(f'backend="triton" cannot read {like.dtype}: use backend="torch".')


def launch(kernel: Any, programs: int, first: Tensor, /, *args: Any, **constants: Any) -> None:
    """Run `kernel` on the device of its first argument, which need not be the current one."""
    constants["enable_fp_fusion"] = True  # not the default in every version of Triton
    if first.is_cuda and first.get_device() != torch.cuda.current_device():
        with torch.cuda.device(first.device):
            kernel[(programs,)](first, *args, **constants)
    else:
        kernel[(programs,)](first, *args, **constants)
