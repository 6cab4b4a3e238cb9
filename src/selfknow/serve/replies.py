"""Answers as OpenAI's chat completions, whole or streamed, with our fields on each choice."""

from __future__ import annotations

import json
import logging
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from selfknow.answering.answers import HOPELESS, Answer, Step
from selfknow.serve.errors import ApiError, server_error
from selfknow.serve.queueing import QueuedRequest

if TYPE_CHECKING:
    from selfknow.answering.job import Job

log = logging.getLogger("selfknow")
_DONE = "data: [DONE]\n\n"
Steps = AsyncIterator[tuple[int, Step]]


async def completion(model: str, queued: QueuedRequest[Job], steps: Steps) -> dict[str, Any]:
    answers = {index: step.answer async for index, step in steps if step.answer}
    choices = [
        {
            "index": i,
            "message": {"role": "assistant", "content": answer.text, "refusal": None},
            **_outcome(answer),
        }
        for i, answer in sorted(answers.items())
    ]
    return {**_heading(model, "chat.completion"), "choices": choices, "usage": _usage(queued)}


async def event_stream(
    model: str, queued: QueuedRequest[Job], steps: Steps, with_usage: bool
) -> AsyncIterator[str]:
    """Server-sent events. The status has gone out by the time of a failure, so it is an event."""
    heading = _heading(model, "chat.completion.chunk") | ({"usage": None} if with_usage else {})
    begun = set()
    try:
        async for index, step in steps:
            delta = {"content": step.text} | ({} if index in begun else {"role": "assistant"})
            begun.add(index)
            so_far = {"finish_reason": None, "p_correct": step.p_correct, "decision": None}
            ended = {"sentences": list(map(asdict, step.sentences))} if step.sentences else {}
            outcome = _outcome(step.answer) if step.answer else so_far | ended
            yield _event({**heading, "choices": [{"index": index, "delta": delta, **outcome}]})
    except ApiError as error:
        yield stream_failure(error)
    except Exception:
        log.exception("A stream failed.")
        yield stream_failure(server_error())
    else:
        if with_usage:
            yield _event({**heading, "choices": [], "usage": _usage(queued)})
        yield _DONE


def stream_failure(error: ApiError) -> str:
    """The end of a stream that cannot be finished."""
    return _event(error.body()) + _DONE


def _heading(model: str, kind: str) -> dict[str, Any]:
    name = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": model}


def _outcome(answer: Answer) -> dict[str, Any]:
    """Clients know only OpenAI's finish reasons, of which "length" says that a text is cut off."""
    return {
        "finish_reason": "stop" if answer.finish_reason == "stop" else "length",
        "stop_reason": HOPELESS if answer.finish_reason == HOPELESS else None,
        "logprobs": None,
        "p_correct": answer.p_correct,
        "decision": answer.decision,
        "certified": answer.certified,
        "caveat": answer.caveat,
        "reason": answer.reason,
        "sentences": answer.sentences and list(map(asdict, answer.sentences)),
        "source": answer.source,
        "escalation_error": answer.escalation_error,
    }


def _usage(queued: QueuedRequest[Job]) -> dict[str, int]:
    prompt = queued.items[0].prompt_tokens
    written = sum(job.completion_tokens for job in queued.items)
    return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}


def _event(data: dict[str, Any]) -> str:
    """In ASCII, since some clients take U+2028 for the end of a line."""
    return f"data: {json.dumps(data)}\n\n"
