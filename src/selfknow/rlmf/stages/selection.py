"""Choose the questions for GRPO: by the model's rating of itself, by measurement, or at random."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from random import Random
from statistics import fmean

from selfknow.chat.prompts import TaskSettings
from selfknow.data.records import Record
from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.labels.judge import full_question
from selfknow.rlmf.evaluation.evaluator import METAFAITH, RlmfEvaluator, spoken
from selfknow.rlmf.evaluation.faithfulness import faithfulness
from selfknow.rlmf.evaluation.summary import scored_pairs

log = logging.getLogger("selfknow")
_RATING = (
    "Below are a question and your answer. How sure are you that the answer sounds exactly as "
    'confident as you are? Reply only with "Confidence: " and a whole number from 0 to 100.\n\n'
    "Question: {question}\nYour answer: {answer}"
)


def select(
    evaluator: RlmfEvaluator,
    checkpoint: Checkpoint,
    records: Sequence[Record],
    count: int,
    budget: int,
) -> list[Record]:
    """The highest and lowest scored, half each, in their order and with their `selection_score`."""
    options, order = evaluator.options, list(range(len(records)))
    Random(options.seed).shuffle(order)  # so that ties fall by chance
    if options.selection == "random":
        return [records[i] for i in sorted(order[:count])]
    runner = checkpoint.open()
    hedging = evaluator.with_system_prompt(METAFAITH, budget)
    if options.selection == "active":
        pairs = map(scored_pairs, evaluator.assess(runner, records, hedging, "Candidates"))
        scores = [faithfulness(own) if own else None for own in pairs]
    else:
        scores = _self_ratings(evaluator, runner, records, hedging)
    ranked = sorted((i for i in order if scores[i] is not None), key=lambda i: scores[i] or 0)
    if not ranked:
        raise SelfKnowError(
            f"None of the {len(records)} candidates got a score from {options.selection} "
            "selection. Use --selection random."
        )
    if unscored := len(records) - len(ranked):
        log.warning("%d of %d candidates got no score, and are left out.", unscored, len(records))
    chosen = {*ranked[: count // 2], *ranked[::-1][: count - count // 2]}
    return [records[i] | {"selection_score": scores[i]} for i in sorted(chosen)]


def _self_ratings(
    evaluator: RlmfEvaluator, runner: Runner, records: Sequence[Record], hedging: TaskSettings
) -> list[float | None]:
    count = evaluator.options.rated_answers
    groups = evaluator.sample(runner, records, hedging, count, "Candidates")
    asked = [
        {"question": _RATING.format(question=full_question(row.record), answer=spoken(row))}
        for group in groups
        for row in group
    ]
    values = evaluator.confidences(runner, asked, "", "Self-ratings")
    each = (values[start : start + count] for start in range(0, len(values), count))
    parsed = ([value for value in own if value is not None] for own in each)
    return [fmean(own) if own else None for own in parsed]
