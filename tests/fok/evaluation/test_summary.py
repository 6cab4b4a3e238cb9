import numpy as np
import pytest

from selfknow.eval.estimates import Result
from selfknow.fok.evaluation.summary import summarise, summarise_retention


def method(labels, scores, *against):
    records = [{"correct": y, "p_answerable": s} for y, s in zip(labels, scores, strict=True)]
    return Result("", records, against)


@pytest.mark.parametrize(
    ("scores", "illusion", "omission", "bias"),
    [
        ([0.9] * 6, 1, 0, 0.5),
        ([0.5] * 6, 0, 1, -0.5),  # "can" is strictly above a half
        ([0.9, 0.1, 0.9, 0.1, 0.1, 0.1], 0.25, 0.5, -0.375),
    ],
)
def test_bias_is_the_signed_mean_of_illusion_and_omission(scores, illusion, omission, bias):
    found = summarise({"m": method([True] * 2 + [False] * 4, scores)}, 0)["m"]
    assert (found["illusion"], found["omission"], found["bias"]) == (illusion, omission, bias)


def test_one_class_gives_no_auroc_and_unscored_rows_are_left_out():
    found = summarise({"m": method([True, True, None, False], [0.2, 0.9, 0.5, None])}, 0)["m"]
    assert (found["questions"], found["auroc"], found["illusion"]) == (2, None, None)
    assert "bias" not in found
    assert summarise({"m": method([True], [None])}, 0)["m"]["questions"] == 0


def test_differences_are_paired_although_each_model_has_its_own_labels():
    rng = np.random.default_rng(0)
    before, scores = (rng.random(400) < 0.5).tolist(), rng.random(400).tolist()
    after = [True] * 16 + before[16:]
    found = summarise({"a": method(before, scores), "b": method(after, scores, "a")}, 0)["b"]
    low, high = found["differences"]["a"]["accuracy_interval"]
    assert 0 < low < found["differences"]["a"]["accuracy"] < high < 0.05
    assert np.ptp(found["accuracy_interval"]) > 0.08
    retention = summarise_retention({"base": before, "b": after}, 0)["b"]
    assert retention["change_interval"] == pytest.approx([low, high])


def test_the_curve_follows_a_falling_threshold():
    curve = summarise({"m": method([1, 0, 1, 0], [0.9, 0.6, 0.6, 0.1])}, 0)["m"]["curve"]
    expected = [[0.9, 0.25, 1, 0.25], [0.6, 0.75, 2 / 3, 0.5], [0.1, 1, 0.5, 0.5]]
    np.testing.assert_allclose([list(point.values()) for point in curve], expected)
