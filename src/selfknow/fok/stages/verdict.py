"""Solve for the verdict: a linear model of which attempts are right steers yes against no."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from torch import Tensor

from selfknow.chat.judgments import before_response
from selfknow.engines.likelihood import log_likelihoods
from selfknow.engines.runner import Runner
from selfknow.eval.metrics import auroc
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.fok.stages.warm_up import Attempt
from selfknow.modeling.feeling import written_verdicts
from selfknow.train.steering import FOLDS, TokenChoice, steer

log = logging.getLogger("selfknow")
_WEAK = 0.6  # AUROC
_FOLDS = KFold(FOLDS, shuffle=True, random_state=0)
_LIKELIHOOD_WEIGHT = 1.5
_PENALTY = 0.05  # for each feature; so low that it also learns which taught facts came through
_QUIET = 0.02  # at 1, the adapter keeps little of that
_LEANING = 0.6  # J is a half this far from the right attempts' mean to the wrong ones'
_SLOPE = 4.0  # of the logit, which must outweigh the warm-up's own


def solve_verdict(
    evaluator: FokEvaluator, runner: Runner, attempts: Sequence[Attempt]
) -> Path | None:
    """The probe's adapter; None if a class is too rare."""
    graded = [attempt for attempt in attempts if attempt.correct is not None]
    texts, labels = [each.ids for each in graded], [bool(each.correct) for each in graded]
    if min(labels.count(True), labels.count(False)) < FOLDS:
        log.warning("Too few attempts are right, or too few wrong, to solve for the verdict.")
        return None

    def weigh(batch: list[Attempt]) -> list[float]:
        asked = [(each.ids[: each.start], [each.ids[each.start :]]) for each in batch]
        return [own for [own] in log_likelihoods(runner.model, asked)]

    likelihoods = evaluator.cached_map(runner, graded, weigh, "attempt", "Likelihoods")
    fit = partial(_fit, labels, likelihoods)
    return steer(runner, evaluator.work, _choice(runner), texts, fit, labels, _QUIET)


def _choice(runner: Runner) -> TokenChoice:
    """Its amount is the logit of yes less that of no."""
    yes, no = written_verdicts(runner.tokenizer)
    return TokenChoice("Verdict", yes + no, [0.5, -0.5], runner.encode(before_response(True)))


def _fit(labels: list[bool], likelihoods: list[float], x: Tensor, margins: Tensor) -> Tensor:
    """A label is one noisy bit. The attempt's likelihood says more, so its rank is added."""
    target = np.array(labels) + _LIKELIHOOD_WEIGHT * rankdata(likelihoods) / len(labels)
    ridge, features = Ridge(_PENALTY * x.shape[1]), x.double().numpy()
    found = auroc(labels, cross_val_predict(ridge, features, target, cv=_FOLDS)) or 0
    cure = " That is near chance: add --auxiliary questions." * (found < _WEAK)
    message = "The verdict's cross-validated AUROC is %.2f.%s"
    log.log(logging.WARNING if cure else logging.INFO, message, found, cure)
    fitted = ridge.fit(features, target).predict(features)
    right, wrong = (fitted[np.array(labels) == each].mean() for each in (True, False))
    middle = right + _LEANING * (wrong - right)
    return torch.tensor(_SLOPE * (fitted - middle)).float() - margins.mean()
