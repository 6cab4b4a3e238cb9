"""A conversation: messages, with an optional passage, choices and task."""

from __future__ import annotations

import math
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from selfknow.errors import SelfKnowError

Message = dict[str, Any]
Question = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Context = str | Sequence[str] | None
_NO_MESSAGES = "A question must be text, or a list of messages, each with a role and text content."


@dataclass(frozen=True)
class Conversation:
    """What a model is asked. A bare question is the shortest one.

    Attributes:
        messages: Each has text as its content, and the last is the user's or a tool's.
        context: The passages, as one text.
    """

    messages: tuple[Message, ...]
    choices: tuple[str, ...] = ()
    context: str = ""
    task: str | None = None

    @classmethod
    def ask(
        cls,
        question: Question,
        choices: Iterable[str] | None = None,
        context: Context = None,
        task: str | None = None,
    ) -> Conversation:
        """Check what a user gave."""
        messages = read_messages(question)
        asked = [message for message in messages if message["role"] == "user"]
        if not asked or messages[-1]["role"] not in ("user", "tool"):
            raise SelfKnowError(
                "A conversation must end with the user's turn, or a tool's after it."
            )
        if not asked[-1]["content"].strip():
            raise SelfKnowError("The question is empty.")
        options = as_list(choices or () if isinstance(choices, str | None) else choices)
        if options is None or len(options) > len(string.ascii_uppercase):
            raise SelfKnowError("choices must be a list of at most 26 options.")
        if any(map(_is_missing, options)):
            raise SelfKnowError("One of the choices is missing: it is None or NaN.")
        return cls(tuple(messages), tuple(map(str, options)), join_passages(context), task)

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Conversation:
        """A record that has nothing but its templated `prompt` counts as asking that."""
        asked = record.get("messages") or record.get("question") or record.get("prompt") or ""
        messages, choices = read_messages(asked), record.get("choices") or ()
        context = join_passages(record.get("context"))
        return cls(tuple(messages), tuple(map(str, choices)), context, record.get("task"))

    @property
    def is_bare(self) -> bool:
        """Whether it is one question, which gets the checkpoint's own prompt."""
        return len(self.messages) == 1

    @property
    def kind(self) -> str:
        """What a certificate must cover: the task, told apart by a passage or by earlier turns."""
        words = [bool(self.context) * "open-book", (not self.is_bare) * "conversational", self.task]
        return " ".join(filter(None, words))

    def turns(self, instruction: str = "") -> list[Message]:
        """The messages, with the passage, `instruction` and the options in the user's last."""
        self.ask(self.messages, self.choices)
        turns = list(self.messages)
        last = max(i for i, message in enumerate(turns) if message["role"] == "user")
        asked = turns[last]["content"]
        if self.choices:
            options = zip(string.ascii_uppercase, self.choices, strict=False)
            asked += "\n\n" + "\n".join(f"{letter}. {text}" for letter, text in options)
        if self.context:
            instruction = f"Context: {self.context}\n\n{instruction or 'Question: '}"
        turns[last] = {**turns[last], "content": instruction + asked}
        return turns

    def record(self) -> dict[str, Any]:
        asked = {"messages": list(self.messages), "choices": list(self.choices) or None}
        return {**asked, "context": self.context, "task": self.task}


def read_messages(question: object) -> list[Message]:
    """From text, a message or a list of them, as dicts or as the `openai` client's objects."""
    if isinstance(question, str):
        return [{"role": "user", "content": question}]
    given: Any = [question] if is_message(question) else as_list(question)
    if given is None or not all(map(is_message, given)):
        raise SelfKnowError(_NO_MESSAGES)
    messages = [m if isinstance(m, Mapping) else m.model_dump(exclude_none=True) for m in given]
    try:
        roles = ["system" if m["role"] == "developer" else m["role"].strip() for m in messages]
        pairs = zip(messages, roles, strict=True)
        return [{**m, "role": role, "content": message_text(m)} for m, role in pairs]
    except (KeyError, TypeError, AttributeError):
        raise SelfKnowError(_NO_MESSAGES) from None


def is_message(value: object) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "model_dump")


def message_text(message: Mapping[str, Any]) -> str:
    """Its content is a string or a list of text parts; a call of a tool may have none."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def as_list(value: object) -> list[Any] | None:
    """The items of a list, an array, a column or the like; None for anything else."""
    if hasattr(value, "columns"):  # it would give their names
        raise SelfKnowError("Give one column of the table, such as table['question'], not all.")
    is_one = isinstance(value, str | bytes | set) or is_message(value)
    return list(value) if isinstance(value, Iterable) and not is_one else None


def join_passages(context: Context) -> str:
    context = "" if _is_missing(context) else context
    passages = [context] if isinstance(context, str) else as_list(context)
    if passages is None or not all(isinstance(passage, str) for passage in passages):
        raise SelfKnowError("context must be text, or a list of texts.")
    return "\n\n".join(filter(None, map(str.strip, passages)))


def _is_missing(value: object) -> bool:
    """A table has NaN for an empty cell."""
    return value is None or (isinstance(value, float) and math.isnan(value))
