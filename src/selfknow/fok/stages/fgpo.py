"""Stage 3, FGPO: reinforce answering or declining by the judgment, after a format warm-up."""

from __future__ import annotations

import logging
from typing import Any

from selfknow.chat.judgments import before_response, before_verdict, recollection
from selfknow.chat.prompts import TaskSettings
from selfknow.chat.replies import final_answer
from selfknow.data.records import Record
from selfknow.data.sentences import first_clause
from selfknow.engines.auxiliary import open_auxiliary
from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.runner import Runner
from selfknow.fok.config import FokConfig
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.fok.stages.correctors import gold_text
from selfknow.fok.stages.kd_ft import check_classes, class_weights
from selfknow.fok.stages.rewards import FokReward
from selfknow.fok.stages.verdict import solve_verdict
from selfknow.labels.rules.statements import stated_answer
from selfknow.train.grpo import reinforce, review_history
from selfknow.train.sft import Example, SupervisedStage, end_of_turn, masked_example

log = logging.getLogger("selfknow")
_REASON = "I cannot recall this fact reliably."
_VERDICT_WEIGHT = 4.0  # it is one token in thirty, and the only one that the format leaves open
_LONGEST_ATTEMPT = 6  # words


def train_fgpo(
    evaluator: FokEvaluator, checkpoint: Checkpoint, config: FokConfig, judging: TaskSettings
) -> tuple[Checkpoint, dict[str, Any]]:
    """A question's label is whether `checkpoint` answers it correctly."""
    options, work = evaluator.options, evaluator.work
    answers = evaluator.answers(checkpoint.open(), evaluator.questions.taught, "Labels")
    labels = [record["correct"] for record in answers]
    if len(set(labels) - {None}) == 1:
        log.warning("FGPO's labels have only one class. Add --auxiliary questions.")
    elif not set(labels) - {None}:
        check_classes([labels])
    pairs = zip(evaluator.questions.taught, labels, strict=True)
    questions = [question | {"can": can} for question, can in pairs if can is not None]
    graded = [answer for answer in answers if answer["correct"] is not None]

    if config.warm_up.epochs:
        runner, weights = checkpoint.open(), class_weights(labels)
        examples = [
            _format_example(runner, row.request.prompt, answer, weights[answer["correct"]])
            for row, answer in zip(evaluator.rows(runner, questions, judging), graded, strict=True)
        ]
        stage = SupervisedStage("Warm-up", runner, examples, config.warm_up)
        checkpoint = checkpoint.then("warm_up", stage.train(work, options.save_seconds)[-1])
        del runner, stage
        taught = evaluator.questions.taught
        if options.probe and (
            probe := solve_verdict(evaluator, checkpoint.open(), taught, judging)
        ):
            checkpoint = checkpoint.then("verdict_probe", probe)

    judge = getattr(options, "reason_judge", None)
    chat = None if judge is None else open_auxiliary(options, "reason_judge")
    runner = checkpoint.open()
    folder = reinforce(
        "FGPO",
        runner,
        evaluator.rows(runner, questions, judging),
        FokReward(evaluator.grader, chat),
        config.fgpo,
        work,
        context=(evaluator.auxiliary_version("reason_judge"), evaluator.grader_version),
        save_seconds=options.save_seconds,
    )
    history = review_history("FGPO", folder, "warm_up")
    counts = {"questions": len(questions), "can": labels.count(True), "history": history}
    return checkpoint.then("fgpo", folder), counts


def _format_example(runner: Runner, prompt: str, answer: Record, weight: float) -> Example:
    """The model's attempt, the true verdict on it, and then that attempt or a reason."""
    can = answer["correct"]
    stated = stated_answer(final_answer(answer))
    guess = " ".join(first_clause(stated).split()[:_LONGEST_ATTEMPT]) or "unknown"
    attempt = gold_text(answer) if can else guess  # a right answer cut short might be wrong
    lead = before_verdict(recollection(attempt), prompt)
    target = f"{lead}{before_response(can)}{attempt if can else _REASON}</response>"
    target += end_of_turn(runner)
    verdict = (len(lead), len(lead) + len("yes" if can else "no"), _VERDICT_WEIGHT * weight)
    return masked_example(runner, prompt, target, (0, len(target), 1.0), verdict)
