"""Put messages in the form that a chat template reads, so that none is refused or dropped."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jinja2 import TemplateError  # torch requires it

from selfknow.chat.conversation import Message
from selfknow.errors import SelfKnowError

_USER, _SYSTEM = "USERTURN", "SYSTEMTURN"


class _Form(NamedTuple):
    """Whether content goes as a list of parts, and whether there may be a system turn."""

    parts: bool
    system: bool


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
    return _in_parts(messages) if form.parts else messages


def _find_form(tokenizer: Any) -> _Form:
    def shows(text: str, messages: list[Message], parts: bool) -> bool:
        try:
            given = _in_parts(messages) if parts else messages
            return text in tokenizer.apply_chat_template(given, tokenize=False)
        except TemplateError:
            return False

    user, system = {"role": "user", "content": _USER}, {"role": "system", "content": _SYSTEM}
    for parts in (False, True):
        if shows(_USER, [user], parts) or shows(_USER, [system, user], parts):
            return _Form(parts, shows(_SYSTEM, [system, user], parts))
    raise SelfKnowError(
        f"The chat template of {tokenizer.name_or_path} refuses a user's message, or leaves it out."
    )


def _in_parts(messages: Sequence[Message]) -> list[Message]:
    return [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages]
