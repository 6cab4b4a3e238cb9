import pytest
import torch

from selfknow.kernels import pool_attention
from selfknow.kernels.paged import PagedProblem, paged_row_stats

LENGTHS, PROMPTS, PAGE = [1, 2, 33, 150], [1, 1, 32, 70], 16


@pytest.mark.parametrize(
    ("heads", "kv_heads", "dim", "dtype", "rules"),
    [
        (4, 2, 16, torch.float32, {}),
        (3, 3, 24, torch.float32, {"window": 20, "softcap": 1.5}),
        (8, 1, 64, torch.bfloat16, {"window": 100, "sinks": True}),
        (2, 1, 16, torch.float32, {"window": 1, "sinks": True}),
    ],
    ids=str,
)
@pytest.mark.parametrize("transposed", [False, True])
def test_equals_the_dense_reference(tuned, heads, kv_heads, dim, dtype, rules, transposed):
    """Whatever a query does not see is NaN, as a page that has been given away may be."""
    backend, device = tuned
    q, k = torch.randn(4, heads, dim).to(dtype), torch.randn(4, kv_heads, 10 * PAGE, dim).to(dtype)
    sinks = 2 * torch.randn(heads) if rules.get("sinks") else None
    window, softcap = rules.get("window"), rules.get("softcap")
    dense = {"sliding_window": window, "sinks": sinks, "softcap": softcap, "backend": "reference"}
    expected = [
        pool_attention(q[i, None, :, None], k[i, None, :, :n], None, 0.3, None, [p], **dense)
        for i, (n, p) in enumerate(zip(LENGTHS, PROMPTS, strict=True))
    ]
    for i, length in enumerate(LENGTHS):
        k[i, :, length:] = k[i, :, : max(length - (window or length), 0)] = torch.nan

    pages, shape = torch.randperm(40).view(4, 10), (40, kv_heads, PAGE, 2 * dim)
    cache = torch.zeros(shape, dtype=dtype, device=device)
    keys = (cache.view(40, kv_heads, -1, PAGE).mT if transposed else cache)[..., :dim]
    keys[pages] = k.unflatten(2, (10, PAGE)).transpose(1, 2).to(device)
    ints = (torch.as_tensor(each).to(device, torch.int32) for each in (pages, LENGTHS, PROMPTS))
    sinks = sinks if sinks is None else sinks.to(device)
    problem = PagedProblem(q.to(device), keys, *ints, 0.3, window, sinks, softcap)
    expected = torch.cat([each.row_stats[:, :, 0] for each in expected])
    torch.testing.assert_close(
        paged_row_stats(problem, backend).cpu(), expected, atol=2e-5, rtol=1e-4
    )
