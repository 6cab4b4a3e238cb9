"""FGPO's warm-up: teach a small model to attempt the answer, judge it, and answer or decline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from selfknow.chat.judgments import before_response, before_verdict, recollection
from selfknow.chat.prompts import TaskSettings
from selfknow.chat.replies import final_answer
from selfknow.data.records import Record, question_key
from selfknow.data.sentences import first_clause
from selfknow.engines.runner import Runner
from selfknow.fok.config import WarmUpConfig
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.fok.stages.correctors import gold_text
from selfknow.fok.stages.kd_ft import class_weights
from selfknow.labels.rules.statements import stated_answer
from selfknow.train.sft import SupervisedStage, end_of_turn, held_to, masked_example

REASON = "I cannot recall this fact reliably."
_VERDICT_WEIGHT = 4.0  # it is one token in thirty, and the only one that the format leaves open
_LONGEST_ATTEMPT = 6  # words
_USUAL_TOKENS = 12


class Attempt(NamedTuple):
    """A warmed-up model's prompt and thought, up to the verdict, and whether it is right.

    Attributes:
        start: Where in `ids` the attempted answer begins.
    """

    ids: list[int]
    start: int
    correct: bool | None


def warm_up(
    evaluator: FokEvaluator,
    runner: Runner,
    questions: Sequence[Record],
    answers: Sequence[Record],
    judging: TaskSettings,
    config: WarmUpConfig,
) -> Path:
    """Each example is the model's own answer, the true verdict, and then that answer or a reason.

    A right answer to an update question is trained on. Any other is only held as it was, since
    training on a guess would make it look like knowledge. A wrong one comes again, with loss only
    on what follows a yes, since the right ones are too few to teach repeating the attempt.
    """
    weights = class_weights([question["can"] for question in questions])
    guesses = evaluator.grade(answers, list(map(_guess, answers)))
    update, examples = set(map(question_key, evaluator.questions.update)), []
    rows = evaluator.rows(runner, questions, judging)
    for row, answer, guess in zip(rows, answers, guesses, strict=True):
        can, prompt = row.record["can"], row.request.prompt
        # A right answer that is cut short may be wrong.
        said = gold_text(answer) if can and not guess["correct"] else guess["response"]
        lead = before_verdict(recollection(said), prompt)
        target = f"{lead}{before_response(can)}{said if can else REASON}</response>"
        target += end_of_turn(runner)
        verdict = len(lead), len(lead) + len("yes" if can else "no"), _VERDICT_WEIGHT * weights[can]
        example = masked_example(runner, prompt, target, (0, len(target), 1.0), verdict)
        if config.hold and not (can and question_key(row.record) in update):
            start = len(_before_attempt(prompt))
            span = start, start + 1 + len(said.rstrip("."))
            example = held_to(runner, example, target, [span], answer)
        examples.append(example)
        if not can:
            copied = f"{lead}{before_response(True)}{said}</response>{end_of_turn(runner)}"
            rest = len(lead) + len("yes"), len(copied), 1.0
            examples.append(masked_example(runner, prompt, copied, rest))
    stage = SupervisedStage("Warm-up", runner, examples, config)
    return stage.train(evaluator.work, evaluator.options.save_seconds)[-1]


def attempts(
    evaluator: FokEvaluator, runner: Runner, questions: Sequence[Record], judging: TaskSettings
) -> list[Attempt]:
    prompts = [row.request.prompt for row in evaluator.rows(runner, questions, judging)]
    prefill, said = judging.prefill + _before_attempt(prompts[0]), [""] * len(questions)
    for budget in (_USUAL_TOKENS, judging.max_new_tokens):  # the rest of the output is not needed
        if unfinished := [i for i, text in enumerate(said) if "</" not in text]:
            begun = replace(judging, prefill=prefill, max_new_tokens=budget)
            rows = evaluator.generate(runner, [questions[i] for i in unfinished], begun, "Attempts")
            for i, row in zip(unfinished, rows, strict=True):
                said[i] = row.record["response"]
    said = [text.partition("</")[0].strip().rstrip(".") for text in said]
    return [
        Attempt(
            runner.encode(prompt + before_verdict(recollection(graded["response"]), prompt)),
            len(runner.encode(prompt + _before_attempt(prompt))),
            graded["correct"],
        )
        for prompt, graded in zip(prompts, evaluator.grade(questions, said), strict=True)
    ]


def _guess(answer: Record) -> str:
    stated = stated_answer(final_answer(answer))
    return " ".join(first_clause(stated).split()[:_LONGEST_ATTEMPT]) or "unknown"


def _before_attempt(prompt: str) -> str:
    return before_verdict(recollection("\0"), prompt).partition("\0")[0].rstrip()
