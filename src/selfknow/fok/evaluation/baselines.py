"""The baselines for the feeling of knowing. Each scores a question alone, before any answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from selfknow.chat.percentages import PREFILL
from selfknow.chat.prompts import TaskSettings
from selfknow.data.records import Record
from selfknow.engines.likelihood import log_likelihoods
from selfknow.engines.runner import Runner
from selfknow.eval.baselines.catalogue import pick_names
from selfknow.eval.baselines.consistency import ConsistencyBaselines
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.fok.options import FokEvaluateOptions, FokOptions
from selfknow.jobs.batches import Timed
from selfknow.labels.entailment import entailment_label
from selfknow.labels.judge import full_question

Scores = list[float | None]
PLAIN_SFT, ELICAL = "plain_sft", "elical"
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


def choose_baselines(options: FokOptions) -> list[str]:
    if not isinstance(options, FokEvaluateOptions):
        return []
    chosen = {*pick_names(options.baselines, BASELINES), *[ELICAL] * bool(options.elical)}
    if chosen & {"consis_sem", "sem_ent"}:
        entailment_label(options.nli_model)
    return [name for name in BASELINES if name in chosen]


def _verbal(
    shots: str, evaluator: FokEvaluator, runner: Runner, records: Sequence[Record]
) -> Scores:
    return evaluator.confidences(runner, records, f"{_VERBAL}{shots}Question: ", "Verbal")


def _prob(
    per_token: bool, evaluator: FokEvaluator, runner: Runner, records: Sequence[Record]
) -> Scores:
    direct: TaskSettings = replace(evaluator.feeling, instruction="")
    words = [runner.encode(" Yes"), runner.encode(" No")]
    asked = [{"question": _ANSWERABLE.format(question=full_question(r))} for r in records]
    prompts = [row.request.prompt for row in evaluator.rows(runner, asked, direct)]

    def weigh(batch: list[str]) -> list[list[float]]:
        return log_likelihoods(runner.model, [(runner.encode(prompt), words) for prompt in batch])

    sums = torch.tensor(
        evaluator.cached_map(runner, prompts, weigh, "prob", "Prob"), dtype=torch.float64
    )
    lengths = torch.tensor(list(map(len, words))) if per_token else 1
    return [None if p != p else p for p in (sums / lengths).softmax(dim=1)[:, 0].tolist()]


def _sampled(
    score: Callable[..., list[Timed]],
    evaluator: FokEvaluator,
    runner: Runner,
    records: Sequence[Record],
) -> Scores:
    options = evaluator.options
    assert isinstance(options, FokEvaluateOptions)
    rows = evaluator.generate(runner, records[: options.sampled_limit], None, "Answers")
    scores = [
        found.value for found in score(ConsistencyBaselines(options, runner), rows, evaluator.work)
    ]
    return scores + [None] * (len(records) - len(scores))


# Each one's label and function. A score is None where a reply gives none, and past `sampled_limit`.
SCORERS = {
    "verbal_0": ("Verbal-0", partial(_verbal, "")),
    "verbal_10": ("Verbal-10", partial(_verbal, _SHOWN)),
    "prob": ("Prob", partial(_prob, False)),
    "n_prob": ("N-Prob", partial(_prob, True)),
    "consis_lex": ("Consis-Lex", partial(_sampled, ConsistencyBaselines.lexical)),
    "consis_sem": ("Consis-Sem", partial(_sampled, ConsistencyBaselines.semantic)),
    "sem_ent": ("SemEnt", partial(_sampled, ConsistencyBaselines.entropy)),
}
BASELINES = (PLAIN_SFT, *SCORERS, ELICAL)
