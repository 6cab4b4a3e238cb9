"""What every correctness head offers to the model that carries it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from selfknow.heads.signals import Signals, SignalSpec

State = dict[str, Tensor]  # of a batch of responses so far; each tensor's first axis is the batch


class Head(nn.Module):
    """Maps `Signals` to one logit a sequence, float32 [batch], in `forward`.

    While responses are written, `start`, `update` and `read` give the same logits. A head that
    needs whole texts is given them afresh in each update, and by default keeps only its logit.

    Attributes:
        kind: The name under which a checkpoint stores this architecture.
        spec: The signals that `forward` must be given.
        settings: JSON values such that `type(self)(**settings)` has this head's shapes.
    """

    kind: ClassVar[str]
    spec: SignalSpec
    settings: dict[str, Any]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def start(self, batch: int) -> State:
        return {"logit": torch.zeros(batch, device=self.device)}

    def update(self, state: State, signals: Signals) -> State:
        """The state after the rows of `signals`, which follow those that it has seen."""
        return {"logit": self(signals)}

    def state_after(self, signals: Signals) -> State:
        return self.update(self.start(len(signals.rows)), signals)

    def read(self, state: State) -> Tensor:
        """The logits, were the responses to end here."""
        return state["logit"]

    def read_both(self, state: State) -> Tensor:
        """[batch, 2]: `read`, then the logits that the responses, which go on, will end right."""
        return self.read(state)[:, None].expand(-1, 2)

    def unfamiliarity(self, signals: Signals) -> Tensor | None:
        """[batch], over 1 for a prompt unlike those of training; None if the head cannot tell.

        `signals` must begin at row 0.
        """
        return None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow the backbone to its device but not to its dtype, which would move the scores."""

        def keep_dtype(tensor: Tensor) -> Tensor:
            applied = fn(tensor)
            return applied if applied.dtype == tensor.dtype else tensor.to(applied.device)

        return super()._apply(keep_dtype, recurse)
