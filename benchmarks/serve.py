"""The throughput of many clients over that of one, on the same questions and the same server.

    python -m benchmarks.serve --data questions.jsonl

The server is `selfknow serve` in a process of its own, and the clients are the official ones. Each
client sends its next request when its last is answered.
"""

import argparse
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import torch

from benchmarks.timing import describe, print_table
from selfknow.data.readers import read_records
from selfknow.data.records import question_text


@contextmanager
def server(flags):
    command = [sys.executable, "-m", "selfknow", "serve", "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if found := re.search(r"Serving at (\S+)\. ", line):
                    break
                sys.stderr.write(line)
            else:
                sys.exit("The server did not start.")
            threading.Thread(target=sys.stderr.writelines, args=(process.stderr,)).start()
            key = os.environ.get("SELFKNOW_API_KEY") or "none"
            with openai.OpenAI(base_url=f"{found[1]}/v1", api_key=key, max_retries=0) as client:
                yield client
        finally:
            process.terminate()
            process.wait()


def compare(route, request, items, clients):
    """A row of the table, and one client's results. `request` gives a text and its score."""

    def timed(count, items):
        with ThreadPoolExecutor(count) as pool:
            start = time.perf_counter()
            results = list(pool.map(request, items))
            return len(items) / (time.perf_counter() - start), results

    timed(2, items[:2])  # a warm-up
    (slow, alone), (fast, together) = timed(1, items), timed(clients, items)
    pairs = list(zip(alone, together, strict=True))
    row = {
        "Route": route,
        "Requests/s, 1 client": f"{slow:.2f}",
        f"Requests/s, {clients} clients": f"{fast:.2f}",
        "Ratio": f"{fast / slow:.1f}×",
        "Same text": f"{sum(a[0] == b[0] for a, b in pairs)} of {len(pairs)}",
        "Largest score difference": f"{max(abs(a[1] - b[1]) for a, b in pairs):.1e}",
    }
    return row, alone


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", help="default: the starter model")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--limit", type=int, default=48)
    parser.add_argument("--clients", type=int, default=16)
    arguments = parser.parse_args()
    records = read_records(arguments.data, limit=arguments.limit)

    def asked(record):
        return {"task": record.get("task"), "choices": record.get("choices")}

    def chat(record):
        [choice] = client.chat.completions.create(
            model="selfknow",
            messages=[{"role": "user", "content": question_text(record)}],
            seed=0,
            extra_body=asked(record),
        ).choices
        return choice.message.content, choice.p_correct

    def score(pair):
        record, (text, _) = pair
        body = {"question": question_text(record), "response": text, **asked(record)}
        return text, client.post("/score", body=body, cast_to=object)["p_correct"]

    model = ["--model", arguments.model] if arguments.model else []
    with server([*model, "--device", arguments.device]) as client:
        chats, answers = compare("/v1/chat/completions", chat, records, arguments.clients)
        pairs = list(zip(records, answers, strict=True))
        scores, _ = compare("/v1/score", score, pairs, arguments.clients)
    print(describe(arguments.device))
    print_table(f"Serving {len(records)} questions", [chats, scores])


if __name__ == "__main__":
    main()
