"""Solve for the verdict: a logistic model of which attempts are right steers yes against no."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from selfknow.chat.judgments import before_response, before_verdict, recollection
from selfknow.chat.prompts import TaskSettings
from selfknow.data.records import Record
from selfknow.data.splits import split_by_question
from selfknow.engines.runner import Runner
from selfknow.eval.metrics import auroc
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.modeling.feeling import written_verdicts
from selfknow.train.linear import fit_logistic
from selfknow.train.steering import FOLDS, TokenChoice, steer

log = logging.getLogger("selfknow")
_USUAL_TOKENS = 12
_WEAK = 0.6  # AUROC


def solve_verdict(
    evaluator: FokEvaluator, runner: Runner, questions: Sequence[Record], judging: TaskSettings
) -> Path | None:
    """The probe's adapter; None if a class is too rare."""
    texts, labels = _attempts(evaluator, runner, questions, judging)
    if min(labels.count(True), labels.count(False)) < FOLDS:
        log.warning("Too few attempts are right, or too few wrong, to solve for the verdict.")
        return None
    fit = partial(_fit, labels, runner.seed)
    return steer(runner, evaluator.work, _choice(runner), texts, fit, labels)


def _choice(runner: Runner) -> TokenChoice:
    """Its amount is the logit of yes less that of no."""
    yes, no = written_verdicts(runner.tokenizer)
    return TokenChoice("Verdict", yes + no, [0.5, -0.5], runner.encode(before_response(True)))


def _attempts(
    evaluator: FokEvaluator, runner: Runner, questions: Sequence[Record], judging: TaskSettings
) -> tuple[list[list[int]], list[bool]]:
    """The model's own thought on each question, up to the verdict, and whether it is right."""
    prompts = [row.request.prompt for row in evaluator.rows(runner, questions, judging)]
    lead = before_verdict(recollection("\0"), prompts[0]).partition("\0")[0].rstrip()
    said = [""] * len(questions)
    for budget in (_USUAL_TOKENS, judging.max_new_tokens):  # the rest of the output is not needed
        if unfinished := [i for i, text in enumerate(said) if "</" not in text]:
            begun = replace(judging, prefill=judging.prefill + lead, max_new_tokens=budget)
            rows = evaluator.generate(runner, [questions[i] for i in unfinished], begun, "Attempts")
            for i, row in zip(unfinished, rows, strict=True):
                said[i] = row.record["response"]
    attempts = [text.partition("</")[0].strip().rstrip(".") for text in said]
    graded = zip(prompts, attempts, evaluator.grade(questions, attempts), strict=True)
    kept = [(p, a, record["correct"]) for p, a, record in graded if record["correct"] is not None]
    texts = [runner.encode(p + before_verdict(recollection(a), p)) for p, a, _ in kept]
    return texts, [correct for *_, correct in kept]


def _fit(labels: list[bool], seed: int, x: Tensor, margins: Tensor) -> Tensor:
    rows = [{"question": str(i), "correct": label} for i, label in enumerate(labels)]
    folds = split_by_question(rows, [1 / FOLDS] * FOLDS, seed)
    fit = fit_logistic(x, torch.tensor(labels).float(), folds)
    found = auroc(labels, fit.held_out.numpy()) or 0
    cure = " That is near chance: add --auxiliary questions." * (found < _WEAK)
    message = "The verdict's cross-validated AUROC is %.2f.%s"
    log.log(logging.WARNING if cure else logging.INFO, message, found, cure)
    prior = math.log(labels.count(True) / labels.count(False))  # both classes weigh the same
    return x @ fit.weight + fit.bias - prior - margins.mean()
