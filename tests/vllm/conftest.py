"""These tests start a real vLLM, so they need the environment of env.sh."""

import os
import re
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import openai
import pytest

KEY = "sesame"
PATIENCE = 600  # seconds; reached only by a test that would otherwise hang


def pytest_runtest_setup():
    if "CPU_FLAGS" not in os.environ:
        pytest.skip("needs vLLM: source tests/vllm/env.sh")


class Served:
    def __init__(self, url):
        self.client = openai.OpenAI(
            base_url=f"{url}/v1", api_key=KEY, max_retries=0, timeout=PATIENCE
        )
        headers = {"Authorization": f"Bearer {KEY}"}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=PATIENCE)

    def chat(self, question, stream=False, **fields):
        messages = [{"role": "user", "content": question}]
        return self.client.chat.completions.create(
            model="any", messages=messages, stream=stream, extra_body=fields
        )

    def count(self, metric):
        lines = re.findall(rf"(?m)^{metric}(?:{{.*}})? (\S+)$", self.http.get("/metrics").text)
        assert lines
        return sum(map(float, lines))

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.2)


@pytest.fixture(scope="session")
def serving(tmp_path_factory):
    """Runs serve.sh with a checkpoint, more arguments as one text, and environment variables."""

    @contextmanager
    def serve(model, arguments="", **environment):
        log = tmp_path_factory.mktemp("vllm") / "log"
        command = [Path(__file__).with_name("serve.sh"), "--model", model, "--port", "0"]
        command += ["--api-key", KEY, "--drain-seconds", "0", *arguments.split()]
        with log.open("w") as out:
            process = subprocess.Popen(
                command, stdout=out, stderr=out, env=os.environ | environment
            )

        def url():
            assert process.poll() is None, log.read_text()[-20000:]
            if found := re.search(r"Starting vLLM at (\S+)\.\n", log.read_text()):
                with suppress(httpx.TransportError):
                    return httpx.get(f"{found[1]}/health", timeout=1).is_success and found[1]

        try:
            Served.until(url)
            yield Served(url())
            assert KEY not in log.read_text()
        finally:
            process.terminate()
            process.wait(PATIENCE)

    return serve
