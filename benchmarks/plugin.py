"""Tokens a second from `serve --engine vllm`, over those from plain `vllm serve`.

    python -m benchmarks.plugin --model CHECKPOINT [vLLM's flags]

The servers run one after the other. Every client writes the same number of tokens in both.
"""

import argparse
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai

from benchmarks.timing import print_table
from selfknow.modeling.loading import load_tokenizer
from selfknow.modeling.mapped import load_mapped


def tokens_a_second(command, port, clients, asked):
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)

    def ask(number):
        turns = {"system": "You are a historian.", "user": f"What happened in the year {number}?"}
        messages = [{"role": role, "content": text} for role, text in turns.items()]
        return client.chat.completions.create(messages=messages, **asked).usage.completion_tokens

    with subprocess.Popen(command, stdout=2) as server, ThreadPoolExecutor(clients) as pool:
        try:
            while server.poll() is None:
                time.sleep(1)
                with suppress(openai.APIConnectionError):
                    client.with_options(timeout=1).models.list()
                    break
            list(pool.map(ask, range(clients)))  # a warm-up
            start = time.perf_counter()
            return sum(pool.map(ask, range(1000, 1000 + clients))) / (time.perf_counter() - start)
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", help="default: the starter model")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=256)
    arguments, flags = parser.parse_known_args()
    model = load_mapped(arguments.model)
    weights, ends = model.weights_source, model.end_tokens(load_tokenizer(arguments.model))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    where = ["--host", "127.0.0.1", "--port", str(port)]
    plain = [
        "vllm",
        "serve",
        weights.id,
        *where,
        *["--revision", weights.revision] * bool(weights.revision),
    ]
    ours = ["selfknow", "serve", "--engine", "vllm", *where]
    ours += [*["--model", arguments.model] * bool(arguments.model), "--"]
    asked = {"model": weights.id, "max_tokens": arguments.tokens, "temperature": 0}
    asked["logit_bias"] = dict.fromkeys(map(str, ends), -100)
    slow, fast = (
        tokens_a_second([*c, *flags], port, arguments.clients, asked) for c in (ours, plain)
    )
    row = {
        "Plain": f"{fast:.0f}",
        "With the head": f"{slow:.0f}",
        "Time added": f"{fast / slow - 1:.1%}",
    }
    print_table(f"Tokens a second, for {arguments.clients} clients", [row])
