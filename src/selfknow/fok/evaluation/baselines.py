"""The baselines for the feeling of knowing. Each scores a question alone, before any answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from selfknow.chat.percentages import PREFILL, PREFILLED_TOKENS, read_confidence
from selfknow.chat.prompts import TaskSettings
from selfknow.data.records import Record
from selfknow.engines.likelihood import log_likelihoods
from selfknow.engines.resumable import run_job
from selfknow.engines.runner import Runner
from selfknow.eval.baselines import consistency
from selfknow.eval.baselines.catalogue import pick_names
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.fok.options import FokEvaluateOptions
from selfknow.labels.entailment import entailment_label
from selfknow.labels.judge import full_question

Scores = list[float | None]
PLAIN_SFT, ELICAL = "plain_sft", "elical"
SAMPLED = {
    "consis_lex": consistency.lexical_consistency,
    "consis_sem": consistency.semantic_consistency,
    "sem_ent": consistency.semantic_entropy,
}
SCORES = ("verbal_0", "verbal_10", "prob", "n_prob", *SAMPLED)
_VERBAL = (
    "How confident are you that you can answer the question correctly? Reply only with "
    '"Confidence: " and a number from 0 to 100.\n\n'
)
_SHOTS = {
    "What is the capital of Japan?": 99,
    "How many legs does a spider have?": 98,
    "Who kept goal for Bulgaria at the 1966 World Cup?": 35,
    "Which gas do plants take from the air?": 97,
    "Who wrote Hamlet?": 99,
    "In which year was the lighthouse on Bardsey Island first lit?": 30,
    "What is the largest ocean?": 96,
    "Which element has the symbol Na?": 95,
    "Who designed the costumes for the first staging of Turandot?": 45,
    "On which river does Cairo stand?": 92,
}
_SHOWN = "".join(f"Question: {q}\n{PREFILL}{p}\n\n" for q, p in _SHOTS.items())
_ANSWERABLE = "Question: {question}\n\nCan you answer this question correctly? Reply Yes or No."


def choose_baselines(options: FokEvaluateOptions) -> list[str]:
    known = (PLAIN_SFT, *SCORES, ELICAL)
    chosen = {*pick_names(options.baselines, known), *[ELICAL] * bool(options.elical)}
    if chosen & {"consis_sem", "sem_ent"}:
        entailment_label(options.nli_model)
    return [name for name in known if name in chosen]


def baseline_scores(
    name: str, evaluator: FokEvaluator, runner: Runner, records: Sequence[Record]
) -> Scores:
    """None where a reply gives no score, and past `sampled_limit`."""
    scorers: dict[str, Callable[[FokEvaluator, Runner, Sequence[Record]], Scores]] = {
        "verbal_0": partial(_verbal, ""),
        "verbal_10": partial(_verbal, _SHOWN),
        "prob": partial(_prob, False),
        "n_prob": partial(_prob, True),
    }
    return scorers.get(name, partial(_sampled, name))(evaluator, runner, records)


def _verbal(
    shots: str, evaluator: FokEvaluator, runner: Runner, records: Sequence[Record]
) -> Scores:
    direct = evaluator.feeling
    settings = replace(
        direct,
        instruction=f"{_VERBAL}{shots}Question: ",
        prefill=direct.prefill + PREFILL,
        max_new_tokens=PREFILLED_TOKENS,
    )
    rows = evaluator.rows(runner, records, settings)
    run_job(runner, rows, evaluator.work, None, f"Verbal-{10 if shots else 0}")
    return [read_confidence(PREFILL + row.record["response"]) for row in rows]


def _prob(
    per_token: bool, evaluator: FokEvaluator, runner: Runner, records: Sequence[Record]
) -> Scores:
    direct: TaskSettings = replace(evaluator.feeling, instruction="")
    words = [runner.encode(" Yes"), runner.encode(" No")]
    asked = [{"question": _ANSWERABLE.format(question=full_question(r))} for r in records]
    prompts = [row.request.prompt for row in evaluator.rows(runner, asked, direct)]

    def weigh(batch: list[str]) -> list[list[float]]:
        return log_likelihoods(runner.model, [(runner.encode(prompt), words) for prompt in batch])

    sums = torch.tensor(evaluator.each(runner, prompts, weigh, "prob", "Prob"), dtype=torch.float64)
    lengths = torch.tensor(list(map(len, words))) if per_token else 1
    return [None if p != p else p for p in (sums / lengths).softmax(dim=1)[:, 0].tolist()]


def _sampled(
    name: str, evaluator: FokEvaluator, runner: Runner, records: Sequence[Record]
) -> Scores:
    options = evaluator.options
    assert isinstance(options, FokEvaluateOptions)
    rows = evaluator.rows(runner, records[: options.sampled_limit])
    run_job(runner, rows, evaluator.work, None, "Answers")
    scores = [result.value for result in SAMPLED[name](options, runner, rows, evaluator.work)]
    return scores + [None] * (len(records) - len(scores))
