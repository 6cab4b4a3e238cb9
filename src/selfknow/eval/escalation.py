"""Accuracy when the lowest-scored questions go to a stronger model, from its graded records."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from selfknow.data.readers import read_records
from selfknow.data.records import Record, question_mark
from selfknow.errors import SelfKnowError
from selfknow.eval.metrics import Floats

_SHARES = np.arange(101) / 100


def match_stronger(data: Any, records: Sequence[Record]) -> list[float | None]:
    """The stronger model's accuracy on each record's question; None where it has no label."""
    try:
        theirs = read_records(data)
    except SelfKnowError as error:
        raise SelfKnowError(f"--escalation-data: {error}") from error
    labels = defaultdict(list)
    for record in theirs:
        if record.get("correct") is not None:
            labels[question_mark(record)].append(record["correct"])
    if not labels:
        raise SelfKnowError(
            "No row of --escalation-data has a `correct` label. Give it what `selfknow generate` "
            "or `selfknow grade` wrote for the stronger model."
        )
    stronger = {key: sum(values) / len(values) for key, values in labels.items()}
    matched = [stronger.get(question_mark(record)) for record in records]
    if all(accuracy is None for accuracy in matched):
        raise SelfKnowError(
            "No graded question in --escalation-data is also in --data. Have the stronger model "
            "answer the same questions."
        )
    return matched


def gain_by_score(gain: Floats, score: Floats, shares: Floats, counts: Floats) -> Floats:
    """The accuracy gained by escalating each of `shares`, lowest scores first and ties at random.

    A row's `gain` is the stronger model's accuracy on it less ours. It counts `counts` times.
    """
    level, weights = np.unique(score, return_inverse=True)[1], counts / counts.sum()
    passed, gained = (np.r_[0, np.bincount(level, x).cumsum()] for x in (weights, weights * gain))
    return np.interp(shares, passed, gained)


def summarise_escalation(
    records: Sequence[Record],
    scores: Sequence[float | None],
    stronger: Sequence[float | None],
    decisions: Sequence[str | None],
) -> dict[str, Any]:
    """The curve on the rows that have a label, a score and a match."""
    columns = [[record.get("correct") for record in records], scores, stronger]
    table = np.array(columns, dtype=np.float64)
    usable = np.isfinite(table).all(axis=0)
    own, score, other = table[:, usable]
    counts = {"rows": len(own), "unmatched": sum(accuracy is None for accuracy in stronger)}
    if not len(own):
        return counts | dict.fromkeys(("accuracy", "stronger_accuracy", "curve", "at_threshold"))
    accuracy, gain = float(own.mean()), (other - own) / len(own)

    def point(share: float, gained: float) -> dict[str, float]:
        at_random = accuracy + share * float(gain.sum())
        return {"share_escalated": share, "accuracy": accuracy + gained, "at_random": at_random}

    curve = gain_by_score(other - own, score, _SHARES, np.ones(len(own)))
    decided = [decisions[i] for i in np.flatnonzero(usable).tolist()]
    below = np.array([decision == "abstain" for decision in decided])
    marked = point(float(below.mean()), float(gain[below].sum()))
    return counts | {
        "accuracy": accuracy,
        "stronger_accuracy": float(other.mean()),
        "curve": list(map(point, _SHARES.tolist(), curve.tolist())),
        "at_threshold": marked if any(decided) else None,
    }


def escalation_note(escalation: Mapping[str, Any] | None) -> str:
    """`summarise_escalation` in words, or "" if there was no stronger model."""
    if not escalation:
        return ""
    if not escalation["rows"]:
        return "Escalation: no graded and scored row has an answer from the stronger model."
    marked = escalation["at_threshold"]
    shown = marked or escalation["curve"][len(_SHARES) // 2]
    text = (
        f"On {escalation['rows']:,} rows, accuracy is {escalation['accuracy']:.1%} here and "
        f"{escalation['stronger_accuracy']:.1%} for the stronger model. Escalating the "
        f"{shown['share_escalated']:.1%} {'below the threshold' if marked else 'scored lowest'} "
        f"gives {shown['accuracy']:.1%}; as many at random give {shown['at_random']:.1%}."
    )
    if unmatched := escalation["unmatched"]:
        text += f" Rows with no graded answer from the stronger model: {unmatched:,}."
    return text
