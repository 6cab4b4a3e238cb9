"""A question as the user's turn of a chat, with its passage and options. This needs no torch."""

from __future__ import annotations

import string
from collections.abc import Sequence

from selfknow.errors import SelfKnowError

Message = dict[str, str]
Context = str | Sequence[str] | None


def user_turn(
    question: str, choices: Sequence[str] | None, context: Context, instruction: str = ""
) -> str:
    asked = with_choices(question, choices)
    if passage := join_passages(context):
        return f"Context: {passage}\n\n{instruction or 'Question: '}{asked}"
    return instruction + asked


def join_passages(context: Context) -> str:
    passages = [context or ""] if isinstance(context, str | None) else context
    if not isinstance(passages, Sequence) or not all(isinstance(p, str) for p in passages):
        raise SelfKnowError("context must be text, or a list of texts.")
    return "\n\n".join(filter(None, map(str.strip, passages)))


def with_choices(question: str, choices: Sequence[str] | None) -> str:
    if not choices:
        return question
    listed = isinstance(choices, Sequence) and not isinstance(choices, str)
    if not listed or len(choices) > len(string.ascii_uppercase):
        raise SelfKnowError("choices must be a list of at most 26 options.")
    options = zip(string.ascii_uppercase, choices, strict=False)
    return question + "\n\n" + "\n".join(f"{letter}. {text}" for letter, text in options)


def check_conversation(messages: object) -> None:
    well_formed = isinstance(messages, Sequence) and all(
        isinstance(m, dict) and isinstance(m.get("role"), str) and isinstance(m.get("content"), str)
        for m in messages
    )
    if not isinstance(messages, Sequence) or not well_formed:
        raise SelfKnowError(
            "A question must be text, or a list of messages, each with a role and text content."
        )
    if not messages or messages[-1]["role"] != "user":
        raise SelfKnowError("A conversation must end with a message whose role is 'user'.")
    if not messages[-1]["content"].strip():
        raise SelfKnowError("The question is empty.")
