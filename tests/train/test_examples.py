import pytest
import tiny
import torch
from safetensors.torch import load_file

import selfknow
from selfknow import SelfKnowError
from selfknow.heads import network
from selfknow.heads.gnosis import blocks
from selfknow.train import examples, linear

SETTINGS = {"selfknow": {"parameters": 20_000}, "gnosis": {"grid": 8, "positions": 12}}


@pytest.fixture
def fit(backbone, tmp_path, monkeypatch):
    """Gives a head's tensors. Without dropout, whose draws depend on how a batch is cut."""
    monkeypatch.setattr(network, "_DROPOUT", 0)
    monkeypatch.setattr(blocks, "DROPOUT", 0)
    rows = tiny.graded_records(24)
    data = [row | {"response": row["response"] * (1 + i % 4)} for i, row in enumerate(rows)]
    job = {"model": backbone, "data": data, "out": tmp_path / "out", "dtype": "float32"}

    def tensors(head="selfknow"):
        out = selfknow.fit(**job, head=head, head_settings=SETTINGS[head])
        return load_file(out / "head.safetensors")

    return tensors


@pytest.fixture
def memory(monkeypatch):
    """Notes each batch's padded tokens, and runs out of memory past `room` of them."""

    class Memory(list):
        room = float("inf")

    seen, signals = Memory(), examples.Examples.signals

    def limited(self, indices):
        seen.append(len(indices) * max(map(self.tokens, indices)))
        if seen[-1] > seen.room:
            raise torch.OutOfMemoryError
        return signals(self, indices)

    monkeypatch.setattr(examples.Examples, "signals", limited)
    return seen


def assert_same(head, expected):
    """Adam magnifies rounding where the true gradient is zero, as for a softmax's bias."""
    for name in expected:
        if not name.endswith(("attend.bias", "key.bias")):
            torch.testing.assert_close(head[name], expected[name], atol=3e-5, rtol=2e-3, msg=name)


@pytest.mark.parametrize("head", SETTINGS)
def test_a_small_token_budget_gives_the_same_head(fit, memory, monkeypatch, head):
    expected = fit(head)
    assert max(memory) > 200
    memory.clear()
    monkeypatch.setattr(examples, "_TOKEN_BUDGET", 100)
    assert_same(fit(head), expected)
    assert max(memory) <= 100


def test_running_out_of_memory_halves_the_budget_for_good(fit, memory):
    expected = fit()
    memory.clear()
    memory.room = 100
    assert_same(fit(), expected)
    assert 0 < sum(tokens > 100 for tokens in memory) < 10


def test_too_little_memory_for_one_row_is_one_clear_error(fit, memory):
    memory.room = 1
    with pytest.raises(SelfKnowError, match="Out of memory, even for one text"):
        fit()


def test_a_matrix_on_disk_is_fitted_as_one_in_memory(tmp_path, monkeypatch):
    torch.manual_seed(0)
    x, y, folds = torch.randn(50, 20), torch.rand(50).round(), [range(25), range(25, 50)]
    expected = linear.standardisation(x), linear.fit_logistic(x, y, folds)
    monkeypatch.setattr(linear, "BLOCK", 8)
    stored = linear.DiskMatrix(x.split([0, 3, 47]), tmp_path)
    found = linear.standardisation(stored), linear.fit_logistic(stored, y, folds)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    assert not list(tmp_path.iterdir())
