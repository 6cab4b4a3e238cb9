"""Talk to an OpenAI-compatible server: concurrent, with bounded retries, and without torch."""

from __future__ import annotations

import json
import math
import os
import random
import re
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from selfknow.errors import SelfKnowError
from selfknow.jobs.threads import map_in_threads

T = TypeVar("T")
R = TypeVar("R")

RETRIES = 3
PATIENCE_SECONDS = 120.0  # with a server that answers HTTP 429
FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0
MISREAD = "tokens where the prompt has"
_CONNECT_SECONDS = 10.0
_REST_SECONDS = 30.0  # for which requests fail at once, after the server is given up on
_FAILURES_IN_A_ROW = 8
_NO_ROUTE, _BAD_FIELD = {404, 405, 501}, {400, 422}
_MAY_PASS = {408, 409, *range(500, 600)} - _NO_ROUTE
_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|max_model_len|too long", re.IGNORECASE)


class Form(NamedTuple):
    """One way to word a request.

    Attributes:
        prompt_tokens: A server that counts otherwise has read another prompt than ours.
        cues: It is tried only once the refusals of earlier forms have said all of these.
    """

    fields: Mapping[str, Any]
    prompt_tokens: int | None = None
    cues: tuple[str, ...] = ()

    @property
    def route(self) -> str:
        return "/chat/completions" if "messages" in self.fields else "/completions"

    @property
    def dialect(self) -> Hashable:
        """What a server that takes this request will take in others."""
        return frozenset(self.fields), isinstance(self.fields.get("prompt"), str)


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


class _RefusedError(Exception):
    """The server rejects a field, or adds to the prompt or cuts it."""


class _NoRouteError(_RefusedError):
    """The server lacks the route, or the model."""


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
            max_retries=0,  # its retries have no deadline, so `_post` does them
        )
        self._retries = RETRIES if retries is None else retries
        self._patience = PATIENCE_SECONDS if patience is None else patience
        self._working: set[Hashable] = set()
        self._lock = threading.Lock()
        self._failures, self._resting_until, self._cause = 0, 0.0, ""
        self._first_limited = self._last_limited = -math.inf  # HTTP 429, since the last reply

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R | SelfKnowError]:
        """Do `work` concurrently. A failed item gives its error, and spares the others."""

        def attempt(item: T) -> R | SelfKnowError:
            try:
                return work(item)
            except SelfKnowError as error:
                return error

        return list(map_in_threads(attempt, items, self.concurrency))

    def chat(
        self, messages: Sequence[Any], max_tokens: int | None, timeout: float, **extras: Any
    ) -> Reply:
        """A greedy reply, unless the server says that it takes no temperature."""
        asked = {"messages": messages} | ({"max_tokens": max_tokens} if max_tokens else {})
        fixed = [form._replace(cues=(*form.cues, "temperature")) for form in chat_forms(asked, {})]
        return self.request(chat_forms(asked | {"temperature": 0}, extras) + fixed, timeout)

    def request(self, forms: Sequence[Form], timeout: float) -> Reply:
        """Try the forms in order. Once one has worked, only a misread moves on from it."""
        refusals: list[str] = []
        missing = set()
        for form in sorted(forms, key=lambda form: form.dialect not in self._working):
            has_worked, said = form.dialect in self._working, " ".join(refusals)
            if form.route in missing or not (has_worked or all(cue in said for cue in form.cues)):
                continue
            try:
                reply = self._send(form, timeout)
            except _RefusedError as error:
                refusals.append(str(error))
                if isinstance(error, _NoRouteError):
                    missing.add(form.route)
                if has_worked and MISREAD not in said + str(error):
                    break
                continue
            self._working.add(form.dialect)
            self._failures, self._last_limited = 0, -math.inf
            return reply
        refusal = f"refused the request: {'; then '.join(dict.fromkeys(refusals))}"
        raise self._error(refusal) if self._working else self._failed(refusal)

    def _send(self, form: Form, timeout: float) -> Reply:
        import openai

        if time.monotonic() < self._resting_until:
            raise self._error(self._cause)
        try:
            body = json.loads(self._post(form, timeout))
            reply = _read(body, chat="messages" in form.fields)
            counted = (body.get("usage") or {}).get("prompt_tokens")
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
            if status not in _NO_ROUTE | _BAD_FIELD:
                raise self._failed(f"kept failing with HTTP {status} ({said:.300})") from error
            if _TOO_LONG.search(said):
                raise self._error(f"refused the request: {said:.300}") from error
            refusal = _NoRouteError if status in _NO_ROUTE else _RefusedError
            raise refusal(f"HTTP {status} ({said:.300})") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._failed(f"gave no usable reply ({error!r:.200})") from error
        if counted and form.prompt_tokens and counted != form.prompt_tokens:
            raise _RefusedError(
                f"it read {counted} {MISREAD} {form.prompt_tokens}, so its template, tokenizer or "
                "context length is not this model's"
            )
        return reply

    def _post(self, form: Form, timeout: float) -> str:
        """Retry what may pass: a rate limit while the patience lasts, and all else a few times."""
        import openai

        body = {"model": self.model, **form.fields}
        limits: Any = {"timeout": openai.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS))}
        backoff, failures, deadline = FIRST_PAUSE, 0, math.inf
        while True:
            pause = backoff * random.uniform(0.75, 1)
            try:
                # The typed method for /completions is deprecated, though the route is vLLM's best.
                return self._api.post(form.route, body=body, options=limits, cast_to=str)
            except openai.RateLimitError as error:
                pause = max(pause, _retry_after(error.response.headers))
                deadline = min(deadline, self._limited_until())
                if error.code == "insufficient_quota" or time.monotonic() + pause > deadline:
                    raise
            except (openai.APIConnectionError, openai.APIStatusError) as error:
                failures += 1
                if isinstance(error, openai.APIStatusError):
                    pause = max(pause, _retry_after(error.response.headers))
                    if error.status_code not in _MAY_PASS:
                        raise
                if failures > self._retries or pause > self._patience:
                    raise
            time.sleep(pause)
            backoff = min(2 * backoff, _LONGEST_PAUSE)

    def _limited_until(self) -> float:
        """Note an HTTP 429. Requests share one patience with it, or a queue would spend it anew."""
        now = time.monotonic()
        if now - self._last_limited > self._patience:
            self._first_limited = now
        self._last_limited = now
        return self._first_limited + self._patience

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


def chat_forms(fields: dict[str, Any], extras: dict[str, Any]) -> list[Form]:
    """With vLLM's `extras`, without them, and for a server that has retired `max_tokens`."""
    if effort := (extras.get("chat_template_kwargs") or {}).get("reasoning_effort"):
        extras = extras | {"reasoning_effort": effort}  # for gpt-oss, vLLM reads it here alone
    forms = [Form(fields | extras), Form(fields)] if extras else [Form(fields)]
    renamed = {"max_completion_tokens" if k == "max_tokens" else k: v for k, v in fields.items()}
    return forms if renamed == fields else [*forms, Form(renamed, cues=("max_tokens",))]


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
