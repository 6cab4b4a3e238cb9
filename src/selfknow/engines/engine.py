"""The engine interface: requests go in, and tokens come out with their signals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

from selfknow.chat.conversation import Message
from selfknow.chat.prompts import TaskSettings
from selfknow.engines.controls import Controls, TokenLogprob
from selfknow.heads.signals import SignalSpec


@dataclass(frozen=True)
class Request:
    """One response to write.

    Attributes:
        prompt: The exact templated text, and `prompt_ids` its tokens.
        settings: Decoding. Its `max_new_tokens` already fits the model's context.
        seed: With the prompt, it decides a sampled response, whatever else is in the batch.
        messages: What `prompt` was rendered from, if it was.
        report_every: How many tokens may pass before their signals are given. With 0, all of them
            come at the end.
    """

    prompt: str
    prompt_ids: list[int]
    settings: TaskSettings
    seed: int = 0
    messages: Sequence[Message] | None = None
    report_every: int = 0
    controls: Controls = field(default_factory=Controls)


@dataclass(eq=False)
class Completion:
    """A response so far, without its end token.

    Attributes:
        text: Set at the end. It keeps other special tokens, such as channels.
        finish_reason: Empty until then; "stop", or "length" if the budget cut it off. A caller who
            sets it takes the response out of its batch.
        signals: One sequence of `Signals.unbind`, with the rows that are new since the last
            report. At the end, None means that the engine has none, so the text must be read again.
        logprobs: Of each token, if the request's `controls` ask for them.
    """

    text: str = ""
    ids: list[int] = field(default_factory=list)
    finish_reason: str = ""
    signals: dict[str, Tensor] | None = None
    logprobs: list[TokenLogprob] = field(default_factory=list)


class Engine(Protocol):
    def stream(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> Iterator[dict[int, Completion]]:
        """The responses that have moved on, by request: after each token, or only at their end.

        A pass that only reads prompts gives none.
        """
