"""Talk to an OpenAI-compatible server: concurrent, with bounded retries, and without torch."""

from __future__ import annotations

import json
import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from selfknow.errors import SelfKnowError

T = TypeVar("T")
R = TypeVar("R")

RETRIES = 3
PATIENCE_SECONDS = 120.0  # with a server that answers HTTP 429
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
_CONNECT_SECONDS = 10.0
_REST_SECONDS = 30.0  # for which requests fail at once, after the server is given up on
_FAILURES_IN_A_ROW = 8
_UNSUPPORTED = {400, 404, 405, 422, 501}
_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|max_model_len|too long", re.IGNORECASE)


class Form(NamedTuple):
    """One way to word a request. `fields` are the OpenAI API's own, and `extras` vLLM's.

    A server that counts other than `prompt_tokens` in it has read another prompt than ours. A
    form that is `after_misread` is tried only then, since some servers crash on it.
    """

    fields: Mapping[str, Any]
    extras: Mapping[str, Any] | None = None
    prompt_tokens: int | None = None
    after_misread: bool = False


class Reply(NamedTuple):
    """A server's first choice.

    `reasoning` is what it split off the text, if anything. `p_correct` comes from `selfknow serve`.
    """

    text: str
    cut_off: bool
    reasoning: str
    token_ids: list[int] | None
    from_chat: bool
    p_correct: float | None = None


class _FilteredError(Exception):
    """The server's content filter withheld the reply."""


class _UnsupportedError(SelfKnowError):
    """The server lacks the route, or rejects a field."""


class _MisreadError(_UnsupportedError):
    """The server added to the prompt, or cut it."""


