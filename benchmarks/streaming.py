"""What a score for each token costs."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from transformers.generation import BaseStreamer

import selfknow
from benchmarks.timing import lockstep_seconds, median_seconds, print_table
from selfknow.heads.base import Head, State
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.signals import BackboneShape, Signals

SHAPES = {"The starter": (960, 32, 15), "8B": (4096, 36, 32)}  # width, layers, heads


@torch.no_grad()
def head(device: torch.device, quick: bool = False) -> None:
    """One `update` and `read`, after a short response and after a long one."""
    lengths, rows = (100, 200 if quick else 8000), []
    for name, (width, depth, heads) in SHAPES.items():
        shape = BackboneShape(width, depth, heads, tuple(range(depth)))
        model = CorrectnessHead.for_backbone(shape).to(device).eval()
        for batch in (1, 16):
            state, seen, calls = model.start(batch), 0, {}
            for length in lengths:
                for _ in range((length - seen) // 100):
                    state = model.update(state, _signals(model, shape, batch, 100))
                seen = length
                calls[f"{length:,}"] = partial(
                    _step, model, state, _signals(model, shape, batch, 1)
                )
            seconds = median_seconds(calls, device, rounds=31)
            short, long = seconds.values()
            times = {f"At {tokens} tokens": f"{s * 1e3:.2f} ms" for tokens, s in seconds.items()}
            rows.append(
                {"Shape": name, "Requests": batch, **times, "Ratio": f"{long / short:.2f}×"}
            )
    print_table("The head's time for one more token", rows)


def stream(device: torch.device, quick: bool = False) -> None:
    """`stream` over plain greedy `generate`, on the starter model, with no end token in either."""
    sk, tokens = selfknow.load(device=device), 20 if quick else 1000
    sk.model.end_tokens = lambda tokenizer=None: set()
    chat = [
        {"role": "system", "content": "You are a novelist."},
        {"role": "user", "content": "Write a very long story about a lighthouse."},
    ]
    inputs = sk.tokenizer(sk.model.build_prompt(sk.tokenizer, chat), return_tensors="pt").to(device)
    for count in (4, tokens):  # the first is a warm-up
        turns, start = _TakeTurns(sk.stream(chat, max_new_tokens=count)), time.perf_counter()
        plain = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
        ids = sk.model.generate(**inputs, **plain, streamer=turns)
        stock = time.perf_counter() - start - turns.seconds
    assert ids.shape[1] - inputs.input_ids.shape[1] == tokens == turns.scores
    row = {"Tokens": f"{tokens:,}", "generate": f"{stock:.1f} s"}
    row["stream"] = f"{turns.seconds / stock:.3f}×"
    print_table(f"stream / generate, the starter model, {sk.model.dtype}", [row])


def sentences(device: torch.device, quick: bool = False) -> None:
    """`ask` with sentences, over the same head with its part for sentences taken out."""
    sk, plain = selfknow.load(device=device), selfknow.load(device=device)
    plain.model.correctness_head.sentences = None
    chat = [
        {"role": "system", "content": "You are a historian."},
        {"role": "user", "content": "Tell me about Bram Stoker, at length."},
    ]
    calls = {"with": partial(sk.ask, chat, sentences=True), "without": partial(plain.ask, chat)}
    for tokens in (4, 20 if quick else 150):  # the first is a warm-up
        bound = {name: partial(call, max_new_tokens=tokens) for name, call in calls.items()}
        seconds = lockstep_seconds(bound, [each.model.model.norm for each in (sk, plain)])
    print_table("ask, with sentences", [{"Ratio": f"{seconds['with'] / seconds['without']:.3f}×"}])


class _TakeTurns(BaseStreamer):
    """Takes a step of ours for each of `generate`'s, so that a drift in speed affects both."""

    def __init__(self, steps: Iterator[selfknow.Step]) -> None:
        self.steps, self.seconds, self.scores = steps, 0.0, 0

    def put(self, value: Tensor | None = None) -> None:
        start = time.perf_counter()
        step = next(self.steps, None)
        self.seconds += time.perf_counter() - start
        self.scores += step is not None and step.p_correct is not None

    end = put


def _step(model: Head, state: State, signals: Signals) -> Tensor:
    return model.read(model.update(state, signals))


def _signals(model: Head, shape: BackboneShape, batch: int, rows: int) -> Signals:
    spec, counts = model.spec, torch.full((batch,), rows)
    signals = Signals(spec, counts, counts)
    signals.hidden_states = torch.randn(batch, rows, len(spec.hidden_layers), shape.width)
    signals.row_stats = torch.rand(batch, rows, len(spec.attention_layers), shape.heads, 5)
    signals.token_confidence = torch.rand(batch, rows, 4)
    return signals.to(model.device)
