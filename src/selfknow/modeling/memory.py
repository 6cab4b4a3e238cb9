"""Bound batches by their tokens, and go on with smaller ones when memory runs out."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch

from selfknow.errors import SelfKnowError

log = logging.getLogger("selfknow")
T = TypeVar("T")
R = TypeVar("R")
_SYMPTOMS = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")


def padded_batches(items: Iterable[T], size: Callable[[T], float], budget: float) -> list[list[T]]:
    """Runs of items that fit the budget when each is padded to the largest, or else go alone."""
    batches: list[list[T]] = []
    largest = 0.0
    for item in items:
        largest = max(largest, size(item))
        if not batches or (len(batches[-1]) + 1) * largest > budget:
            batches.append([])
            largest = size(item)
        batches[-1].append(item)
    return batches


def is_out_of_memory(error: BaseException) -> bool:
    """The CPU's allocator, and Apple's, raise a plain RuntimeError."""
    said = isinstance(error, RuntimeError) and any(words in str(error) for words in _SYMPTOMS)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def halves(batch: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """What to try after `batch` ran out of memory. Call it once the error is let go."""
    if len(batch) < 2:
        raise SelfKnowError(
            "Out of memory, even for one text at a time. Shorten the text or --max-new-tokens, "
            "load the model with --dtype bfloat16, or use a device with more memory."
        )
    log.warning("Out of memory on a batch of %d, so it is halved.", len(batch))
    return batch[: len(batch) // 2], batch[len(batch) // 2 :]


def halving(compute: Callable[[Sequence[T]], Sequence[R]], batch: Sequence[T]) -> list[R]:
    """`compute` of the batch, or else of as many parts of it as memory needs."""
    try:
        return list(compute(batch))
    except (RuntimeError, MemoryError) as error:  # its traceback holds the tensors
        if not is_out_of_memory(error):
            raise
    return [result for half in halves(batch) for result in halving(compute, half)]
