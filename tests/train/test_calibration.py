import numpy as np
import pytest
import torch
from scipy.special import expit

from selfknow.heads.calibrator import Calibrator
from selfknow.train.platt import fit_calibrator


@pytest.mark.parametrize("logits", [False, True])
def test_the_true_map_is_recovered(logits):
    rng = np.random.default_rng(0)
    scores = rng.normal(3, 4, 20_000)
    calibrator = fit_calibrator(scores, rng.random(20_000) < expit(0.4 * scores - 2), logits=logits)
    assert (calibrator.scale, calibrator.bias) == pytest.approx((0.4, -2), rel=0.05)


def test_a_few_rows_neither_flip_the_ranking_nor_give_certainty():
    assert fit_calibrator([3, 2, -2, -3], [0, 0, 1, 1], logits=True).scale > 0
    p = fit_calibrator([3, 2, -2, -3], [1, 1, 0, 0], logits=True)(torch.tensor([3.0, -3.0]))
    assert 0.05 < p[1] < p[0] < 0.95


def test_a_score_that_is_not_finite_gives_no_probability():
    assert Calibrator()(torch.tensor([torch.inf, -torch.inf, torch.nan])).isnan().all()
