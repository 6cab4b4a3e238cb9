"""Requests share batches, and never each other's misfortunes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest

QUESTIONS = [f"What colour is {'the big ' * (i % 4)}box number {i}?" for i in range(16)]


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor(32)
    yield pool
    pool.shutdown(wait=False)


def outcome(served, question, stream=False):
    reply = served.chat(question, stream=stream)
    if not stream:
        return reply.choices[0].message.content, reply.choices[0].p_correct
    choices = [chunk.choices[0] for chunk in reply]
    return "".join(choice.delta.content for choice in choices), choices[-1].p_correct


def score(served, question):
    return served.call("/v1/score", {"question": question, "response": "Red."})[1]["p_correct"]


def same(outcomes):
    return [(text, pytest.approx(p, abs=1e-4)) for text, p in outcomes]


def release(served, queued):
    served.until(lambda: len(served.submitted) == queued)
    served.answerer.go.set()


def holds(jobs, question):
    return any(job.record["messages"][0]["content"] == question for job in jobs)


def test_sixteen_clients_share_a_batch_and_get_one_clients_scores(served, pool):
    answers = [outcome(served, question) for question in QUESTIONS]
    scores = [score(served, question) for question in QUESTIONS]
    served.hold()
    asking = [pool.submit(outcome, served, q, i % 2 == 0) for i, q in enumerate(QUESTIONS)]
    scoring = [pool.submit(score, served, question) for question in QUESTIONS]
    release(served, 32)
    assert [future.result() for future in asking] == same(answers)
    assert [future.result() for future in scoring] == pytest.approx(scores, abs=1e-4)
    assert len(served.answerer.runs[-1]) == 16 and max(served.answerer.scored) > 4


def test_endless_answers_do_not_hold_up_others(served, monkeypatch):
    run = served.answerer.run
    begun = []

    def run_on(jobs):
        begun.append(jobs)
        return iter(list, None) if holds(jobs, "Go on") else run(jobs)

    monkeypatch.setattr(served.answerer, "run", run_on)
    body = {"messages": [{"role": "user", "content": "Go on"}]}
    connections = []
    for _ in range(10):  # each in a batch of its own
        connections.append(served.send("/v1/chat/completions", body))
        served.until(lambda: len(begun) == len(connections))
    assert 0 < score(served, QUESTIONS[0]) < 1
    served.chat(QUESTIONS[0], max_tokens=1)
    assert not served.submitted[0].closed
    for connection in connections:
        connection.close()


def test_a_full_queue_gets_429_and_a_client_that_leaves_frees_its_place(start, pool):
    served = start(max_queue=1)
    served.hold()
    leaving = served.send("/v1/score", {"question": "Red?", "response": "Red."})
    served.until(lambda: served.submitted)
    for stream in (False, True):
        with pytest.raises(openai.RateLimitError) as caught:
            served.chat(QUESTIONS[0], stream=stream)
        assert caught.value.response.headers["retry-after"]
    leaving.close()
    served.until(lambda: served.submitted[0].closed)
    waiting = pool.submit(outcome, served, QUESTIONS[0])
    release(served, 2)
    assert waiting.result()
    assert not served.answerer.scored


@pytest.mark.parametrize("stream", [False, True])
def test_a_dropped_client_leaves_its_batch_unharmed(served, pool, stream, caplog):
    expected = outcome(served, QUESTIONS[0])
    served.hold()
    body = {"messages": [{"role": "user", "content": "Go on"}], "stream": stream, "max_tokens": 500}
    connection = served.send("/v1/chat/completions", body)
    served.until(lambda: served.submitted)
    [dropped] = served.submitted[0].items

    def drop(jobs, number):
        if number == 3 and dropped in jobs:
            connection.close()
            served.until(lambda: dropped.cancelled)

    served.answerer.before_pass = drop
    staying = pool.submit(outcome, served, QUESTIONS[0])
    release(served, 2)
    assert [staying.result()] == same([expected])
    assert len(served.answerer.runs[-1]) == 2
    assert dropped.cancelled
    assert not caplog.records


def test_a_failure_in_mid_batch_falls_on_its_cause_alone(served, pool):
    expected = [outcome(served, question) for question in QUESTIONS[:2]]

    def fail(jobs, number):
        if number == 4 and holds(jobs, "Poison"):
            raise RuntimeError("private detail")

    served.answerer.before_pass = fail
    served.hold()
    innocent = [pool.submit(outcome, served, QUESTIONS[i], i == 0) for i in range(2)]
    guilty = [pool.submit(outcome, served, "Poison", stream) for stream in (False, True)]
    release(served, 4)
    assert [future.result() for future in innocent] == same(expected)
    for future in guilty:
        assert isinstance(future.exception(), openai.APIError)
        assert future.exception().type == "server_error"
        assert "private" not in str(future.exception())
    assert [len(jobs) for jobs in served.answerer.runs[-5:]] == [4, 1, 1, 1, 1]


def test_a_second_try_is_never_spliced_onto_different_text(served, pool, monkeypatch):
    run = served.answerer.run

    def fail_then_stray(jobs):
        for number, events in enumerate(run(jobs)):
            if len(jobs) > 1 and number == 4:
                raise RuntimeError
            yield [(job, replace(step, text=str(len(jobs)))) for job, step in events]

    served.hold()
    monkeypatch.setattr(served.answerer, "run", fail_then_stray)
    streamed, whole = (pool.submit(outcome, served, QUESTIONS[0], s) for s in (True, False))
    release(served, 2)
    assert isinstance(streamed.exception(), openai.APIError)
    assert whole.result()


def test_of_64_clients_a_quarter_hang_up_and_the_rest_get_one_clients_answers(served, caplog):
    expected = [outcome(served, question) for question in QUESTIONS[:4]]

    def client(number):
        if number % 4:
            return outcome(served, QUESTIONS[number % 4], stream=number % 3 == 0)
        body = {"messages": [{"role": "user", "content": "Go on"}], "max_tokens": 500}
        connection = served.send("/v1/chat/completions", body | {"stream": number % 8 == 0})
        if number % 8 == 0:
            with connection.getresponse() as response:
                assert response.readline().startswith(b"data: ")
        connection.close()
        return expected[0]

    with ThreadPoolExecutor(64) as clients:
        assert list(clients.map(client, range(64))) == same(expected * 16)
    served.until(lambda: all(queued.closed for queued in served.submitted))
    assert [outcome(served, QUESTIONS[0])] == same(expected[:1])
    assert not caplog.records
