"""A chat model on an OpenAI-compatible server. Nothing here imports torch."""

from __future__ import annotations

import re
from collections.abc import Sequence

from selfknow.chat.control_tokens import escape
from selfknow.chat.replies import final_text
from selfknow.engines.client import Client
from selfknow.errors import SelfKnowError

TIMEOUT_SECONDS = 60.0
_VERDICT_BUDGETS = (16, 512, 2048)  # the later ones are for a model that thinks whatever it is told
_DIRECT = {"enable_thinking": False, "reasoning_effort": "low"}
_REMINDER = "\nReply with one word: yes or no."
_CHOICE = re.compile(r"\b(?:yes\W{0,3}(?:or|and|/)\W{0,3}no|no\W{0,3}(?:or|and|/)\W{0,3}yes)\b")
# "No doubt" and "there is no way to tell" give no verdict.
_OPENING = re.compile(r"yes\b|no\b(?!\. ?\d|(?:[ \t]+|-)(?!(?:it|the|they|this|that|because)\b)\w)")
# A sentence of its own, or announced as the conclusion. "Dr. No" and a quoted 'yes' are neither.
_CLOSING = re.compile(
    r"(?:[\n:!?–—]|(?<!\b[dm]r)(?<!\bvol)\.|\b(?:so|thus|hence|therefore|i(?: would|'d)? say),?"
    r"|\b(?:verdict|(?:the|my|final) answer) is|\\boxed\{)[ \t*_`#>(\[]*+(yes|no)[\s*_`)\]}$.!]*+\Z"
)


class ServedChat:
    def __init__(self, endpoint: str, model: str, concurrency: int) -> None:
        self._client, self.concurrency = Client(endpoint, model, concurrency), concurrency

    def reply(
        self, prompts: Sequence[str], max_new_tokens: int, prefill: str = ""
    ) -> list[str | SelfKnowError]:
        return self._client.map(lambda prompt: self._ask(prompt, max_new_tokens)[0], prompts)

    def p_yes(self, prompts: Sequence[str]) -> list[float | SelfKnowError]:
        return self._client.map(self._verdict, prompts)

    def _verdict(self, prompt: str) -> float:
        for attempt, budget in enumerate(_VERDICT_BUDGETS):
            text, cut_off = self._ask(prompt + _REMINDER * bool(attempt), budget)
            if (verdict := read_verdict(text, cut_off=cut_off)) is not None:
                return float(verdict)
        raise SelfKnowError(f"{self._client.model} said neither yes nor no, but {text[:100]!r}.")

    def _ask(self, prompt: str, max_new_tokens: int) -> tuple[str, bool]:
        messages = [{"role": "user", "content": escape(None, prompt)}]
        timeout = TIMEOUT_SECONDS * max(1, max_new_tokens / 512)
        reply = self._client.chat(messages, max_new_tokens, timeout, chat_template_kwargs=_DIRECT)
        return final_text(reply.text), reply.cut_off


def read_verdict(text: str, *, cut_off: bool = False) -> bool | None:
    """A reply's opening yes or no; else, if it is complete, the one that it concludes with."""
    text = _CHOICE.sub("?", text.casefold()).lstrip(" \t\n*_\"'`#>([")
    if opening := _OPENING.match(text):
        return opening[0] == "yes"
    closing = None if cut_off else _CLOSING.search(text)
    return closing[1] == "yes" if closing else None
