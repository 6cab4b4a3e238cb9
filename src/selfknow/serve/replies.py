"""Answers as OpenAI's chat completions, whole or streamed, with our fields on each choice."""

from __future__ import annotations

import json
import logging
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict
from itertools import starmap
from typing import TYPE_CHECKING, Any

from selfknow.answering.answers import HOPELESS, Answer, Step
from selfknow.engines.controls import TokenLogprob
from selfknow.engines.grammar import vocabulary_of
from selfknow.engines.runner import Runner
from selfknow.serve.errors import ApiError, server_error
from selfknow.serve.queueing import QueuedRequest
from selfknow.serve.schemas import ChatRequest

if TYPE_CHECKING:
    from selfknow.answering.job import Job

log = logging.getLogger("selfknow")
_DONE = "data: [DONE]\n\n"
Steps = AsyncIterator[tuple[int, Step]]
_SCORE = ("p_correct", "decision", "certified", "caveat", "sentences")


class Reply:
    """To one chat request."""

    def __init__(self, runner: Runner, asked: ChatRequest, queued: QueuedRequest[Job]) -> None:
        self._runner, self._asked, self._queued = runner, asked, queued

    async def completion(self, steps: Steps) -> dict[str, Any]:
        finished = {index: step async for index, step in steps if step.answer}
        choices = [self._choice(i, step, "message") for i, step in sorted(finished.items())]
        return {**self._heading("chat.completion"), "choices": choices, "usage": self._usage()}

    async def event_stream(self, steps: Steps) -> AsyncIterator[str]:
        """Server-sent events. By the time of a failure the status has gone, so it is an event."""
        with_usage = self._asked.stream_options.include_usage
        heading = self._heading("chat.completion.chunk") | ({"usage": None} if with_usage else {})
        begun = set()
        try:
            async for index, step in steps:
                choice = self._choice(index, step, "delta")
                if index in begun:
                    del choice["delta"]["role"]
                begun.add(index)
                yield _event({**heading, "choices": [choice]})
        except ApiError as error:
            yield stream_failure(error)
        except Exception:
            log.exception("A stream failed.")
            yield stream_failure(server_error())
        else:
            if with_usage:
                yield _event({**heading, "choices": [], "usage": self._usage()})
            yield _DONE

    def _choice(self, index: int, step: Step, part: str) -> dict[str, Any]:
        """`part` is "message" in a whole reply, and "delta" in a stream."""
        answer, is_whole = step.answer, part == "message"
        message: dict[str, Any] = {"role": "assistant", "content": step.text}
        message |= {"reasoning_content": step.reasoning} if step.reasoning else {}
        logprobs = self._logprobs(step.logprobs) if self._asked.logprobs else None
        choice = {"index": index, part: message, "logprobs": logprobs}
        if answer is None:
            ended = {"sentences": list(map(asdict, step.sentences))} if step.sentences else {}
            so_far = {"finish_reason": None, "p_correct": step.p_correct, "decision": None}
            return choice | so_far | ended

        choice |= _outcome(answer)
        message |= {"content": answer.text, "refusal": None} if is_whole else {}
        if answer.reason and not answer.text:  # withheld JSON, which a client would try to parse
            message |= {"content": None, "refusal": answer.reason}
        if calls := self._queued.items[index].tool_calls:
            calls = calls if self._asked.parallel_tool_calls else calls[:1]
            message |= {"content": None, "tool_calls": list(starmap(_tool_call, enumerate(calls)))}
            choice["finish_reason"] = "tool_calls"
        # Frameworks drop fields that they do not know. LangChain keeps what is in `logprobs`, and
        # LiteLLM's streams what is in `provider_specific_fields`.
        score = {name: choice[name] for name in _SCORE}
        choice["logprobs"] = (logprobs or {"content": None}) | {"selfknow": score}
        message["provider_specific_fields"] = {"selfknow": score}
        return choice

    def _logprobs(self, logprobs: Sequence[TokenLogprob]) -> dict[str, Any]:
        vocabulary = vocabulary_of(self._runner.model, self._runner.tokenizer)

        def entry(token: int, logprob: float) -> dict[str, Any]:
            raw = vocabulary.decode_bytes([token])
            return {"token": raw.decode(errors="replace"), "logprob": logprob, "bytes": list(raw)}

        tops = ({"top_logprobs": list(starmap(entry, each.top))} for each in logprobs)
        return {"content": [entry(*e[:2]) | top for e, top in zip(logprobs, tops, strict=True)]}

    def _heading(self, kind: str) -> dict[str, Any]:
        name, model = f"chatcmpl-{uuid.uuid4().hex}", self._runner.model.selfknow.backbone.id
        return {"id": name, "object": kind, "created": int(time.time()), "model": model}

    def _usage(self) -> dict[str, int]:
        jobs = self._queued.items
        read, written = jobs[0].prompt_tokens, sum(job.completion_tokens for job in jobs)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def stream_failure(error: ApiError) -> str:
    """The end of a stream that cannot be finished."""
    return _event(error.body()) + _DONE


def _tool_call(index: int, call: dict[str, Any]) -> dict[str, Any]:
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
    name = uuid.uuid4().hex[:9]  # Mistral's templates take no other length
    return {"index": index, "id": name, "type": "function", "function": function}


def _outcome(answer: Answer) -> dict[str, Any]:
    """Clients know only OpenAI's finish reasons, of which "length" says that a text is cut off."""
    return {
        "finish_reason": "stop" if answer.finish_reason == "stop" else "length",
        "stop_reason": HOPELESS if answer.finish_reason == HOPELESS else None,
        "thought_cut_off": answer.thought_cut_off,
        "p_correct": answer.p_correct,
        "decision": answer.decision,
        "certified": answer.certified,
        "caveat": answer.caveat,
        "reason": answer.reason,
        "sentences": answer.sentences and list(map(asdict, answer.sentences)),
        "source": answer.source,
        "escalation_error": answer.escalation_error,
    }


def _event(data: dict[str, Any]) -> str:
    """In ASCII, since some clients take U+2028 for the end of a line."""
    return f"data: {json.dumps(data)}\n\n"
