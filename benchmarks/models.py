"""What a score costs beside the stock model's own work."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import Qwen3Config

import selfknow
from benchmarks.timing import lockstep_seconds, median_seconds, peak_bytes, print_table
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.gnosis.head import GRID, GnosisHead
from selfknow.modeling.collect import collect_signals
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.families import SelfKnowQwen3ForCausalLM
from selfknow.modeling.texts import Text

SHAPES = {  # width, MLP width, layers, heads
    "Qwen3-0.6B": (1024, 3072, 28, 16),
    "Qwen3-4B": (2560, 9728, 36, 32),
}
SHORT_RESPONSE = 16
_COUNTRIES = (  # noqa: SIM905
    "Italy Peru Kenya Norway Japan Chile Ghana Nepal Cuba Laos Mali Oman Fiji Iraq Togo Spain"
).split()
QUESTIONS = [
    form.format(country)
    for country in _COUNTRIES
    for form in ("What is the capital of {}?", "Which language do most people in {} speak at home?")
]


def score(device: torch.device, quick: bool = False) -> None:
    """`model.score` over the stock forward pass, on random weights."""
    on_gpu = device.type != "cpu"
    shape = "Qwen3-4B" if on_gpu else "Qwen3-0.6B"
    model = _random_qwen3(shape, device, layers=2 if quick else None)
    model.set_head(CorrectnessHead.for_backbone(Decoder(model).shape))
    rows = []
    for tokens in [32] if quick else [128, 1024, 3000, *([8192, 32_768] if on_gpu else [])]:
        ids = _tokens(tokens, device)
        short = torch.arange(tokens, device=device)[None] >= tokens - SHORT_RESPONSE
        calls = {
            "stock": torch.no_grad()(partial(model, ids, use_cache=False)),
            "All response": partial(model.score, ids, response_mask=torch.ones_like(ids)),
            f"{SHORT_RESPONSE}-token response": partial(model.score, ids, response_mask=short),
        }
        rounds = 3 if tokens > (4096 if on_gpu else 512) else 15
        if on_gpu:
            seconds = median_seconds(calls, device, rounds)
        else:
            runs = [lockstep_seconds(calls, model.model.layers) for _ in range(rounds)]
            seconds = {name: statistics.mean(run[name] for run in runs) for name in calls}
        stock = seconds.pop("stock")
        ratios = {name: f"{value / stock:.2f}×" for name, value in seconds.items()}
        rows.append({"Tokens": f"{tokens:,}", "Stock forward": f"{stock * 1e3:,.0f} ms"} | ratios)
    print_table(f"score / stock forward, {shape}'s shape, {model.dtype}", rows)


def ask(device: torch.device, quick: bool = False) -> None:
    """`ask` over plain greedy `generate`, on the starter model, tokenising included in both."""
    sk = selfknow.load(device=device)
    budget = sk.model.task_settings(sk.tokenizer, "trivia").max_new_tokens

    def generate(questions: Sequence[str]) -> list[str]:
        prompts = [sk.model.build_prompt(sk.tokenizer, question) for question in questions]
        inputs = sk.tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
        ids = sk.model.generate(**inputs.to(device), max_new_tokens=budget, do_sample=False)
        new = ids[:, inputs.input_ids.shape[1] :]
        return [text.strip() for text in sk.tokenizer.batch_decode(new, skip_special_tokens=True)]

    rows = []
    for size in [1] if quick else [1, 32]:
        questions = QUESTIONS[:size]
        same = generate(questions) == [answer.text for answer in sk.ask(questions)]
        calls = {"generate": partial(generate, questions), "ask": partial(sk.ask, questions)}
        seconds = median_seconds(calls, device, rounds=15 if size == 1 and not quick else 2)
        ratio = f"{seconds['ask'] / seconds['generate']:.2f}×"
        row = {"Questions": size, "generate": f"{seconds['generate']:.2f} s", "ask": ratio}
        rows.append(row | {"Same text": same})
    print_table("ask / generate, the starter model", rows)


def gnosis(device: torch.device, quick: bool = False) -> None:
    """A released Gnosis head's signals, from Q and K and from eager attention's weights."""
    model = _random_qwen3("Qwen3-0.6B", device, layers=5)
    spec = GnosisHead.for_backbone(Decoder(model).shape).spec
    ids = _tokens(256 if quick else 4096, device)

    def tapped() -> object:
        model.set_attn_implementation("sdpa")
        return collect_signals(model, [Text(ids[0].tolist(), 1, ids.shape[1])], spec)

    @torch.no_grad()
    def eager() -> object:
        model.set_attn_implementation("eager")
        output = model.model(ids, output_attentions=True, use_cache=False)  # and no logits
        return [F.adaptive_avg_pool2d(output.attentions[i], GRID) for i in spec.map_layers]

    calls = {"From Q and K": tapped, "Eager, output_attentions": eager}
    seconds = median_seconds(calls, device, rounds=1 if device.type == "cpu" else 9)
    rows = [
        {
            "Way": name,
            "Time": f"{seconds[name] * 1e3:,.0f} ms",
            "Peak memory": f"{peak_bytes(call, device) / 2**20:,.0f} MiB",
        }
        for name, call in calls.items()
    ]
    print_table(f"Gnosis's signals: {ids.shape[1]:,} tokens, 5 layers, {model.dtype}", rows)


def _random_qwen3(shape: str, device: torch.device, layers: int | None) -> Any:
    width, mlp_width, depth, heads = SHAPES[shape]
    config = Qwen3Config(
        hidden_size=width,
        intermediate_size=mlp_width,
        num_hidden_layers=layers or depth,
        num_attention_heads=heads,
        num_key_value_heads=8,
        max_position_embeddings=40_960,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    with device:
        return SelfKnowQwen3ForCausalLM._from_config(config, dtype=dtype).eval()


def _tokens(count: int, device: torch.device) -> Tensor:
    return torch.randint(3, 150_000, (1, count), device=device)
