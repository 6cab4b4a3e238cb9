import json
import math

import numpy as np
import pytest
from sklearn import metrics as sk

from selfknow.errors import SelfKnowError
from selfknow.eval import metrics as m


def sample(rows, seed=0, decimals=12):
    rng = np.random.default_rng(seed)
    p = rng.random(rows).round(decimals)
    return rng.random(rows) < p, p


def everything(y, p):
    return m.ranking_metrics(y, p) | m.calibration_metrics(y, p)


def test_a_case_worked_on_paper():
    found = everything([1, 0, 1, 0], [0.9, 0.7, 0.5, 0.1])
    thresholds = found.pop("thresholds")
    assert found == pytest.approx(
        {
            "auroc": 0.75,
            "aupr_correct": 0.5 + 0.5 * (1 / 2 + 2 / 3) / 2,
            "aupr_error": 0.5 + 0.5 * (1 / 2 + 2 / 3) / 2,
            "fpr_at_95_tpr": 0.5,
            "aurc": (0 + 1 / 2 + 1 / 3 + 2 / 4) / 4,
            "nll": -math.log(0.9 * 0.3 * 0.5 * 0.9) / 4,
            "brier": 0.19,
            "brier_skill": 1 - 0.19 / 0.25,
            "ece": 0.35,
            "adaptive_ece": 0.35,
            "mean_adaptive_ece": 0.35,
        }
    )
    assert [t["threshold"] for t in thresholds] == [0.1, 0.2, 0.3, 0.5, 0.7]


@pytest.mark.parametrize("threshold", m.THRESHOLDS)
def test_thresholds_agree_with_scikit_learn(threshold):
    y, p = sample(200, decimals=1)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(
        y, p >= threshold, average="binary"
    )
    expected = [threshold, sk.accuracy_score(y, p >= threshold), precision, recall, f1]
    assert list(m.threshold_metrics(y, p, threshold).values()) == pytest.approx(expected)


def test_the_order_of_tied_rows_changes_nothing():
    y, p = sample(300, decimals=1)
    first, second = (everything(y[order], p[order]) for order in (np.argsort(y), np.argsort(~y)))
    assert first.pop("thresholds") == second.pop("thresholds")
    assert first == pytest.approx(second, abs=1e-12)


def test_a_constant_score_is_chance_and_calibrated():
    found = everything([1] * 30 + [0] * 70, [0.3] * 100)
    assert found["auroc"] == 0.5
    assert found["fpr_at_95_tpr"] == pytest.approx(0.95)
    assert found["aurc"] == pytest.approx(0.7)
    assert found["adaptive_ece"] == pytest.approx(0, abs=1e-12)


def test_risk_coverage_has_one_point_for_each_distinct_score():
    coverage, risk = m.risk_coverage([1, 0, 1, 1, 0], [2, 2, 5, -1, -1])
    assert coverage.tolist() == [0.2, 0.6, 1]
    assert risk.tolist() == pytest.approx([0, 1 / 3, 2 / 5])


def test_fpr_is_read_where_the_target_is_first_reached():
    y = [1] * 19 + [0] * 10 + [1]
    assert m.fpr_at_tpr(y, -np.arange(30)) == 0


@pytest.mark.parametrize("rows", [3, 14, 15, 22, 101])
def test_adaptive_bins_without_ties_follow_the_published_rule(rows):
    y, p = sample(rows, seed=rows)
    gaps, start, total = (y - p)[np.argsort(p)], 0, 0
    for b in range(1, 16):
        end = max(start + 1, round(b * rows / 15))
        total, start = total + abs(gaps[start:end].sum()), end
    assert m.adaptive_ece(y, p) == pytest.approx(total / rows)


def test_fixed_bins_are_closed_on_the_left_and_the_last_holds_one():
    bins = m.reliability_bins([0, 1, 0, 1, 1], [0, 0.2, 0.21, 14 / 15, 1])
    assert [(b["low"], b["count"], b["accuracy"]) for b in bins] == [
        (0, 1, 0),
        (0.2, 2, 0.5),
        (14 / 15, 2, 1),
    ]


