"""What a model retains of other subjects, by the likelihood of each option's text.

Small models choose letters at about chance, which could not show a loss.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from selfknow.chat.control_tokens import encode_document, escape
from selfknow.chat.conversation import Conversation
from selfknow.data.records import Record, question_text
from selfknow.engines.likelihood import log_likelihoods
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.eval.questions import gold_options
from selfknow.fok.evaluation.evaluator import FokEvaluator


def retained(
    evaluator: FokEvaluator, runner: Runner, records: Sequence[Record], name: str
) -> list[bool]:
    """Whether a gold option has the highest log-probability per character."""

    def weigh(batch: list[tuple[str, list[str]]]) -> list[list[float]]:
        items = [
            (encode_document(runner.tokenizer, prompt), [runner.encode(f" {t}") for t in choices])
            for prompt, choices in escape(runner.tokenizer, batch)
        ]
        sums = log_likelihoods(runner.model, items)
        if any(math.isnan(value) for own in sums for value in own):
            raise SelfKnowError(f"{name}: the model gave NaN. Try --dtype float32.")
        return sums

    turns = (Conversation.ask(question_text(r), context=r.get("context")) for r in records)
    stems = [f"{each.turns('Question: ')[0]['content']}\nAnswer:" for each in turns]
    asked = list(zip(stems, (r["choices"] for r in records), strict=True))
    results = []
    for record, sums in zip(
        records, evaluator.each(runner, asked, weigh, "cloze", name), strict=True
    ):
        rates = [s / (len(text) + 1) for s, text in zip(sums, record["choices"], strict=True)]
        results.append(rates.index(max(rates)) in gold_options(record))
    return results
