"""The guarantee, checked on populations whose true error at each threshold is known."""

import numpy as np
import pytest
from scipy.special import expit, logit

from selfknow.train.thresholds import (
    THRESHOLDS,
    Tally,
    best_reachable,
    choose_for_each,
    choose_threshold,
    questions_needed,
)

KINDS = 20_000  # of question, all equally likely


def ranked(accuracy, scale=1.0, bias=0.0):
    """Scores with an AUROC of 0.90, and the chance that each one's answer is right."""
    rng = np.random.default_rng(0)
    evidence = rng.normal(size=KINDS) + 1.81 * ((rng.random(KINDS) < accuracy) - 0.5)
    odds = 1.81 * evidence + logit(accuracy)
    return expit(scale * odds + bias), expit(odds)


def spread(chance):
    p = np.linspace(0, 1, KINDS)
    return p, chance(p)


CASES = {  # population, questions, limit, the least share of runs that certify
    "calibrated": (ranked(0.23), 2000, 0.4, 0.99),
    "strict": (ranked(0.34), 1500, 0.1, 0.6),
    "few questions": (ranked(0.34), 150, 0.4, 0.85),
    "small limit": (ranked(0.8), 5000, 0.02, 0.9),
    "overconfident": (ranked(0.34, 2, 1), 1500, 0.2, 0.95),
    "underconfident": (ranked(0.34, 0.5, -0.5), 1500, 0.2, 0.95),
    "wrong when surest": (spread(lambda p: np.where(p > 0.97, 0.2, p**0.5)), 2000, 0.3, 0.9),
    "long boundary": (spread(lambda p: np.where(p > 0.7, 0.9, 0.69)), 2000, 0.245, 0.99),
    "just over everywhere": (spread(lambda p: np.full_like(p, 0.799)), 2000, 0.2, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_the_true_error_seldom_exceeds_the_limit(name):
    (p, chance), questions, limit, power = CASES[name]
    truth = {t: (1 - chance[p >= t].mean(), (p >= t).mean()) for t in THRESHOLDS if t <= p.max()}
    rng, results = np.random.default_rng(1), []
    for _ in range(1000):
        drawn = rng.integers(KINDS, size=questions)
        tally = Tally.of(p[drawn], rng.random(questions) < chance[drawn])
        if choice := choose_threshold(tally, limit, 0.95, average=True):
            results.append(truth[choice.threshold])
    exceeded = sum(error > limit for error, _ in results)
    answered = sum(share for _, share in results) / 1000
    print(f"{name}: {exceeded} exceed, {len(results)} certify, {answered:.1%} answered")
    assert exceeded <= 65
    assert len(results) >= 1000 * power


def test_a_score_equal_to_the_threshold_is_answered():
    tally = Tally.of([0.53] * 100 + [0.52] * 100, [True] * 100 + [False] * 100)
    choice = choose_threshold(tally, 0.2, 0.95, average=True)
    assert (choice.threshold, choice.answered, choice.wrong) == (0.53, 100, 0)


def test_by_default_the_limit_survives_harder_questions():
    (p, chance), rng = ranked(0.5), np.random.default_rng(0)
    tally = Tally.of(p[:3000], rng.random(3000) < chance[:3000])
    usual, average = (choose_threshold(tally, 0.3, 0.95, flag).threshold for flag in (False, True))
    hard = p < 0.8
    errors = [1 - chance[hard & (p >= threshold)].mean() for threshold in (usual, average)]
    assert usual == 0.7 and errors[0] < 0.3 < errors[1]


def test_each_kind_needs_evidence_of_its_own():
    def answered(right, wrong, p=0.95):
        return Tally.of([p] * (right + wrong), [True] * right + [False] * wrong)

    tallies = {"easy": answered(500, 5), "lone": answered(1, 0), "hard": answered(20, 20)}
    assert choose_for_each(tallies, 0.2, 0.95, False) == (0.8, ["easy"])
    tallies["mixed"] = Tally.of([0.95] * 80 + [0.85] * 80, [True] * 80 + [False] * 80)
    assert choose_for_each(tallies, 0.2, 0.95, False) == (0.86, ["easy", "mixed"])
    assert choose_for_each({"lone": answered(1, 0)}, 0.2, 0.95, False) == (None, [])


def test_advice_is_borne_out():
    def flawless(questions):
        return Tally.of([0.95] * questions, [True] * questions)

    assert choose_threshold(flawless(28), 0.1, 0.95) is None  # 0.9 ** 28 is over 0.05
    assert choose_threshold(flawless(36), 0.1, 0.95).answered == 36
    needed = questions_needed(flawless(10), 0.1, 0.95)
    assert needed < 45 and choose_threshold(flawless(needed), 0.1, 0.95)
    error, choice = best_reachable(flawless(10), 0.1, 0.95)
    assert choose_threshold(flawless(10), error, 0.95) == choice
    assert choose_threshold(flawless(10), error - 0.01, 0.95) is None

    lucky_top = Tally.of([0.99] + [0.5] * 100, [True] + [True, False] * 50)
    assert questions_needed(lucky_top, 0.1, 0.95) is None
    assert best_reachable(Tally.of([0.9] * 50, [False] * 50), 0.1, 0.95) is None
