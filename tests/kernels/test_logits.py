import math

import pytest
import torch

from selfknow.errors import SelfKnowError
from selfknow.kernels.logits import logit_stats


def assert_matches(tuned, logits, targets):
    backend, device = tuned
    expected = logit_stats(logits.double(), targets, backend="reference")
    given = logits.clone().to(device)
    got = logit_stats(given, targets.to(device), backend=backend).cpu()
    torch.testing.assert_close(got, expected, atol=5e-5, rtol=1e-6, equal_nan=True)
    torch.testing.assert_close(given.cpu(), logits, atol=0, rtol=0, equal_nan=True)
    return got


def test_reference_on_a_known_distribution():
    logits = torch.tensor([[1 / 2, 1 / 4, 1 / 4, 0]]).log() + 7
    got = logit_stats(logits, torch.tensor([1]), backend="reference")
    torch.testing.assert_close(got, math.log(2) * torch.tensor([[-2, 1.5, -1]]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("count", "vocab"), [(1, 1), (3, 17), (7, 50_257)])
def test_matches_the_reference(tuned, dtype, count, vocab):
    logits = (5 * torch.randn(count, vocab) + 100).to(dtype)
    assert_matches(tuned, logits, torch.randint(vocab, (count,)))


def test_strided_input(tuned):
    assert_matches(tuned, torch.randn(40, 3).T, torch.arange(6)[::2])


@pytest.mark.parametrize("ruled_out", [-math.inf, torch.finfo(torch.float32).min])
def test_tokens_that_are_ruled_out(tuned, ruled_out):
    logits = torch.randn(2, 20_000)
    logits[:, :-2] = ruled_out
    got = assert_matches(tuned, logits, torch.tensor([0, 19_999]))
    assert got[0, 0] == ruled_out
    assert (got[:, 1] <= math.log(2)).all()


def test_rows_with_no_distribution_give_nan(tuned):
    logits = torch.randn(4, 100)
    logits[0, 50], logits[1, 50], logits[2] = math.nan, math.inf, -math.inf
    got = assert_matches(tuned, logits, torch.arange(4))
    assert got[:3].isnan().all()
    assert got[3].isfinite().all()


def test_no_rows():
    assert logit_stats(torch.zeros(0, 9), torch.zeros(0, dtype=torch.long)).shape == (0, 3)


def test_unknown_targets(tuned):
    backend, device = tuned
    logits, targets = torch.randn(3, 9, device=device), torch.tensor([9, -100, 8], device=device)
    if device == "cpu":
        with pytest.raises(SelfKnowError, match="outside the vocabulary"):
            logit_stats(logits, targets, backend=backend)
    else:
        chosen = logit_stats(logits, targets, backend=backend)[:, 0]
        assert chosen.isnan().tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("logits", "targets", "message"),
    [
        (torch.zeros(1, 2, 9), torch.tensor([0]), "Expected logits"),
        (torch.zeros(2, 9), torch.tensor([0]), "Expected logits"),
        (torch.zeros(1, 9), torch.tensor([0.0]), "int64"),
        (torch.zeros(1, 9, dtype=torch.long), torch.tensor([0]), "floating-point"),
    ],
)
def test_bad_arguments(logits, targets, message):
    with pytest.raises(SelfKnowError, match=message):
        logit_stats(logits, targets)
