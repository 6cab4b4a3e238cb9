"""Offer a model tools through its chat template, and read its calls with transformers' parser."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from selfknow.chat.control_tokens import escape
from selfknow.chat.prompts import TaskSettings
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError

Tools = Sequence[Mapping[str, Any]]


def with_tools(runner: Runner, settings: TaskSettings, tools: Tools) -> TaskSettings:
    tokenizer, turns = runner.tokenizer, [{"role": "user", "content": "?"}]
    kwargs = {**settings.template_kwargs, "tools": escape(tokenizer, tools)}
    offering = replace(settings, template_kwargs=kwargs)
    shown = offering.render(tokenizer, turns) != settings.render(tokenizer, turns)
    if not (shown and _response_template(runner)):
        lack = "tokenizer has no response_template" if shown else "chat template ignores them"
        raise SelfKnowError(f"This model cannot be given tools: its {lack}.")
    return offering


def tool_calls(runner: Runner, row: Row) -> list[dict[str, Any]]:
    """Each with its `name` and `arguments`. A call that cannot be made stays text."""
    if not (tools := row.request.controls.tools) or row.record["finish_reason"] != "stop":
        return []
    response = row.record["response"] + (runner.tokenizer.eos_token or "")
    try:
        message = runner.tokenizer.parse_response(
            response, _response_template(runner), prefix=row.request.prompt, tools=list(tools)
        )
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [{"name": f["name"], "arguments": f.get("arguments", {})} for f in functions]
    except (ValueError, KeyError, TypeError):
        return []
    offered = [tool["function"]["name"] for tool in tools]
    sound = all(call["name"] in offered and isinstance(call["arguments"], dict) for call in calls)
    return calls if sound else []


def _response_template(runner: Runner) -> Any:
    """The tokenizer's own, or the one that transformers keeps for the family."""
    from transformers.cli.serving.utils import get_response_template

    return get_response_template(runner.tokenizer, runner.model.config)
