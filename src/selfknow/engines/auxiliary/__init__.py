"""Put short questions to an auxiliary model, such as a judge, here or on a server."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from selfknow.engines.options import ClientOptions
from selfknow.errors import SelfKnowError
from selfknow.jobs.options import Options


class Chat(Protocol):
    """Each prompt is one user turn. One that fails gives its error, and spares the others.

    Attributes:
        concurrency: How many threads may call at once.
    """

    concurrency: int

    def reply(
        self, prompts: Sequence[str], max_new_tokens: int, prefill: str = ""
    ) -> list[str | SelfKnowError]:
        """Greedy replies, without thinking. Here they start with `prefill`; a server ignores it."""

    def p_yes(self, prompts: Sequence[str]) -> list[float | SelfKnowError]:
        """The probability of yes, given yes or no. From a server it is 0 or 1."""


def check_auxiliary(options: Options, role: str, *built_in: str) -> None:
    """Refuse a wrong name or address for the option `role` now, and not late in a long run.

    No weights load. `built_in` are the names that need no model.
    """
    model, endpoint = getattr(options, role, None), getattr(options, f"{role}_endpoint", None)
    if model is None or model in built_in:
        if endpoint is not None:
            flag = f"--{role.replace('_', '-')}"
            raise SelfKnowError(f"{flag}-endpoint needs {flag}, the model's name on that server.")
    elif endpoint is not None:
        open_chat(model, endpoint)
    else:
        from selfknow.modeling.pretrained import read_config
        from selfknow.modeling.shipped import locate

        read_config(locate(model), {})


def open_auxiliary(options: ClientOptions, role: str) -> Chat:
    """The model that the option `role` names, on its endpoint or else on the run's device."""
    model, endpoint = getattr(options, role), getattr(options, f"{role}_endpoint")
    return open_chat(model, endpoint, options.concurrency, device=getattr(options, "device", None))


def open_chat(model: str, endpoint: str | None = None, concurrency: int = 16, **load: Any) -> Chat:
    """The model of that name on `endpoint`, or else any causal or seq2seq model, loaded here."""
    if endpoint is not None:
        from selfknow.engines.auxiliary.served import ServedChat

        return ServedChat(endpoint, model, concurrency)
    from selfknow.engines.auxiliary.local import LocalChat

    return LocalChat.load(model, **load)