class Client:
    """One model on one server. Threads may share it. Every failure is a `SelfKnowError`.

    `retries` and `patience`, the seconds for which a rate limit is waited out, suit a long job
    by default. A caller with somebody waiting gives less.
    """

    def __init__(
        self,
        endpoint: str,
        model: str,
        concurrency: int,
        *,
        retries: int | None = None,
        patience: float | None = None,
    ) -> None:
        import openai  # slow to import

        self.model, self.concurrency = model, concurrency
        self.address = _address(endpoint)
        self._api = openai.OpenAI(
            base_url=endpoint,
            api_key=os.environ.get("OPENAI_API_KEY") or "none",  # the client insists on one
            max_retries=RETRIES if retries is None else retries,
        )
        self._patience = PATIENCE_SECONDS if patience is None else patience
        self._working: set[str] = set()
        self._lock = threading.Lock()
        self._failures, self._resting_until, self._cause = 0, 0.0, ""
        self._limited_since: float | None = None  # the first HTTP 429 since the last reply

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R | SelfKnowError]:
        """Do `work` concurrently. A failed item gives its error, and spares the others."""

        def attempt(item: T) -> R | SelfKnowError:
            try:
                return work(item)
            except SelfKnowError as error:
                return error

        if len(items) == 1:
            return [attempt(items[0])]
        pool = ThreadPoolExecutor(self.concurrency)
        try:
            return list(pool.map(attempt, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for the queue

    def request(self, forms: Mapping[str, Form], timeout: float) -> Reply:
        """Try the named forms in order. Once one has worked, only a misread moves on from it."""
        refusals, misread = [], False
        for name in sorted(forms, key=lambda name: name not in self._working):
            if forms[name].after_misread and not misread and name not in self._working:
                continue
            try:
                reply = self._send(forms[name], timeout)
            except _UnsupportedError as error:
                refusals.append(str(error))
                misread |= isinstance(error, _MisreadError)
                if name in self._working and not misread:
                    break
                continue
            self._working.add(name)
            self._failures, self._limited_since = 0, None
            return reply
        refusal = f"refused the request: {'; then '.join(dict.fromkeys(refusals))}"
        raise self._error(refusal) if self._working else self._failed(refusal)

    def _send(self, form: Form, timeout: float) -> Reply:
        import openai

        if time.monotonic() < self._resting_until:
            raise self._error(self._cause)
        chat = "messages" in form.fields
        limits = openai.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS))
        try:
            text = self._post("/chat/completions" if chat else "/completions", form, limits)
            body = json.loads(text)
            reply, counted = _read(body, chat), (body.get("usage") or {}).get("prompt_tokens")
        except _FilteredError as error:  # about this request, and no sign of a dead server
            raise self._error("withheld its reply (finish_reason is content_filter)") from error
        except openai.APITimeoutError as error:
            raise self._failed(f"timed out after {timeout:g} s", silent=True) from error
        except openai.APIConnectionError as error:
            cause = f"cannot be reached ({error.__cause__ or error}). Is it running?"
            raise self._failed(cause, silent=True) from error
        except openai.APIStatusError as error:
            said = error.body.get("message") if isinstance(error.body, dict) else None
            status, said = error.status_code, " ".join(str(said or error.body or "").split())
            if status in (401, 403):  # its text may quote the key
                raise self._failed(f"denied access (HTTP {status}). Set OPENAI_API_KEY.") from None
            if status not in _UNSUPPORTED:
                raise self._failed(f"kept failing with HTTP {status} ({said:.300})") from error
            if _TOO_LONG.search(said):
                raise self._error(f"refused the request: {said:.300}") from error
            raise _UnsupportedError(f"HTTP {status} ({said:.300})") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._failed(f"gave no usable reply ({error!r:.200})") from error
        if counted and form.prompt_tokens and counted != form.prompt_tokens:
            raise _MisreadError(
                f"it read {counted} tokens where the prompt has {form.prompt_tokens}, so its "
                "template, tokenizer or context length is not this model's"
            )
        return reply

    def _post(self, route: str, form: Form, limits: Any) -> str:
        """Wait out a rate limit. Requests share the patience, or a queue would spend it anew."""
        import openai

        body = {"model": self.model, **form.fields, **(form.extras or {})}
        backoff, deadline = _FIRST_PAUSE, None
        while True:
            try:
                # The typed method for /completions is deprecated, though the route is vLLM's best.
                return self._api.post(route, body=body, options={"timeout": limits}, cast_to=str)
            except openai.RateLimitError as error:
                now = time.monotonic()
                since = self._limited_since = self._limited_since or now
                deadline = deadline or since + self._patience
                pause = max(backoff, _retry_after(error.response.headers))
                if error.code == "insufficient_quota" or now + pause > deadline:
                    raise
            time.sleep(pause)
            backoff = min(2 * backoff, _LONGEST_PAUSE)

    def _failed(self, cause: str, *, silent: bool = False) -> SelfKnowError:
        """Count a failure that outlasted its retries, and give up on a server that seems dead.

        Silence counts for more, since each request waits it out; most of all, if nothing ever came.
        """
        weight = 1 if not silent else _FAILURES_IN_A_ROW // (2 if self._working else 1)
        with self._lock:
            self._failures += weight
            if self._failures >= _FAILURES_IN_A_ROW:
                self._cause, self._resting_until = cause, time.monotonic() + _REST_SECONDS
        return self._error(cause)

    def _error(self, cause: str) -> SelfKnowError:
        message = f"The server at {self.address}, asked for {self.model}, {cause}"
        return SelfKnowError(message if message.endswith((".", "?")) else f"{message}.")


def chat_forms(
    fields: Mapping[str, Any], max_tokens: int, extras: Mapping[str, Any]
) -> dict[str, Form]:
    """A chat request for vLLM, for a strict server, and for one that has retired `max_tokens`."""
    return {
        "vllm chat": Form({**fields, "max_tokens": max_tokens}, extras),
        "chat": Form({**fields, "max_tokens": max_tokens}),
        "new chat": Form({**fields, "max_completion_tokens": max_tokens}),
    }


def _retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a server asks to be left alone for, or 0."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0.0


def _read(body: Any, chat: bool) -> Reply:
    choice = body["choices"][0]
    finish = choice.get("finish_reason")
    if finish == "content_filter":
        raise _FilteredError
    if finish in ("abort", "error"):
        raise ValueError(f"finish_reason is {finish}")
    message = choice["message"] if chat else {"content": choice["text"]}
    text = message.get("content") or message.get("refusal") or ""
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    if not isinstance(text, str) or not isinstance(reasoning, str):
        raise TypeError("the content is not text")
    p = choice.get("p_correct")
    p = float(p) if type(p) in (int, float) and 0 <= p <= 1 else None
    return Reply(text, finish == "length", reasoning, choice.get("token_ids"), chat, p)


def _address(endpoint: str) -> str:
    """The endpoint as messages show it: without a password or a query."""
    try:
        url = urlsplit(endpoint)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or not endpoint.isprintable():
        raise SelfKnowError("An endpoint must be a URL, such as http://localhost:8000/v1.")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
