"""Retries and dialects. The client's clock moves only when it sleeps."""

import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from openai_server import chat, error, serve

from selfknow.engines import client
from selfknow.engines.client import Client
from selfknow.errors import SelfKnowError

TURNS = [{"role": "user", "content": "Why?"}]


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept), time=time.time)
    monkeypatch.setattr(client, "time", clock)
    return slept


def in_turn(*replies):
    left = list(replies)
    return serve(lambda *_: left.pop(0) if len(left) > 1 else left[0])


def ask(server, **limits):
    return Client(server.url, "served", 1, **limits).chat(TURNS, 8, 20).text


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (None, 4),
        (error(408), 4),
        (error(503), 4),
        (error(402), 1),
        (error(501), 1),
        ((429, {"error": {"message": "Pay", "code": "insufficient_quota"}}), 1),
        ((*error(429), ("Retry-After", "121")), 1),
        ((*error(503), ("Retry-After", "121")), 1),
    ],
)
def test_only_what_may_pass_soon_is_retried(pauses, reply, requests):
    with in_turn(reply) as server, pytest.raises(SelfKnowError):
        ask(server)
    assert len(server.requests) == requests == len(pauses) + 1


def test_retry_after_is_honoured_in_each_spelling(pauses):
    date = formatdate(time.time() + 60, usegmt=True)
    headers = [("Retry-After", "7"), ("retry-after-ms", "1500"), ("Retry-After", "soon")]
    replies = [(*error(429), header) for header in (*headers, ("Retry-After", date))]
    with in_turn(*replies, chat("So.")) as server:
        assert ask(server) == "So."
    assert pauses[:2] == [7, 1.5] and pauses[2] < 1 and 7 < pauses[3] <= 60


def test_a_rate_limit_uses_up_no_retries(pauses):
    with in_turn(*[error(429)] * 6, error(503), chat("So.")) as server:
        assert ask(server, retries=1) == "So."


def test_a_queue_shares_one_patience_and_a_later_request_has_its_own(pauses):
    with in_turn((*error(429), ("Retry-After", "4"))) as server:
        shared = Client(server.url, "served", 1, patience=10)
        failures = shared.map(lambda _: shared.chat(TURNS, 8, 20), range(5))
        assert all("HTTP 429" in str(failure) for failure in failures) and pauses == [4, 4]
        pauses.append(3600)
        with pytest.raises(SelfKnowError):
            shared.chat(TURNS, 8, 20)
    assert pauses[3:] == [4, 4]


@pytest.mark.parametrize(
    ("retired", "sent"),
    [
        ({"max_tokens"}, {"max_completion_tokens", "temperature"}),
        ({"temperature"}, {"max_tokens"}),
        ({"max_tokens", "temperature"}, {"max_completion_tokens"}),
    ],
)
def test_a_field_gives_way_when_the_server_names_it(retired, sent):
    def answer(route, body):
        refused = sorted(retired & body.keys())
        return error(400, f"Unsupported parameter: {refused[0]}") if refused else chat("So.")

    with serve(answer) as server:
        asker = Client(server.url, "served", 1)
        asker.chat(TURNS, None, 20)
        asker.chat(TURNS, 8, 20)
        server.requests.clear()
        assert asker.chat(TURNS, 8, 20).text == "So."
    assert [body.keys() for _, body in server.requests] == [{"model", "messages", *sent}]


def test_another_refusal_changes_no_field():
    with in_turn(error(400, "Roles must alternate")) as server:
        with pytest.raises(SelfKnowError, match="Roles must alternate"):
            ask(server)
        assert len(server.requests) == 1
