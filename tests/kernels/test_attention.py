import math
from functools import partial
from random import Random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from selfknow.errors import SelfKnowError
from selfknow.kernels import attention_torch, pool_attention

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def inputs(tokens, rows=None, batch=1, heads=1, kv_heads=1, dim=16, dtype=torch.float32, gain=2):
    """Transposed views and a row slice, as a model hands them over."""
    q = (gain * torch.randn(batch, tokens, heads, dim)).to(dtype).transpose(1, 2)
    k = torch.randn(batch, tokens, kv_heads, dim).to(dtype).transpose(1, 2)
    return q[:, :, tokens - (rows or tokens) :], k


def assert_matches(tuned, q, k, grid, **options):
    backend, device = tuned
    expected = pool_attention(q.double(), k.double(), grid, backend="reference", **options)
    got = pool_attention(q.to(device), k.to(device), grid, backend=backend, **options)
    torch.testing.assert_close(got.row_stats.cpu(), expected.row_stats, atol=2e-4, rtol=0)
    if grid is None:
        assert got.maps is None
    else:
        atol = (2e-5 if q.dtype == torch.float32 else 1e-3) * float(expected.maps.max())
        torch.testing.assert_close(got.maps.cpu(), expected.maps, atol=atol, rtol=0)
    return got


def test_reference_on_uniform_attention():
    q = torch.zeros(1, 1, 4, 8)
    out = pool_attention(q, q, 2, prompt_lengths=[2], backend="reference")
    expected = [
        [0, 1, 1, 1, 0],
        [math.log(2), 1 / 2, 1, 1 / 2, 1 / 2],
        [math.log(3), 1 / 3, 2 / 3, 1 / 3, 1 / 3],
        [math.log(4), 1 / 4, 2 / 4, 1 / 4, 1 / 4],
    ]
    torch.testing.assert_close(out.row_stats[0, 0], torch.tensor(expected))
    torch.testing.assert_close(out.maps[0, 0], torch.tensor([[1 / 2, 0], [7 / 24, 5 / 24]]))


def test_reference_leaves_out_the_sink_and_keys_beyond_the_window():
    q = torch.zeros(1, 1, 4, 8)
    options = {"prompt_lengths": [3], "sliding_window": 2, "sinks": [math.log(2)]}
    last = pool_attention(q, q, None, backend="reference", **options).row_stats[0, 0, -1]
    torch.testing.assert_close(last, torch.tensor([math.log(4) / 2, 0, 1 / 4, 1 / 4, 1 / 4]))


@pytest.mark.parametrize("backend", ["reference", "torch", "auto"])
def test_a_soft_cap(backend):
    q, k = inputs(tokens=9, gain=5)
    scores = 2 * torch.tanh(q @ k.mT * 0.5 / 2) + torch.full((9, 9), -math.inf).triu(1).to(q.device)
    found = pool_attention(q, k, 9, scale=0.5, softcap=2.0, backend=backend)
    torch.testing.assert_close(found.maps, scores.softmax(-1))
    with pytest.raises(SelfKnowError, match="no softcap"):
        pool_attention(q, k, 9, softcap=2.0, backend="triton")


def test_reference_has_the_weights_of_sdpa():
    q, k = inputs(9, heads=4, kv_heads=2)
    values = torch.eye(9).expand(1, 2, 9, 9)
    weights = torch.nn.functional.scaled_dot_product_attention(
        q, k, values, is_causal=True, enable_gqa=True
    )
    torch.testing.assert_close(pool_attention(q, k, 9, backend="reference").maps, weights)


