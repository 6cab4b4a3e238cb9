"""Where a certified threshold applies: to questions asked as the held-out ones were."""

from __future__ import annotations

from dataclasses import asdict, replace

from selfknow.chat.prompts import TaskSettings
from selfknow.data.records import question_text
from selfknow.engines.prompting import is_prompt_of
from selfknow.engines.runner import Row, Runner

_DECODING = {"max_new_tokens", "answer_tokens", "temperature", "top_p", "top_k", "min_p"}


def certified_threshold(runner: Runner, row: Row) -> float | None:
    """The checkpoint's threshold, if it was certified for this row's task, prompt and decoding.

    The model answers when `p_correct >= threshold`.
    """
    certificate = runner.model.selfknow.certificate
    if certificate is None or (settings := certificate.tasks.get(row.conversation.kind)) is None:
        return None
    applies = decodes_as(runner, row, settings) and prompts_as(runner, row, settings)
    return certificate.threshold if applies else None


def prompts_as(runner: Runner, row: Row, settings: TaskSettings) -> bool:
    """Whether the row's conversation is put to the model as `settings` would put it."""
    record, request = row.record, row.request
    if not (record.get("messages") or question_text(record).strip()):
        return False
    if request.messages is not None:
        same_template = request.settings.template_kwargs == settings.template_kwargs
        return same_template and list(request.messages) == settings.messages(row.conversation)
    tokenizer = runner.tokenizer
    return bool(tokenizer.chat_template) and is_prompt_of(
        tokenizer, request.prompt, record, settings
    )


def decodes_as(runner: Runner, row: Row, settings: TaskSettings) -> bool:
    """Whether the row is decoded by `settings`, as far as the model's context leaves room."""
    room = runner.decoder.context - len(row.request.prompt_ids)

    def fitted(asked: TaskSettings) -> TaskSettings:
        return replace(asked, max_new_tokens=max(1, min(room, asked.max_new_tokens)))

    return _DECODING.isdisjoint(changed_settings(fitted(row.request.settings), fitted(settings)))


def changed_settings(used: TaskSettings, own: TaskSettings) -> list[str]:
    """The names of the settings that differ and matter. Greedy decoding ignores the filters."""
    idle = () if used.temperature or own.temperature else ("top_p", "top_k", "min_p")
    theirs = asdict(used)
    return [
        name for name, value in asdict(own).items() if theirs[name] != value and name not in idle
    ]
