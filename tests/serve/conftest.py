"""Real uvicorn on loopback, over a tiny model whose passes a test can watch, hold and break."""

import http.client
import json
import threading
import time
from contextlib import ExitStack, closing

import openai
import pytest

from selfknow.answering.answerer import Answerer, open_answerer
from selfknow.answering.options import LoadOptions
from selfknow.serve.batcher import Batcher
from selfknow.serve.listening import build_server, listen, url_of
from selfknow.serve.options import ServeOptions

PATIENCE = 60  # seconds; reached only by a test that would otherwise hang


class Watched(Answerer):
    """`before_pass(jobs, number)` runs on the batching thread, which stands while `go` is clear."""

    def __init__(self, runner, escalator):
        super().__init__(runner, escalator)
        self.runs, self.scored = [], []
        self.go = threading.Event()
        self.go.set()
        self.before_pass = lambda jobs, number: None

    def run(self, jobs):
        self.runs.append(list(jobs))
        for number, events in enumerate(super().run(jobs)):
            self.before_pass(jobs, number)
            assert self.go.wait(PATIENCE)
            yield events

    def score(self, rows):
        self.scored.append(len(rows))
        return super().score(rows)


class Served:
    def __init__(self, answerer, listener, submitted, key):
        self.answerer, self.submitted = answerer, submitted
        self.url, self.port = url_of(listener), listener.getsockname()[1]
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key or "none", max_retries=0, timeout=PATIENCE
        )

    def chat(self, question, *, stream=False, **fields):
        """Through the official client. A stream comes back as a list of its chunks."""
        messages = [{"role": "user", "content": question}] if type(question) is str else question
        reply = self.client.chat.completions.create(
            model="any", messages=messages, stream=stream, extra_body=fields
        )
        return list(reply) if stream else reply

    def send(self, path, body=None, headers=None):
        """The connection of a request whose reply is not read yet."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        body = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    def call(self, path, body=None, headers=None):
        with closing(self.send(path, body, headers)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response)

    def hold(self):
        """Keep the batching thread busy until `answerer.go` is set, so that requests queue."""
        self.answerer.go.clear()
        self.submitted.clear()
        runs = len(self.answerer.runs)
        messages = [{"role": "user", "content": "Wait?"}]
        connection = self.send("/v1/chat/completions", {"messages": messages})
        self.until(lambda: len(self.answerer.runs) > runs)
        connection.close()
        self.until(lambda: self.submitted and self.submitted[0].closed)
        self.submitted.clear()

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)


@pytest.fixture(scope="session")
def runner(checkpoint):
    return open_answerer(LoadOptions(model=checkpoint, device="cpu")).runner


@pytest.fixture
def start(runner, monkeypatch):
    """Starts a server with the given `ServeOptions`. Its `submitted` are those that were queued."""
    monkeypatch.delenv("SELFKNOW_API_KEY", raising=False)
    submitted, submit = [], Batcher.submit
    monkeypatch.setattr(Batcher, "submit", lambda b, t: (submit(b, t), submitted.append(t)))

    def start(escalator=None, model=None, **options):
        own = model and open_answerer(LoadOptions(model=model, device="cpu")).runner
        answerer = Watched(own or runner, escalator)
        listener = stack.enter_context(listen("127.0.0.1", 0))
        server = build_server(answerer, ServeOptions(**options))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        served = Served(answerer, listener, submitted, options.get("api_key"))
        served.server = server
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        stack.callback(served.client.close)
        stack.callback(answerer.go.set)
        return served

    with ExitStack() as stack:
        yield start


@pytest.fixture
def served(start):
    return start()
