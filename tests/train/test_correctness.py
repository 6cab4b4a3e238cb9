import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from selfknow.train import linear
from selfknow.train.correctness import choose_mix


def held_out_logits(rows, seed, second_matters):
    """The probe sees one cause of correctness, the second part another, and the third is noise."""
    rng = np.random.default_rng(seed)
    parts = rng.normal(size=(rows, 3)) * 1.5
    truth = parts[:, 0] + second_matters * parts[:, 1]
    return parts, (rng.random(rows) < expit(truth)).astype(np.float32)


def test_with_nothing_to_add_the_head_is_the_probe():
    mixes = [choose_mix(*held_out_logits(300, seed, 0), 1.0) for seed in range(100)]
    assert sum(mix == [1, 0, 0] for mix in mixes) >= 95


def test_a_part_that_helps_is_admitted_with_its_true_weight():
    assert choose_mix(*held_out_logits(5000, 0, 0.5), 1.0) == pytest.approx([1, 0.5, 0], abs=0.08)


def test_repeated_rows_are_no_more_evidence():
    parts, y = held_out_logits(100, 3, 0.1)
    repeated = parts.repeat(50, axis=0), y.repeat(50)
    assert choose_mix(*repeated, 1.0) != choose_mix(*repeated, 1 / 50) == [1, 0, 0]


def test_the_solver_agrees_with_scikit_learn_on_every_fold(monkeypatch):
    monkeypatch.setattr(linear, "_PENALTIES", (0.1,))
    torch.manual_seed(0)
    x = torch.randn(200, 400)
    x -= x.mean(dim=0)
    x /= x.square().sum(dim=1).mean().sqrt()
    y = (x[:, :5].sum(dim=1) > 0.05).float()
    fit = linear.fit_logistic(x, y, [range(100), range(100, 200)])

    def reference(rows):
        model = LogisticRegression(C=10, tol=1e-8, max_iter=1000).fit(x[rows].double(), y[rows])
        return model.decision_function(x)

    assert (x @ fit.weight + fit.bias).numpy() == pytest.approx(reference(slice(None)), abs=1e-2)
    assert fit.held_out[100:].numpy() == pytest.approx(reference(slice(100))[100:], abs=1e-2)
