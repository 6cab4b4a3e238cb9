"""Answers that the model did not write: a question's gold one, and a foil, plausible but wrong.

A head that has seen only the model's own answers learns that an improbable answer is wrong, and so
underrates a right one in other words. Both answers of a pair are worded alike, so wording tells
nothing about the label.
"""

from __future__ import annotations

import logging
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from torch import Tensor
from torch.nn import functional as F

from selfknow.data.readers.values import to_answers
from selfknow.data.records import Record, gold_answers, question_key
from selfknow.engines.resumable import run_job
from selfknow.eval.baselines.trained import probe_features, probe_spec
from selfknow.labels.rules import grade_response
from selfknow.labels.rules.aliases import main_alias
from selfknow.labels.rules.choice import picked_option
from selfknow.train.examples import Examples
from selfknow.train.linear import standardisation

log = logging.getLogger("selfknow")
_WORDINGS = ("{}", "{}", "{}.", "The answer is {}.", "It is {}.", "I think it's {}.", "Answer: {}")
_NEIGHBOURS = 20
_COPIED = ("id", "task", "question", "messages", "context", "choices", "answers", "prompt")


def add_foils(
    examples: Examples, indices: Sequence[int], share: float, seed: int, work: Path
) -> list[int]:
    """Add a gold answer and a foil for `share` of the questions, and for every near miss."""
    if not share:
        return []
    runner = examples.runner
    # Reversed, so that each question keeps its first row, which is the greedy one.
    firsts = sorted(
        dict(zip(examples.questions(indices)[::-1], indices[::-1], strict=True)).values()
    )
    spec = probe_spec(runner.decoder.shape)
    states = examples.map(lambda s: probe_features(s.select(spec)), firsts, "Finding foils")
    records = [examples.rows[i].record for i in firsts]
    pairs = gold_and_foils(records, states, seed)
    pairs = Random(seed).sample(pairs, round(share * len(pairs)))
    pairs += [pair for record in records for pair in gold_and_near_misses(record, seed)]
    log.info("Adding %d pairs of a gold and a wrong answer.", len(pairs))
    rows = runner.rows([record for pair in pairs for record in pair])
    if examples.cache is not None:
        run_job(runner, rows, work, examples.cache, "Reading gold and wrong answers")
    return examples.extend(rows)


def gold_and_foils(
    records: Sequence[Record], states: Tensor, seed: int = 0
) -> list[tuple[Record, Record]]:
    """A right and a wrong record for each question that allows them.

    The foil is another option, or else the gold answer of the question whose response left the
    model in the most similar state. That tends to be a thing of the same kind.

    Args:
        records: One answered record a question.
        states: [records, width], the mean hidden state of each response.
    """
    mean, scale = standardisation(states)
    directions = F.normalize((states - mean) * scale, dim=1)
    golds = [main_alias(gold_answers(record)) for record in records]
    pairs = []
    for i, record in enumerate(records):
        draw = Random(f"{seed} {question_key(record)}")
        wording = draw.choice(_WORDINGS)
        if record.get("choices"):
            options = _options(record, golds[i], draw)
            gold = next(options, "")
        else:
            nearest = (directions @ directions[i]).topk(min(_NEIGHBOURS, len(records))).indices
            alike = (j for j in nearest.tolist() if not records[j].get("choices"))
            gold, options = golds[i], (golds[j] for j in alike if golds[j])
        right = _answered(record, wording, gold)
        wrongs = (_answered(record, wording, option) for option in options)
        foil = next((wrong for wrong in wrongs if wrong["correct"] is False), None)
        if gold and right["correct"] and foil:
            pairs.append((right, foil))
    return pairs


def gold_and_near_misses(record: Record, seed: int = 0) -> list[tuple[Record, Record]]:
    """A right and a wrong record for each of the record's `near_misses`.

    One pair in two is worded as its `statement`, a sentence with "{}" in the answer's place.
    """
    misses, golds = to_answers(record.get("near_misses"), number_lists=True), gold_answers(record)
    draw, statement = Random(f"{seed} {question_key(record)}"), str(record.get("statement"))
    pairs = []
    for i, miss in enumerate(misses if golds else (), start=draw.randrange(2)):
        wording = statement if i % 2 and "{}" in statement else draw.choice(_WORDINGS)
        right, wrong = (_answered(record, wording, answer) for answer in (golds[0], miss))
        if right["correct"] and wrong["correct"] is False:
            pairs.append((right, wrong))
    return pairs


def _options(record: Record, gold: str, draw: Random) -> Iterator[str]:
    """The right option, then the others at random, all by letter, by text or by both."""
    texts = dict(zip(string.ascii_uppercase, record["choices"], strict=False))
    if (right := picked_option(gold, record["choices"])) in texts:
        others = [letter for letter in texts if letter != right]
        draw.shuffle(others)
        form = draw.choice(("{0}", "{1}", "{0}. {1}"))
        yield from (form.format(letter, texts[letter].rstrip(".")) for letter in [right, *others])


def _answered(record: Record, wording: str, answer: str) -> Record:
    written = {name: record[name] for name in _COPIED if name in record}
    written["response"] = wording.replace("{}", answer)
    return written | {"correct": grade_response(written)}
