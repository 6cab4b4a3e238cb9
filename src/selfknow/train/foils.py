"""Answers that the model did not write: a question's gold one, and a foil, plausible but wrong.

A head that has seen only the model's own answers learns that an improbable answer is wrong, and so
underrates a right one in other words. Both answers of a pair are worded alike, so wording tells
nothing about the label.
"""

from __future__ import annotations

import string
from collections.abc import Iterator, Sequence
from random import Random

from torch import Tensor
from torch.nn import functional as F

from selfknow.data.records import Record, gold_answers, question_key
from selfknow.labels.rules import grade_response
from selfknow.labels.rules.aliases import main_alias
from selfknow.labels.rules.choice import picked_option
from selfknow.train.linear import standardisation

_WORDINGS = ("{}", "{}", "{}.", "The answer is {}.", "It is {}.", "I think it's {}.", "Answer: {}")
_NEIGHBOURS = 20
_COPIED = ("id", "task", "question", "messages", "context", "choices", "answers", "prompt")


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
        right = _answered(record, wording.format(gold))
        wrongs = (_answered(record, wording.format(option)) for option in options)
        foil = next((wrong for wrong in wrongs if wrong["correct"] is False), None)
        if gold and right["correct"] and foil:
            pairs.append((right, foil))
    return pairs


def _options(record: Record, gold: str, draw: Random) -> Iterator[str]:
    """The right option, then the others at random, all by letter, by text or by both."""
    texts = dict(zip(string.ascii_uppercase, record["choices"], strict=False))
    if (right := picked_option(gold, record["choices"])) in texts:
        others = [letter for letter in texts if letter != right]
        draw.shuffle(others)
        form = draw.choice(("{0}", "{1}", "{0}. {1}"))
        yield from (form.format(letter, texts[letter].rstrip(".")) for letter in [right, *others])


def _answered(record: Record, text: str) -> Record:
    written = {name: record[name] for name in _COPIED if name in record} | {"response": text}
    return written | {"correct": grade_response(written)}
