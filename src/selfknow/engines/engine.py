"""What every generation engine takes and gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from selfknow.chat.conversation import Message
from selfknow.chat.prompts import TaskSettings
from selfknow.heads.signals import SignalSpec


@dataclass(frozen=True)
class Request:
    """One response to write.

    Attributes:
        prompt: The exact templated text, and `prompt_ids` its tokens.
        settings: Decoding. Its `max_new_tokens` already fits the model's context.
        seed: With the prompt, it decides a sampled response, whatever else is in the batch.
        messages: What `prompt` was rendered from, if it was.
    """

    prompt: str
    prompt_ids: list[int]
    settings: TaskSettings
    seed: int = 0
    messages: Sequence[Message] | None = None


@dataclass
class Completion:
    """A response, without its end token. `text` keeps other special tokens, such as channels.

    Attributes:
        finish_reason: "stop", or "length" if the budget cut it off.
        signals: One sequence of `Signals.unbind`, if the engine could keep them as it wrote.
    """

    text: str
    ids: list[int]
    finish_reason: str
    signals: dict[str, Tensor] | None = None


class Engine(Protocol):
    def generate(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> list[Completion]: ...
