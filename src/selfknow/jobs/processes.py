"""The processes of an `accelerate launch` or `torchrun`, or the single one of an ordinary run.

A single process needs no torch here, so that `grade` runs without it.
"""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from selfknow.errors import SelfKnowError

T = TypeVar("T")
_PATIENCE = timedelta(hours=24)  # one process may generate for much longer than another


def join() -> None:
    """Meet the other processes, if the launcher started any."""
    if world_size() > 1 and not _distributed().is_initialized():
        from accelerate import PartialState

        state = PartialState(cpu=not uses_gpu(), timeout=_PATIENCE)
        if state.num_processes != world_size():
            raise SelfKnowError(
                f"{world_size()} processes were launched, but {state.num_processes} joined."
            )


def uses_gpu() -> bool:
    import torch

    forced = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
    return torch.cuda.is_available() and not forced


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def default_device() -> str:
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if uses_gpu() else "cpu"


def barrier() -> None:
    if world_size() > 1:
        _distributed().barrier()


def gather(value: T) -> list[T]:
    """Every process's value, by rank."""
    values = [value] * world_size()
    if world_size() > 1:
        _distributed().all_gather_object(values, value)
    return values


def joined(values: list[T]) -> list[T]:
    """Every process's values, in the order of their ranks."""
    return [value for share in gather(values) for value in share]


def own_share(values: list[T]) -> list[T]:
    """This process's part of what was `joined` from equal parts."""
    size = len(values) // world_size()
    return values[rank() * size : (rank() + 1) * size]


def on_first(compute: Callable[[], T]) -> T:
    """Compute on the first process alone, and give all of them its result or its complaint."""
    if world_size() == 1:
        return compute()
    box: list[Any] = [None]
    if rank() == 0:
        try:
            box[0] = compute()
        except SelfKnowError as error:
            box[0] = SelfKnowError(str(error))
    _distributed().broadcast_object_list(box)
    if isinstance(box[0], SelfKnowError):
        raise box[0]
    return box[0]


def _distributed() -> Any:
    import torch.distributed

    return torch.distributed
