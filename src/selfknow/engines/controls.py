"""What an application may ask of one response, beyond its task's settings.

These steer the choice of a token and nothing else: the head reads the model's raw distribution.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

if TYPE_CHECKING:
    from selfknow.engines.grammar import Grammar


@dataclass(frozen=True)
class Controls:
    """As OpenAI's API has them.

    Attributes:
        top_logprobs: How many rivals to give beside each token's log-probability; None for neither.
    """

    stop: Sequence[str] = ()
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    grammar: Grammar | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    top_logprobs: int | None = None

    @property
    def steering(self) -> list[str]:
        """The names, in that API, of the parameters that can change a token."""
        given = {
            "presence_penalty": self.presence_penalty,
            "frequency_penalty": self.frequency_penalty,
            "logit_bias": self.logit_bias,
            "response_format": self.grammar,
        }
        return [name for name, value in given.items() if value]


class TokenLogprob(NamedTuple):
    token: int
    logprob: float
    top: list[tuple[int, float]]


class Steering:
    """The `Controls` of one response as it is written."""

    def __init__(self, controls: Controls) -> None:
        self._controls, self._counts = controls, Counter[int]()
        self._matcher = controls.grammar.start() if controls.grammar else None

    def apply(self, logits: Tensor) -> None:
        """In place, on [vocabulary]."""
        own, shifts = self._controls, dict(self._controls.logit_bias)
        for token, count in self._counts.items():
            penalty = own.presence_penalty + count * own.frequency_penalty
            shifts[token] = shifts.get(token, 0) - penalty
        if shifts:
            logits[list(shifts)] += logits.new_tensor(list(shifts.values()))
        if self._matcher:
            allowed = self._matcher.allowed()[: len(logits)]
            logits.masked_fill_(~allowed.to(logits.device), -torch.inf)

    def accept(self, token: int) -> None:
        self._counts[token] += 1
        if self._matcher:
            self._matcher.accept(token)


def steered(logits: Tensor, steerings: Sequence[Steering | None]) -> Tensor:
    """[batch, vocabulary]. `logits` stay as they are."""
    if any(steerings):
        logits = logits.to(torch.float32, copy=True)
        for row, steering in zip(logits, steerings, strict=True):
            if steering:
                steering.apply(row)
    return logits


def token_logprob(logits: Tensor, token: int, rivals: int) -> TokenLogprob:
    """JSON has no infinity, so the least is OpenAI's -9999."""
    logprobs = logits.float().log_softmax(dim=-1).clamp(min=-9999)
    values, tokens = logprobs.topk(rivals)
    top = list(zip(tokens.tolist(), values.tolist(), strict=True))
    return TokenLogprob(token, logprobs[token].item(), top)
