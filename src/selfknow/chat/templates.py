"""Put messages in the form that a chat template reads, so that none is refused or dropped."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from jinja2 import TemplateError  # torch requires it

from selfknow.chat.conversation import Message
from selfknow.errors import SelfKnowError

_USER, _SYSTEM, _TOOL = "USERTURN", "SYSTEMTURN", "TOOLNAME"


class _Form(NamedTuple):
    """Whether content goes as a list of parts, and a system turn and a tool's call are shown."""

    parts: bool
    system: bool
    calls: bool


_FORMS: dict[str, _Form] = {}


def as_template_reads(tokenizer: Any, messages: Sequence[Message]) -> list[Message]:
    """Where the template has no system turn, as in Gemma 2, its text opens the user's first."""
    template, messages = tokenizer.get_chat_template(), list(messages)
    if template not in _FORMS:
        _FORMS[template] = _find_form(tokenizer)
    form = _FORMS[template]
    if not form.system and [m["role"] for m in messages[:2]] == ["system", "user"]:
        system, first, *rest = messages
        messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
    if not form.calls:
        messages = list(map(_with_calls_as_text, messages))
    return _in_parts(messages) if form.parts else messages


def _find_form(tokenizer: Any) -> _Form:
    def shows(text: str, messages: list[Message], parts: bool) -> bool:
        try:
            given = _in_parts(messages) if parts else messages
            return text in tokenizer.apply_chat_template(given, tokenize=False)
        except (TemplateError, TypeError):
            return False

    user, system = {"role": "user", "content": _USER}, {"role": "system", "content": _SYSTEM}
    call = {"id": "a" * 9, "type": "function", "function": {"name": _TOOL, "arguments": {}}}
    for parts in (False, True):
        if shows(_USER, [user], parts) or shows(_USER, [system, user], parts):
            turns: list[Message] = [
                user,
                {"role": "assistant", "content": "", "tool_calls": [call]},
            ]
            return _Form(parts, shows(_SYSTEM, [system, user], parts), shows(_TOOL, turns, parts))
    raise SelfKnowError(
        f"The chat template of {tokenizer.name_or_path} refuses a user's message, or leaves it out."
    )


def _with_calls_as_text(message: Message) -> Message:
    rest = dict(message)
    calls = [call.get("function", call) for call in rest.pop("tool_calls", None) or ()]
    lines = [json.dumps(call, ensure_ascii=False) for call in calls]
    return rest | {"content": "\n".join([rest["content"], *lines]).strip()} if calls else message


def _in_parts(messages: Sequence[Message]) -> list[Message]:
    return [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages]
