"""Stage 3, FGPO: reinforce answering or declining by the judgment, after a format warm-up."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any

from selfknow.chat.prompts import TaskSettings
from selfknow.data.records import Record, question_key
from selfknow.engines.auxiliary import open_auxiliary
from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.runner import Row
from selfknow.fok.config import FokConfig
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.fok.stages.forced import ForcedTrainer
from selfknow.fok.stages.kd_ft import check_classes
from selfknow.fok.stages.rewards import FokReward
from selfknow.fok.stages.verdict import solve_verdict
from selfknow.fok.stages.warm_up import attempts, warm_up
from selfknow.jobs import processes
from selfknow.train.grpo import Reward, reinforce, review_history
from selfknow.train.validation import MOST_QUESTIONS, better_of, hold_out

log = logging.getLogger("selfknow")


def train_fgpo(
    evaluator: FokEvaluator, checkpoint: Checkpoint, config: FokConfig, judging: TaskSettings
) -> tuple[Checkpoint, dict[str, Any]]:
    """A question's label, `can`, is whether the model that GRPO starts from answers it rightly."""
    options, share, sets = evaluator.options, config.fgpo.validation_share, evaluator.questions
    answers = evaluator.answers(checkpoint.open(), sets.taught, "Labels")
    labels = [record["correct"] for record in answers]
    if len(set(labels) - {None}) == 1:
        log.warning("FGPO's labels have only one class. Add --auxiliary questions.")
    elif not set(labels) - {None}:
        check_classes([labels])
    pairs = zip(sets.taught, labels, strict=True)
    labelled = [question | {"can": can} for question, can in pairs]
    update, auxiliary = _graded(labelled[: len(sets.update)]), _graded(labelled[len(sets.update) :])
    fitted, held = hold_out(auxiliary, share, options.seed)
    questions = update + fitted

    if config.warm_up.epochs:
        by_question = dict(zip(map(question_key, sets.taught), answers, strict=True))
        plain = [by_question[question_key(question)] for question in questions]
        folder = warm_up(evaluator, checkpoint.open(), questions, plain, judging, config.warm_up)
        checkpoint = checkpoint.then("warm_up", folder)
        runner = checkpoint.open()
        tried = attempts(evaluator, runner, questions + held, judging)
        for question, attempt in zip(questions + held, tried, strict=True):
            question["can"] = question["can"] if attempt.correct is None else attempt.correct
        if options.probe and (probe := solve_verdict(evaluator, runner, tried[: len(questions)])):
            checkpoint = checkpoint.then("verdict_probe", probe)
        del runner

    judge = getattr(options, "reason_judge", None)
    chat = None if judge is None else open_auxiliary(options, "reason_judge")
    runner, reward = checkpoint.open(), FokReward(evaluator.grader, chat)
    folder = reinforce(
        "FGPO",
        runner,
        evaluator.rows(runner, questions, judging),
        reward,
        config.fgpo,
        evaluator.work,
        context=(evaluator.auxiliary_version("reason_judge"), evaluator.grader_version),
        save_seconds=options.save_seconds,
        trainer=None if config.fgpo.estimator == "sampled" else ForcedTrainer,
    )
    del runner
    counts = {
        "questions": len(questions),
        "can": sum(question["can"] for question in questions),
        "history": review_history("FGPO", folder, "warm_up"),
    }
    # Update questions are there to be learnt by heart, so they count although they are trained on.
    parts = [(update[:MOST_QUESTIONS], len(update))] + [(held, len(auxiliary))] * bool(held)

    def measure(model: Checkpoint) -> float:
        runner = model.open()
        rows = (evaluator.generate(runner, part, judging, "Validating") for part, _ in parts)
        means = [processes.on_first(partial(_mean_reward, reward, own)) for own in rows]
        return fmean(means, [weight for _, weight in parts])

    checked = sum(len(part) for part, _ in parts) if share else 0
    checkpoint, outcome = better_of(checkpoint, "fgpo", folder, "reward", measure, checked)
    return checkpoint, counts | outcome


def _graded(questions: Sequence[Record]) -> list[Record]:
    return [question for question in questions if question["can"] is not None]


def _mean_reward(reward: Reward, rows: list[Row]) -> float:
    return fmean([earned for earned, _ in reward(rows) if earned is not None] or [0])
