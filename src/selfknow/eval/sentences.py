"""`evaluate --sentences`: the head beside cheap scores, on the sentences that `spans` label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from selfknow.data.records import SENTENCE_SCORES, Record, question_mark
from selfknow.data.spans import sentence_labels
from selfknow.engines.readings import Reader
from selfknow.eval.baselines.catalogue import HEAD, LABELS
from selfknow.eval.summary import Method, summarise
from selfknow.heads.sentences import ranges_of
from selfknow.heads.signals import ENTROPY, LOG_PROB, Signals, SignalSpec

Scores = Mapping[str, Sequence[float | None]]  # by method, one for each sentence of a response


def _statistic(signals: Signals, *, channel: int, worst: bool) -> Tensor:
    assert signals.token_confidence is not None
    values = signals.token_confidence[..., channel].cpu() * (-1 if channel == ENTROPY else 1)
    found = [
        torch.tensor([(own[a:b].min() if worst else own[a:b].mean()).item() for a, b in ranges])
        for own, ranges in zip(values, (r.tolist() for r in ranges_of(signals)), strict=True)
    ]
    return pad_sequence(found, batch_first=True, padding_value=torch.nan)


SENTENCE_STATISTICS = {
    f"sentence_{name}": Reader(
        SignalSpec(confidence=True, sentences=True),
        partial(_statistic, channel=channel, worst=worst),
    )
    for name, channel, worst in (
        ("mean_log_prob", LOG_PROB, False),
        ("min_log_prob", LOG_PROB, True),
        ("mean_entropy", ENTROPY, False),
        ("max_entropy", ENTROPY, True),
    )
}


def summarise_sentences(
    records: Sequence[Record], statistics: Sequence[Scores], seed: int = 0
) -> dict[str, Any] | None:
    """Laid out as a part of `summarise`. All sentences of a question are resampled together."""
    rows, columns = sentence_table(records, statistics)
    if not rows:
        return None
    names = {HEAD: "Correctness head"}
    names |= {name: LABELS[name.removeprefix("sentence_")] for name in SENTENCE_STATISTICS}
    names |= {"length": "Shorter is better", "position": "Earlier is better"}
    methods = [
        Method(name.removeprefix("sentence_"), label, s, s if name == HEAD else None)
        for name, label in names.items()
        if (s := columns[name])
    ]
    summary = summarise(rows, methods, seed=seed)
    return {key: summary[key] for key in ("counts", "resamples", "methods")}


def sentence_table(
    records: Sequence[Record], statistics: Sequence[Scores]
) -> tuple[list[Record], dict[str, list[float | None]]]:
    """A row for each labelled sentence, and each method's scores of them."""
    rows: list[Record] = []
    columns: dict[str, list[float | None]] = {
        name: [] for name in (HEAD, *SENTENCE_STATISTICS, "length", "position")
    }
    for record, own in zip(records, statistics, strict=True):
        pairs = zip(record[SENTENCE_SCORES], sentence_labels(record), strict=True)
        for i, (sentence, correct) in enumerate(pairs):
            if correct is not None:
                rows.append({"question": question_mark(record), "correct": correct})
                found = {name: own[name][i] for name in SENTENCE_STATISTICS}
                found |= {"length": sentence["start"] - sentence["end"], "position": -i}
                for name, value in (found | {HEAD: sentence["p_correct"]}).items():
                    columns[name].append(value)
    return rows, columns