def test_reliability_bins_are_json_and_add_up_to_the_ece():
    y, p = sample(500)
    bins = json.loads(json.dumps(m.reliability_bins(y, p), allow_nan=False))
    gap = sum(b["count"] * abs(b["accuracy"] - b["mean_p"]) for b in bins)
    assert gap / 500 == pytest.approx(m.ece(y, p))


def test_a_certain_mistake_has_a_finite_loss():
    assert m.nll([1], [0.0]) == pytest.approx(-math.log(1e-15))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("y", [[], [True], [True] * 3, [False] * 3])
def test_one_class_leaves_ranking_undefined(y):
    p = [0.25] * len(y)
    assert set(m.ranking_metrics(y, p).values()) == {None}
    assert m.brier_skill(y, p) is None
    assert m.auroc_interval(y, p) is None
    assert m.ece(y, p) == (abs(y[0] - 0.25) if y else None)
    json.dumps([everything(y, p), m.reliability_bins(y, p)], allow_nan=False)


def test_no_probabilities_leave_calibration_undefined():
    assert set(m.calibration_metrics([0, 1], None).values()) == {None}


@pytest.mark.parametrize(
    ("y", "p", "message"),
    [
        ([1, 0], [0.5], "one score for each label"),
        ([1, None], [0.5, 0.5], "ungraded"),
        ([1, -1], [0.5, 0.5], "ungraded"),
        ([1, 0], [0.5, None], "finite"),
        ([1, 0], [0.5, 1.5], "between 0 and 1"),
    ],
)
def test_bad_input_is_named(y, p, message):
    with pytest.raises(SelfKnowError, match=message):
        m.ece(y, p)


@pytest.mark.parametrize("name", ["auroc", "brier", "ece"])
def test_a_weighted_resample_equals_repeating_the_rows(name):
    y, p = sample(90, decimals=1)
    groups = np.arange(90) % 40
    counts = np.random.default_rng(1).integers(4, size=(3, 40))
    found = getattr(m.Bootstrap(y, groups), name)(p)(counts.astype(float))
    expected = [getattr(m, name)(y.repeat(c[groups]), p.repeat(c[groups])) for c in counts]
    assert found == pytest.approx(expected)


def test_the_interval_has_the_width_that_theory_gives():
    y, p = sample(2000)
    wins = p[y][:, None] > p[~y]
    error = math.sqrt(wins.mean(1).var() / y.sum() + wins.mean(0).var() / (~y).sum())
    low, high = m.auroc_interval(y, p)
    assert low < m.auroc(y, p) < high
    assert high - low == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_copies_of_a_question_do_not_narrow_the_interval():
    y, p = sample(200)
    alone = m.auroc_interval(y, p)
    questions = [f"q{i // 9}" for i in range(1800)]
    assert m.auroc_interval(y.repeat(9), p.repeat(9), questions) == pytest.approx(alone)
    assert np.ptp(m.auroc_interval(y.repeat(9), p.repeat(9))) < np.ptp(alone) / 2


def test_pairing_sees_a_difference_that_separate_intervals_hide():
    y, p = sample(400)
    worse = p - 0.02 * y
    assert m.auroc_interval(y, worse)[1] > m.auroc(y, p)
    bootstrap = m.Bootstrap(y, None, seed=0)
    base, lower, scaled = bootstrap.run([bootstrap.auroc(s) for s in (p, worse, 3 * p)])
    assert m.interval(lower - base)[1] < 0
    assert m.interval(scaled - base) == [0, 0]


def test_the_seed_fixes_the_interval():
    y, p = sample(100)
    assert m.auroc_interval(y, p) == m.auroc_interval(y, p) != m.auroc_interval(y, p, seed=1)


@pytest.mark.filterwarnings("error")
def test_resamples_with_one_class_are_dropped_and_one_question_gives_no_interval():
    assert m.auroc_interval([0, 0, 1], [1, 2, 3]) == [1, 1]
    assert m.auroc_interval([0, 0, 1], [1, 2, 3], ["q"] * 3) is None