EVERYTHING = {"lengths": [150, 67], "prompt_lengths": [70, 3], "sinks": [2.0, -1.0]}
CASES = {
    "one token": ({"tokens": 1}, 4, {"prompt_lengths": [1]}),
    "below the grid": ({"tokens": 5}, 20, {}),
    "whole tiles": ({"tokens": 128}, 16, {"prompt_lengths": [64]}),
    "one past a tile": ({"tokens": 129}, 7, {"scale": 0.1, "prompt_lengths": [500]}),
    "grouped keys": ({"tokens": 21, "heads": 6, "kv_heads": 2, "dim": 64}, 3, {}),
    "lengths": ({"tokens": 70, "batch": 3, "dim": 80}, 9, {"lengths": [70, 0, 4]}),
    "window of one": ({"tokens": 40}, 6, {"sliding_window": 1}),
    "wide window": ({"tokens": 230}, 3, {"sliding_window": 140, "prompt_lengths": [101]}),
    "sharp": ({"tokens": 90, "gain": 25}, None, {"sinks": [30.0]}),
    "extreme sinks": ({"tokens": 9, "heads": 2}, 2, {"sinks": [-math.inf, 200.0]}),
    "one row": ({"tokens": 200, "rows": 1, "dim": 128}, None, {"prompt_lengths": [199]}),
    "last rows": ({"tokens": 150, "rows": 90, "batch": 2, "heads": 2}, 5, EVERYTHING),
    "rows past the end": ({"tokens": 150, "rows": 6, "batch": 2, "heads": 2}, 5, EVERYTHING),
    "tiny heads": ({"tokens": 11, "dim": 6}, 1, {}),
    "wide heads": ({"tokens": 40, "dim": 256, "dtype": torch.bfloat16}, 3, {}),
    "bfloat16": (
        {"tokens": 150, "batch": 2, "heads": 2, "dim": 64, "dtype": torch.bfloat16},
        5,
        {**EVERYTHING, "sliding_window": 50},
    ),
    "float16": (
        {"tokens": 333, "dim": 128, "dtype": torch.float16},
        20,
        {"prompt_lengths": [100], "sliding_window": 300},
    ),
}


@pytest.mark.parametrize(("shape", "grid", "options"), CASES.values(), ids=CASES)
def test_matches_the_reference(tuned, shape, grid, options):
    assert_matches(tuned, *inputs(**shape), grid, **options)


@needs_cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_matches_the_reference_at_length(tuned, dtype):
    q, k = inputs(2500, batch=2, heads=2, dim=128, dtype=dtype)
    assert_matches(tuned, q, k, 256, lengths=[2500, 1301], prompt_lengths=[777, 20])


