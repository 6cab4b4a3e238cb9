"""What a short request suffers beside a large one, and whether a flood of large ones is survived.

    python -m benchmarks.fairness beside flood

The server is `selfknow serve` in a process of its own. Further flags go to it.
"""

import argparse
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil

from benchmarks.serve import server
from benchmarks.timing import print_table

SHORT = [{"role": "user", "content": "What is the capital of Italy?"}]
ESSAY = [{"role": "user", "content": "Write a long essay on the history of Rome."}]


def long_prompt(tokens):
    return [{"role": "user", "content": "the cat " * (tokens // 2)}]


def beside(client, _):
    def short():
        start = time.perf_counter()
        client.chat.completions.create(model="selfknow", messages=SHORT)
        return time.perf_counter() - start

    short()  # a warm-up
    chat = [{"role": "system", "content": "You are a historian."}, *ESSAY]
    large = {
        "A prompt of 6,000 tokens": {"messages": long_prompt(6000)},
        "n=64": {"messages": chat, "n": 64, "temperature": 1, "max_tokens": 64},
    }
    table = []
    for name, asked in large.items():
        alone = statistics.median(short() for _ in range(3))
        with client.chat.completions.create(model="selfknow", stream=True, **asked):
            times = [short() for _ in range(6)]
        ratios = {"Median": statistics.median(times) / alone, "Worst of 6": max(times) / alone}
        table.append({"Beside": name} | {k: f"{ratio:.1f}×" for k, ratio in ratios.items()})
        short()  # by its end, the large one has left
    return "A short request's time, over its time alone", table


def flood(client, seconds):
    """64 clients ask for 128 answers each, to prompts that nearly fill the starter's context."""
    [process] = psutil.Process().children()

    def ask(_):
        try:
            client.chat.completions.create(
                model="selfknow", messages=long_prompt(8000), n=128, timeout=seconds
            )
        except openai.RateLimitError:
            return "429"
        except openai.APITimeoutError:
            return "Still at work"
        return "Answered"

    peak = 0
    with ThreadPoolExecutor(64) as pool:
        replies = [pool.submit(ask, number) for number in range(64)]
        while not all(reply.done() for reply in replies):
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
    client.chat.completions.create(model="selfknow", messages=SHORT)  # it lives
    outcomes = Counter(reply.result() for reply in replies)
    return f"A flood, for {seconds:.0f} s", [{**outcomes, "Peak memory": f"{peak / 1e9:.1f} GB"}]


if __name__ == "__main__":
    parts = {"beside": beside, "flood": flood}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seconds", type=float, default=300, help="that the flood's clients wait")
    arguments, flags = parser.parse_known_args()
    with server(flags) as client:
        for part in arguments.parts:
            print_table(*parts[part](client, arguments.seconds))
