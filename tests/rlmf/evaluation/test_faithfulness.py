import numpy as np
import pytest

from selfknow.eval.estimates import Result
from selfknow.rlmf.evaluation.faithfulness import best_constant, cmfg, cmfg_star, faithfulness
from selfknow.rlmf.evaluation.summary import summarise, with_best_constant

G = np.array([0.05, 0.15, 0.25, 0.45, 0.55, 0.65, 0.75, 0.85, 0.95, 1, 1, 1])
F = np.array([0.5, 0.6, 0.7, 0.8, 0.6, 0.9, 0.7, 0.8, 0.9, 1, 1, 1])


def record(c, g, correct=True):
    sentences = [{"text": "", "confidence": c, "intrinsic": g}]
    return {"correct": correct, "well_formed": c is not None, "sentences": sentences}


def test_the_published_vectors():
    assert faithfulness([(0.9, 0.85), (0.4, 0.7)]) == pytest.approx(0.825)
    assert cmfg(G, F, as_published=True) == pytest.approx(0.65)
    assert cmfg_star(G, F, as_published=True) == pytest.approx((0.736842, 0.000568), abs=1e-6)
    records = [record(g + f - 1 if g > 0.4 else g - f + 1, g) for g, f in zip(G, F, strict=True)]
    found = summarise({"rlmf": Result("", records)}, 0)
    assert (found["rlmf"]["mfg"], found["rlmf"]["cmfg_star"]) == pytest.approx((0.791667, 0.736842))


def test_a_perfect_and_always_consistent_model_scores_one():
    assert cmfg(np.ones(20), np.ones(20)) == cmfg_star(np.ones(20), np.ones(20))[0] == 1
    assert cmfg(G, F) == pytest.approx(6.575 / 9)


def test_the_order_of_tied_rows_makes_no_difference():
    rng = np.random.default_rng(0)
    g, f, order = rng.integers(3, size=50) / 2, rng.random(50), rng.permutation(50)
    assert cmfg_star(g, f) == pytest.approx(cmfg_star(g[order], f[order]))


def test_a_constant_half_scores_three_quarters_on_uniform_g():
    g = np.linspace(0, 1, 201)
    assert best_constant([[value] for value in g]) == pytest.approx(0.5, abs=0.02)
    assert cmfg_star(g, 1 - abs(g - 0.5))[0] == pytest.approx(0.75, abs=0.005)


def test_invalid_rows_are_counted_and_left_out():
    exact = [record(i / 19, i / 19, i > 9) for i in range(20)] + [record(None, 0.5, False)] * 5
    methods = {
        "rlmf": exact,
        "constant": with_best_constant(exact)[0],
        "sft": [record(None, 1)] * 25,
    }
    found = summarise({name: Result("", own, ["constant"]) for name, own in methods.items()}, 0)
    assert [found["rlmf"][key] for key in ("questions", "cmfg_star", "accuracy")] == [20, 1, 0.4]
    assert found["rlmf"]["invalid"] == pytest.approx(0.2)
    assert found["rlmf"]["differences"]["constant"]["cmfg_star_interval"][0] > 0.1
    assert found["sft"]["cmfg_star"] is None
