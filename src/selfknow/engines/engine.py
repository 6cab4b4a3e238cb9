"""The engine interface: requests go in, and tokens come out with their signals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from selfknow.chat.conversation import Message
from selfknow.chat.prompts import TaskSettings
from selfknow.engines.controls import Controls, TokenLogprob
from selfknow.heads.signals import SignalSpec
from selfknow.modeling.texts import Text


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


class Reading(NamedTuple):
    """What the head makes of a response's new rows.

    Attributes:
        logit: Were the response to end here. NaN if its score has failed.
        prefix_logit: Were it to go on.
        unfamiliarity: It means something in the first reading only.
        encoded: `SentenceHead.encode` of the rows, if the head has that part.
    """

    logit: float
    prefix_logit: float
    unfamiliarity: float
    encoded: Tensor | None

    @classmethod
    def of_columns(cls, rows: Tensor) -> Reading:
        """From [rows, columns], where the fields stand side by side. One bad row fails it."""
        logit = rows[-1, 0].item() if rows.isfinite().all() else float("nan")
        encoded = rows[:, 3:] if rows.shape[1] > 3 else None
        return cls(logit, rows[-1, 1].item(), rows[0, 2].item(), encoded)


@dataclass(eq=False)
class Completion:
    """A response so far, without its end token.

    Attributes:
        text: Set at the end. It keeps other special tokens, such as channels.
        finish_reason: Empty until then; "stop", or "length" if the budget cut it off. A caller who
            sets it takes the response out of its batch.
        signals: One sequence of `Signals.unbind`, with the rows that are new since the last
            report. At the end, None means that the engine has none, so the text must be read again.
        reading: In place of `signals`, from an engine that runs the head itself.
        logprobs: Of each token, if the request's `controls` ask for them.
        thought_cut_off: Whether the runner closed its thought, and had the answer written then.
    """

    text: str = ""
    ids: list[int] = field(default_factory=list)
    finish_reason: str = ""
    signals: dict[str, Tensor] | None = None
    logprobs: list[TokenLogprob] = field(default_factory=list)
    reading: Reading | None = None
    thought_cut_off: bool = False

    @property
    def reported(self) -> bool:
        return self.signals is not None or self.reading is not None


class Engine(Protocol):
    def stream(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> Iterator[dict[int, Completion]]:
        """The responses that have moved on, by request: after each token, or only at their end.

        A pass that only reads prompts gives none.
        """


@runtime_checkable
class ReadingEngine(Engine, Protocol):
    """It holds the only weights, so it reads stored texts too."""

    def read(
        self, texts: Sequence[Text], spec: SignalSpec
    ) -> Iterator[dict[int, dict[str, Tensor]]]:
        """Each text's sequence of `Signals.unbind`, as it is done. Some steps have none."""
