"""Stop strings. They count in the answer, and not in the thinking before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from selfknow.answering.answers import Answer
from selfknow.chat.replies import final_text
from selfknow.engines.engine import Completion
from selfknow.modeling.alignment import decode


def cut_at_stop(done: Completion, stop: Sequence[str], prompt: str, tokenizer: Any) -> bool:
    """If the response has reached a stop string, end it before that."""
    response = decode(tokenizer, done.ids)
    if not (answer := final_text(response, prompt)):
        return False
    start = max(response.rfind(answer), 0)
    start = start if response[:start].strip() else 0  # the blanks after a thought do not count
    if (at := _first_stop(response, stop, start)) is None:
        return False
    done.text, ids = response[:at], list(done.ids)
    while ids and decode(tokenizer, ids[:-1]).startswith(done.text.rstrip()):
        ids.pop()
    done.ids, done.logprobs = ids, done.logprobs[: len(ids)]
    done.finish_reason = "stop"
    return True


def before_stop(answer: Answer, stop: Sequence[str]) -> Answer:
    """For another model's answer. If it is cut, its score no longer holds."""
    if (at := _first_stop(answer.text, stop)) is None:
        return answer
    return replace(answer, text=answer.text[:at], p_correct=None, finish_reason="stop")


def _first_stop(text: str, stop: Sequence[str], start: int = 0) -> int | None:
    return min((at for each in stop if (at := text.find(each, start)) >= 0), default=None)


def without_begun_stop(response: str, stop: Sequence[str]) -> str:
    """Less an ending that may prove to be the start of a stop string."""
    text = response.rstrip("\ufffd")
    sizes = [n for each in stop for n in range(1, len(each)) if text.endswith(each[:n])]
    return text[: -max(sizes)] if sizes else response
