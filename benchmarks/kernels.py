"""The kernels beside fused and materialised attention: `python -m benchmarks.kernels`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.timing import Call, describe, median_seconds, peak_bytes, print_table
from selfknow.kernels import pool_attention
from selfknow.kernels.logits import logit_stats

# One layer of Qwen3-0.6B.
HEADS, KV_HEADS, DIM, VOCAB = 16, 8, 128, 151_936
GRID = 256
LONGEST_MATERIALISED = 4096


def run(device: torch.device | str = "cpu", quick: bool = False) -> None:
    """Print every table: float32 on the CPU, bfloat16 on CUDA. `quick` uses small sizes."""
    device = torch.device(device)
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    if quick:
        timed, measured = [256], [256, 512]
    elif device.type == "cuda":
        timed, measured = [4096, 5000, 8192, 16_384, 32_768], [4000, 8000, 16_000, 32_000]
    else:
        timed, measured = [1024, 4096], [4000, 8000, 16_000, 32_000]
    torch.manual_seed(0)
    print(f"{describe(device)}, {dtype}; {HEADS} heads of {DIM}, {KV_HEADS} key heads")
    whole_sequences(timed, device, dtype)
    memory(measured, device, dtype)
    last_rows(device, dtype)
    logits([1, 8] if quick else [1, 32, 512], device, dtype)


def whole_sequences(sizes: Sequence[int], device: torch.device, dtype: torch.dtype) -> None:
    rows = []
    for tokens in sizes:
        q, k = _queries_and_keys(1, tokens, tokens, device, dtype)
        pool = partial(pool_attention, q, k, prompt_lengths=torch.tensor([100], device=device))
        calls: dict[str, Call] = {"sdpa": partial(_flash_attention, q, k, torch.randn_like(k))}
        for name, grid in (("Rows", None), ("Rows and maps", GRID)):
            calls[name] = partial(pool, grid)
            if tokens <= LONGEST_MATERIALISED:
                calls[f"{name}, materialised"] = partial(_materialised, q, k, grid)
        seconds = median_seconds(calls, device, rounds=9)
        row = {"Tokens": f"{tokens:,}", "SDPA": _ms(seconds["sdpa"])}
        for name in ("Rows", "Rows and maps"):
            slow = seconds.get(f"{name}, materialised")
            row[f"{name} / SDPA"] = f"{seconds[name] / seconds['sdpa']:.2f}×"
            row[f"Materialised / {name.lower()}"] = f"{slow / seconds[name]:.1f}×" if slow else ""
        rows.append(row)
    print_table(f"pool_attention over a whole sequence (maps: grid={GRID})", rows)


def memory(sizes: Sequence[int], device: torch.device, dtype: torch.dtype) -> None:
    rows = []
    for tokens in sizes:
        q, k = _queries_and_keys(1, tokens, tokens, device, dtype)
        row = {"Tokens": f"{tokens:,}"}
        for name, grid in (("Rows", None), ("Rows and maps", GRID)):
            row[name] = _mib(peak_bytes(partial(pool_attention, q, k, grid), device))
        row["Materialised"] = ""
        if tokens <= LONGEST_MATERIALISED:
            row["Materialised"] = _mib(peak_bytes(partial(_materialised, q, k, GRID), device))
        rows.append(row)
    print_table("Peak memory beyond the inputs, results included", rows)


def last_rows(device: torch.device, dtype: torch.dtype) -> None:
    rows = []
    for batch, queries, tokens in ((1, 6, 100), (64, 6, 100), (1, 6, 4096)):
        q, k = _queries_and_keys(batch, queries, tokens, device, dtype)
        lengths = torch.full((batch,), tokens, device=device)
        pool = partial(pool_attention, q, k, None, None, lengths, lengths - queries + 1)
        calls = {backend: partial(pool, backend=backend) for backend in ("auto", "reference")}
        row = {"Batch": batch, "R": queries, "S": f"{tokens:,}"}
        rows.append(row | _beside_reference(median_seconds(calls, device)))
    print_table("pool_attention over a short response", rows)


def logits(sizes: Sequence[int], device: torch.device, dtype: torch.dtype) -> None:
    rows = []
    for count in sizes:
        values = 3 * torch.randn(count, VOCAB, device=device, dtype=dtype)
        stats = partial(logit_stats, values, torch.randint(VOCAB, (count,), device=device))
        calls = {backend: partial(stats, backend=backend) for backend in ("auto", "reference")}
        rows.append({"N": count} | _beside_reference(median_seconds(calls, device)))
    print_table(f"logit_stats over {VOCAB:,} tokens", rows)


def _queries_and_keys(
    batch: int, rows: int, tokens: int, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Transposed views, as an attention layer makes them."""
    q = torch.randn(batch, rows, HEADS, DIM, device=device, dtype=dtype)
    k = torch.randn(batch, tokens, KV_HEADS, DIM, device=device, dtype=dtype)
    return q.transpose(1, 2), k.transpose(1, 2)


def _flash_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def _materialised(q: Tensor, k: Tensor, grid: int | None) -> tuple[Tensor, Tensor | None]:
    """Eager attention's weights, their entropy and their maps: less than the kernels give."""
    scores = q * DIM**-0.5 @ k.repeat_interleave(HEADS // KV_HEADS, dim=1).mT
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu_(1)
    weights = scores.masked_fill_(future, -torch.inf).softmax(-1, dtype=torch.float32)
    del scores
    entropy = -weights.clamp(min=1e-30).log_().mul_(weights).sum(-1)
    return entropy, None if grid is None else F.adaptive_avg_pool2d(weights, grid)


def _beside_reference(seconds: dict[str, float]) -> dict[str, str]:
    ratio = seconds["reference"] / seconds["auto"]
    return {"Time": _ms(seconds["auto"]), "Reference / tuned": f"{ratio:.1f}×"}


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    run(**vars(parser.parse_args()))
