"""Hand questions to a stronger model, which is loaded here or on an OpenAI-compatible server."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from selfknow.chat.control_tokens import escape_message
from selfknow.chat.conversation import Conversation
from selfknow.chat.replies import final_answer, final_text
from selfknow.data.records import THOUGHT_CUT_OFF, Record
from selfknow.engines.checks import warn_if_uncalibrated
from selfknow.engines.client import Client
from selfknow.engines.options import ModelOptions
from selfknow.engines.readings import p_correct_of
from selfknow.engines.runner import Runner
from selfknow.engines.setup import open_model
from selfknow.errors import SelfKnowError

# Somebody is waiting, and the local answer is at hand, so a server gets less time than in a job.
TIMEOUT_SECONDS, _RETRIES, _PATIENCE_SECONDS = 60.0, 2, 10.0
_CONCURRENCY = 16


class Reply(NamedTuple):
    """A stronger model's answer, without thinking. `p_correct` is its own head's, if it has one."""

    text: str
    finish_reason: str
    p_correct: float | None = None
    thought_cut_off: bool = False


Result = Reply | SelfKnowError


class Escalator(Protocol):
    """A stronger model. Threads may share one."""

    name: str

    def answer(self, records: Sequence[Record], budget: int | None = None) -> list[Result]:
        """Each record's reply, or else its error: a failure is never raised, and spares the rest.

        A record has a `question` or `messages`, and perhaps a `task`, `choices` and `context`.
        Its other fields, such as the weaker model's prompt and response, are left alone.
        `budget` is the most tokens that the asker allows, thinking included.
        """


def open_escalator(
    model: str, endpoint: str | None = None, device: str | None = None, dtype: str | None = None
) -> Escalator:
    """The model of that name on `endpoint`, or else any chat model, loaded here on `device`.

    A server is not contacted yet: it may be down now and up when it is needed.
    """
    if not model.strip():
        raise SelfKnowError("--escalate-to needs the name of a model.")
    return _Local(model, device, dtype) if endpoint is None else _Served(model, endpoint)


class _Served:
    """Gets the question alone, with no budget of ours, since we know neither prompt nor size."""

    def __init__(self, model: str, endpoint: str) -> None:
        self.name = model
        self._client = Client(
            endpoint, model, _CONCURRENCY, retries=_RETRIES, patience=_PATIENCE_SECONDS
        )

    def answer(self, records: Sequence[Record], budget: int | None = None) -> list[Result]:
        ask = partial(self._ask, budget)
        return self._client.map(lambda one: _guarded(self.name, ask, [one])[0], records)

    def _ask(self, budget: int | None, records: Sequence[Record]) -> list[Result]:
        [record] = records
        messages = [escape_message(None, m) for m in Conversation.of(record).turns()]
        reply = self._client.chat(messages, budget, TIMEOUT_SECONDS)
        finish_reason = "length" if reply.cut_off else "stop"
        return [Reply(final_text(reply.text), finish_reason, reply.p_correct)]


class _Local:
    """Answers as `generate` would have it."""

    def __init__(self, model: str, device: str | None, dtype: str | None) -> None:
        self.name, self._lock = model, threading.Lock()
        self._runner = Runner(
            *open_model(ModelOptions.build(model=model, device=device, dtype=dtype))
        )
        if not self._runner.tokenizer.chat_template:
            raise SelfKnowError(
                f"{model} has no chat template. Escalate to an instruction-tuned model."
            )

    def answer(self, records: Sequence[Record], budget: int | None = None) -> list[Result]:
        with self._lock:
            return _guarded(self.name, partial(_run, self._runner, budget), records)


def _run(runner: Runner, budget: int | None, records: Sequence[Record]) -> list[Result]:
    rows = runner.rows([Conversation.of(r).record() for r in records])
    for row in rows:
        own = row.request.settings
        if budget and budget < own.max_new_tokens + own.answer_tokens:
            settings = replace(own, max_new_tokens=min(budget, own.max_new_tokens), answer_tokens=0)
            row.request = replace(row.request, settings=settings)
    scores = [math.nan] * len(rows)
    if runner.model.correctness_head is None:
        for batch in runner.batches(rows):
            runner.run([rows[i] for i in batch], None)
    else:
        warn_if_uncalibrated(runner, rows)
        scores = runner.map(partial(p_correct_of, runner), rows)
    return [
        Reply(
            final_answer(row.record),
            row.record["finish_reason"],
            None if math.isnan(p) else p,
            THOUGHT_CUT_OFF in row.record,
        )
        for row, p in zip(rows, scores, strict=True)
    ]


def _guarded(
    name: str, ask: Callable[[Sequence[Record]], list[Result]], records: Sequence[Record]
) -> list[Result]:
    """`ask`, with failures as results. A batch that fails is halved, to find whose fault it is."""
    try:
        results = ask(records)
    except SelfKnowError as error:
        failure = SelfKnowError(str(error))  # without the traceback, which would hold tensors
    except Exception as error:  # such as running out of memory: the caller still has an answer
        failure = SelfKnowError(f"{name} failed ({error!r:.300}).")
    else:
        return [
            SelfKnowError(f"{name} gave an empty answer (finish_reason {result.finish_reason}).")
            if isinstance(result, Reply) and not result.text
            else result
            for result in results
        ]
    if len(records) < 2:
        return [failure] * len(records)
    half = len(records) // 2
    return _guarded(name, ask, records[:half]) + _guarded(name, ask, records[half:])
