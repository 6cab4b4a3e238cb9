"""A record's prompt and response as the model reads them, with users' text kept as text."""

from __future__ import annotations

import re
from typing import Any

from selfknow.chat.control_tokens import JOINER, escape_message
from selfknow.chat.conversation import Conversation, read_messages
from selfknow.chat.prompts import TaskSettings, as_final_answer
from selfknow.chat.replies import continues_prompt, format_of
from selfknow.chat.thoughts import escape_response
from selfknow.data.records import Record, context_text
from selfknow.errors import SelfKnowError

_ANY_DATE = "\ue000"


def stored_prompt(tokenizer: Any, record: Record) -> str:
    """The record's own `prompt`, escaped where it quotes the question, passage or options."""
    prompt, passages = record["prompt"], record.get("context") or ()
    texts = [record.get("question"), *(record.get("choices") or ())]
    texts += [context_text(record)] if isinstance(passages, str) else passages
    turns = read_messages(record.get("messages") or ())
    for turn in turns + [{"content": text} for text in texts if isinstance(text, str)]:
        text = turn["content"].strip()
        escaped = escape_message(tokenizer, {**turn, "content": text})["content"]
        if escaped == text or escaped in prompt:
            continue
        if prompt.count(text) > 1:
            raise SelfKnowError(
                f"The row's text {text!r:.60} cannot be told from the control tokens of its "
                "`prompt`. Have the prompt built afresh, with --columns prompt=."
            )
        prompt = prompt.replace(text, escaped)
    return prompt


def shows_passage(record: Record) -> bool:
    """Whether the record has a passage, and its prompt quotes the start of one at least."""
    context, prompt = record.get("context") or (), " ".join(record["prompt"].split())
    passages = [context] if isinstance(context, str) else context
    starts = (" ".join(passage.split())[:24] for passage in passages)
    return any(start and start in prompt.replace(JOINER, "") for start in starts)


def is_mistaken_for_thought(record: Record, *, own_prompt: bool, own_ids: bool) -> bool:
    """Whether a plain response looks like raw output, though no model wrote it after this prompt.

    Args:
        own_prompt: Whether the record brought the prompt.
        own_ids: Whether its `response_ids` spell the response in this model's tokens.
    """
    response = record["response"]
    if (
        not continues_prompt(record)
        or as_final_answer(record["prompt"], response, format_of(record)) == response
    ):
        return False
    if record.get("response_ids") and not own_ids:
        return True
    return not own_prompt and record.get("finish_reason") not in ("length", "hopeless")


def stored_response(model: Any, tokenizer: Any, record: Record) -> str:
    """The record's response, escaped. A plain one is put where the model's answer would be."""
    response = record["response"]
    if not continues_prompt(record):
        response = as_final_answer(
            record["prompt"], response if response.strip() else "", format_of(record)
        )
    ends = tokenizer.convert_ids_to_tokens(sorted(model.end_tokens(tokenizer)))
    return escape_response(tokenizer, response, ends)


def is_prompt_of(tokenizer: Any, prompt: str, record: Record, settings: TaskSettings) -> bool:
    """Whether `settings` give the record this prompt, whatever date the template printed in it."""
    messages = settings.messages(Conversation.of(record))
    own = settings.render(tokenizer, messages, date=lambda _: _ANY_DATE)
    if _ANY_DATE not in own:
        return own == prompt
    return bool(re.fullmatch(".{0,40}?".join(map(re.escape, own.split(_ANY_DATE))), prompt))