@pytest.mark.parametrize("scores", [1, 40_000])
def test_tiling_over_heads_and_sequences(monkeypatch, scores):
    monkeypatch.setattr(attention_torch, "_CPU_TILE_SCORES", scores // torch.get_num_threads())
    q, k = inputs(50, batch=5, heads=6, kv_heads=3)
    options = {"lengths": [50, 3, 0, 49, 17], "prompt_lengths": [9, 1, 0, 40, 17]}
    assert_matches(("torch", "cpu"), q, k, 8, sinks=torch.randn(6), **options)


def test_padding_is_never_read(tuned):
    q, k = inputs(40, batch=2)
    q[1, :, 13:] = k[1, :, 13:] = torch.nan
    padded = assert_matches(tuned, q, k, 6, lengths=torch.tensor([40, 13], dtype=torch.int32))
    alone = pool_attention(q[1:, :, :13], k[1:, :, :13], 6, backend="reference")
    torch.testing.assert_close(padded.row_stats[1:, :, :13].cpu(), alone.row_stats)
    torch.testing.assert_close(padded.maps[1:].cpu(), alone.maps)
    assert not padded.row_stats[1, :, 13:].any()


def test_nan_reaches_the_rows_that_see_it(tuned):
    backend, device = tuned
    q, k = (x.to(device) for x in inputs(20))
    k[0, 0, 12, 0] = torch.nan
    stats = pool_attention(q, k, None, backend=backend).row_stats[0, 0]
    assert stats[:12].isfinite().all()
    assert stats[12:, 0].isnan().all()


def test_strided_channels_expanded_lengths_and_mixed_dtypes(tuned):
    q, k = inputs(12, batch=2, dim=32)
    lengths = torch.tensor([9]).expand(2)
    assert_matches(tuned, q[..., ::2], k[..., ::2].half(), 3, lengths=lengths)


def test_autocast_and_gradients_change_nothing(tuned):
    q, k = inputs(12)
    with torch.autocast(tuned[1], dtype=torch.bfloat16):
        out = assert_matches(tuned, q.requires_grad_(), k, 3)
    assert not out.row_stats.requires_grad


def test_no_rows():
    q, k = inputs(5)
    out = pool_attention(q[:, :, :0], k, 2)
    assert out.row_stats.shape == (1, 1, 0, 5)
    assert torch.equal(out.maps, torch.zeros(1, 1, 2, 2))


def test_torch_memory_is_linear():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                self.size = max(self.size, result.numel())
            return result

    with Largest() as largest:
        pool_attention(*inputs(4096), 16)
    assert 0 < largest.size <= 512 * 4096


@needs_cuda
def test_tf32_setting_does_not_cost_accuracy(tuned, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    assert_matches(tuned, *inputs(200, dim=128), 16)


@needs_cuda
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_the_host_never_waits_for_the_gpu(backend):
    q, k = (x.cuda() for x in inputs(100, rows=6, batch=2))
    lengths = torch.tensor([100, 97], device="cuda")
    call = partial(pool_attention, q, k, 8, None, lengths, lengths - 5, backend=backend)
    first = call()
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = call()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(second.maps, first.maps)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": torch.zeros(4, 5, 8)}, "four axes"),
        ({"q": torch.zeros(1, 4, 5, 8)}, "batch sizes"),
        ({"q": torch.zeros(2, 3, 5, 8)}, "multiple of kv_heads"),
        ({"q": torch.zeros(2, 4, 6, 8)}, "more queries than keys"),
        ({"q": torch.zeros(2, 4, 5, 9)}, "same, nonzero d"),
        ({"q": torch.zeros(2, 4, 5, 8, dtype=torch.long)}, "floating-point"),
        ({"q": torch.zeros(2, 4, 5, 8, device="meta")}, "one device"),
        ({"grid": 0}, "grid must be"),
        ({"grid": 2.5}, "grid must be"),
        ({"scale": math.nan}, "scale must be"),
        ({"sliding_window": 0}, "sliding_window must be"),
        ({"lengths": [5]}, "each sequence"),
        ({"lengths": [5, 6]}, "from 0 to S = 5"),
        ({"lengths": [5.0, 2.0]}, "integers"),
        ({"lengths": "ab"}, "list of numbers"),
        ({"prompt_lengths": [-1, 2]}, "0 or more"),
        ({"sinks": torch.zeros(2)}, "each head"),
        ({"backend": "flash"}, "Unknown backend"),
    ],
)
def test_bad_arguments(change, message):
    good = {"q": torch.zeros(2, 4, 5, 8), "k": torch.zeros(2, 2, 5, 8), "grid": 2}
    with pytest.raises(SelfKnowError, match=message):
        pool_attention(**good | change)


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_options_matches_the_reference_and_ignores_later_tokens(tuned, seed):
    rng = Random(seed)
    tokens, batch, kv_heads = rng.randint(2, 90), rng.randint(1, 2), rng.randint(1, 2)
    heads, rows = kv_heads * rng.randint(1, 2), rng.randint(2, tokens)
    q, k = inputs(tokens, rows, batch, heads, kv_heads, dim=rng.choice([8, 16, 24]))
    options = {
        "prompt_lengths": [rng.randint(0, tokens) for _ in range(batch)],
        "sliding_window": rng.choice([None, rng.randint(1, tokens)]),
        "sinks": rng.choice([None, torch.randn(heads).tolist()]),
    }
    stats = assert_matches(tuned, q, k, rng.choice([None, 1, 7]), **options).row_stats.cpu()
    assert stats.min() >= -1e-4 and stats[..., 1:].max() <= 1 + 1e-4
    earlier = pool_attention(q[:, :, :-1], k[:, :, :-1], None, backend="torch", **options)
    torch.testing.assert_close(stats[:, :, :-1], earlier.row_stats, atol=2e-4, rtol=0)
