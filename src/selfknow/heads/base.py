"""What every correctness head offers to the model that carries it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from selfknow.heads.signals import SignalSpec


class Head(nn.Module):
    """Maps `Signals` to one logit a sequence, float32 [batch], in `forward`.

    Attributes:
        kind: The name under which a checkpoint stores this architecture.
        spec: The signals that `forward` must be given.
        settings: JSON values such that `type(self)(**settings)` has this head's shapes.
    """

    kind: ClassVar[str]
    spec: SignalSpec
    settings: dict[str, Any]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow the backbone to its device but not to its dtype, which would move the scores."""

        def keep_dtype(tensor: Tensor) -> Tensor:
            applied = fn(tensor)
            return applied if applied.dtype == tensor.dtype else tensor.to(applied.device)

        return super()._apply(keep_dtype, recurse)
