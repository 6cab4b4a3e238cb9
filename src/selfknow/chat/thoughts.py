"""How a response parts its thinking from its answer: by tags, or by gpt-oss's channels."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from selfknow.chat.control_tokens import escape

END_OF_THOUGHT = "\n</think>\n\n"
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
ASSISTANT = "<|start|>assistant"
NEXT_CHANNEL = f"<|end|>{ASSISTANT}"
# How a prompt that leaves the model thinking ends, and what leads from there to the answer.
WAYS_OUT_OF_THOUGHT = {"<think>": END_OF_THOUGHT, ASSISTANT: FINAL}
_CHANNEL = re.compile(r"((?:\A\s*+|<\|end\|><\|start\|>assistant)<\|channel\|>\w+<\|message\|>)")
_THINK = re.compile(r"(\A\s*+<think>|</think>)")


def end_of_thought(prompt: str, response: str) -> str | None:
    """What closes the thought in which `response` was cut off; None if it was in none."""
    if response.startswith("<|channel|>") and prompt.endswith(ASSISTANT):
        thinking = "<|message|>" in response and FINAL not in response
        between = response.rpartition("<|end|>")[2]
        if thinking and "<|end|>" in response and "<|message|>" not in between:
            whole = ASSISTANT + FINAL  # it was cut off on its way there
            return whole.removeprefix(between) if whole.startswith(between) else None
        return NEXT_CHANNEL + FINAL if thinking else None
    opened = "<think>" in prompt.rstrip()[-len("<think>") :] + response
    return END_OF_THOUGHT if opened and "</think>" not in response else None


def escape_response(tokenizer: Any, response: str, ends: Collection[str]) -> str:
    """A stored response without its closing `ends`, escaped but for the bounds of its thought."""
    end = len(response)
    while True:
        stop = end
        while stop and response[stop - 1].isspace():
            stop -= 1
        closing = next((e for e in (*ends, "<|end|>") if e and response.endswith(e, 0, stop)), "")
        if not closing:
            break
        end = stop - len(closing)
    parts = _parts(response[:end])
    return "".join(part if i % 2 else escape(tokenizer, part) for i, part in enumerate(parts))


def join_channels(response: str) -> str:
    """The analysis, a blank line and the final text, as Gnosis stored gpt-oss's responses."""
    if not _CHANNEL.match(response):
        return response
    return "\n\n".join(filter(None, map(str.strip, _parts(response)[::2])))


def _parts(response: str) -> list[str]:
    """Texts, with a mark between each two. All that follows the start of the answer is text."""
    parts = (_CHANNEL if _CHANNEL.match(response) else _THINK).split(response)
    for i in range(1, len(parts), 2):
        if parts[i].endswith((FINAL, "</think>")):
            return [*parts[: i + 1], "".join(parts[i + 1 :])]
    return parts
