"""Choose the lowest threshold at which the error among answered questions is provably small.

Why the choice is valid, if questions are drawn independently and each gives one answer:

1. For a threshold fixed beforehand, the number of wrong answers among those that reach it is
   binomial, given how many reach it. So the binomial tail is an exact p-value for the claim "the
   error here exceeds E". It is at most a when the Clopper-Pearson bound at 1 - a is at most E.
2. The thresholds are a fixed grid, and each has a share of alpha = 1 - confidence that depends on
   E and the number of questions alone. They are tested from the strictest down. One that passes
   hands all its alpha on to the next; one that fails loses it. This is the fallback procedure.
3. Take a threshold whose error does exceed E. Until such a one passes, it holds at most its own
   share and those of the good thresholds just above it. Those runs of shares do not overlap and
   are fixed, so the chance that any bad threshold passes is at most their sum, alpha.

Nothing assumes that the scores are calibrated, or that the error falls as the threshold rises.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc

from selfknow.eval.metrics import Floats

# Strictest first. The steps are finer near 1, where a small E is decided.
THRESHOLDS = np.r_[9999:9900:-5, 9900:9000:-20, 9000:-1:-100] / 10_000
_ERRORS = np.r_[1:100, 100:1000:10] / 1000  # tried when the one asked for is out of reach
_MOST_GROWTH = 1000
_FEWEST_TO_FORECAST = 10


@dataclass(frozen=True)
class Tally:
    """How many of `questions` reach each of `THRESHOLDS`, and how many of those are wrong."""

    questions: float
    answered: Floats
    wrong: Floats

    @classmethod
    def of(cls, p_correct: ArrayLike, correct: ArrayLike) -> Tally:
        p, right = np.asarray(p_correct, dtype=np.float64), np.asarray(correct, dtype=bool)

        def reaching(scores: Floats) -> Floats:
            return (len(scores) - np.searchsorted(np.sort(scores), THRESHOLDS)).astype(np.float64)

        return cls(len(p), reaching(p), reaching(p[~right]))

    def at(self, place: int) -> Choice:
        return Choice(float(THRESHOLDS[place]), int(self.answered[place]), int(self.wrong[place]))


@dataclass(frozen=True)
class Choice:
    """A certified threshold, with the questions that reach it and the wrong ones among them."""

    threshold: float
    answered: int
    wrong: int


def choose_threshold(
    tally: Tally, max_error: float, confidence: float, average: bool = False
) -> Choice | None:
    """The lowest threshold that passes, which answers the most; None if none does."""
    passed = passing(tally, max_error, confidence, average)
    return tally.at(max(passed)) if passed else None


def passing(tally: Tally, max_error: float, confidence: float, average: bool) -> set[int]:
    """The places in `THRESHOLDS` that pass. Only for an `average` may they lie under 1 - E.

    Such a one lets doubtful answers through, and needs easy questions to make up for them.
    """
    right, floor = tally.answered - tally.wrong, 0 if average else round(1 - max_error, 10)
    tails = np.where(right > 0, betainc(right.clip(min=1e-9), tally.wrong + 1, 1 - max_error), 1)
    alphas = (1 - confidence) * _shares(max_error, tally.questions, floor)
    passed, alpha = set(), 0.0
    for i in np.flatnonzero(floor <= THRESHOLDS).tolist():
        alpha += alphas[i]
        if tails[i] <= alpha:
            passed.add(i)
        else:
            alpha = 0.0
    return passed


def choose_for_each(
    tallies: Mapping[str, Tally], max_error: float, confidence: float, average: bool
) -> tuple[float | None, list[str]]:
    """The lowest threshold that passes for each kind of question apart, and the kinds it covers.

    They share alpha, so that their guarantees hold at once, and for any mix. Too few questions to
    pass even unerringly take no share. Where no threshold suits all, the larger kinds come first.
    """
    kinds = [k for k, t in tallies.items() if (1 - max_error) ** t.questions <= 1 - confidence]
    common = set(range(len(THRESHOLDS)))
    covered: list[str] = []
    for kind in sorted(kinds, key=lambda kind: -tallies[kind].questions):
        passed = passing(tallies[kind], max_error, 1 - (1 - confidence) / len(kinds), average)
        if common & passed:
            common, covered = common & passed, [*covered, kind]
    return float(THRESHOLDS[max(common)]) if covered else None, covered


def best_reachable(
    tally: Tally, above: float, confidence: float, average: bool = False
) -> tuple[float, Choice] | None:
    """The smallest round error past `above` that these questions certify, and how."""
    for error in _ERRORS[above < _ERRORS].tolist():
        if choice := choose_threshold(tally, error, confidence, average):
            return error, choice
    return None


def questions_needed(
    tally: Tally, max_error: float, confidence: float, average: bool = False
) -> int | None:
    """About how many questions would certify `max_error`, if they were answered as these were.

    None if no number within reason would. A handful of lucky answers at the top forecasts nothing.
    """
    telling = tally.answered >= min(_FEWEST_TO_FORECAST, tally.questions)
    wrong = np.where(telling, tally.wrong, tally.answered)
    growth = 1.1
    while growth < _MOST_GROWTH:
        grown = Tally(tally.questions * growth, tally.answered * growth, wrong * growth)
        if choose_threshold(grown, max_error, confidence, average):
            unit = 10 ** max(0, int(math.log10(grown.questions)) - 1)
            return math.ceil(grown.questions / unit) * unit
        growth *= 1.1
    return None


def _shares(max_error: float, questions: float, floor: float) -> Floats:
    """Each threshold's share of alpha. They decide power and never validity.

    Most goes to three starts, each of which keeps its alpha for as long as it passes. The rest is
    spread evenly, so that plain evidence is found wherever a poorly calibrated score puts it.
    """
    # With calibrated scores, a test has most power here: the error is well under E on many rows.
    usual = 1 - 0.75 * max_error
    # A pass takes over 3 / E answers. If questions are few, only a lower threshold has as many.
    populous = min(usual, max(floor, 1 - 5 / (max_error * max(questions, 1))))
    overconfident = 1 - 0.2 * max_error
    shares = np.full(len(THRESHOLDS), 0.1 / len(THRESHOLDS))
    for start, share in ((overconfident, 0.15), (usual, 0.45), (populous, 0.3)):
        shares[np.abs(THRESHOLDS - start).argmin()] += share
    return shares
