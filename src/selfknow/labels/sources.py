"""Where a label came from, as a record's `label_source` names it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from selfknow.data.records import Record
from selfknow.jobs.run_file import GIVEN_LABELS

LABEL_SOURCE = "label_source"
SOFT_LABEL = "soft_label"  # from 0 to 1. A head is fitted to it, where there is one

_BY_A_MODEL = " (model-labelled)"
GOLD, OWN_GRADER = "gold", "grader"
JUDGE_WITH_GOLD, ENTAILMENT = "judge with gold" + _BY_A_MODEL, "entailment" + _BY_A_MODEL
# By the value of --labels. No gold answer or person stands behind these.
GOLD_FREE = {name: name + _BY_A_MODEL for name in ("consistency", "reference", "judge")}


def is_gold_free(record: Record) -> bool:
    return record.get("correct") is not None and record.get(LABEL_SOURCE) in GOLD_FREE.values()


def gold_free_sources(records: Iterable[Record]) -> list[str]:
    return sorted({record[LABEL_SOURCE] for record in records if is_gold_free(record)})


def target(record: Record) -> float:
    """What a head is fitted to. A soft label counts only while `correct` still follows from it."""
    soft = record.get(SOFT_LABEL) if is_gold_free(record) else None
    is_current = isinstance(soft, float) and 0 <= soft <= 1 and (soft >= 0.5) == record["correct"]
    return soft if is_current and soft is not None else float(record["correct"])


def count_sources(records: Iterable[Record]) -> dict[str, int]:
    """As a card may say them: a user's own column may hold anything."""
    names = (str(record.get(LABEL_SOURCE)) for record in records)
    ours = (
        n if n in (GOLD, OWN_GRADER) or n.endswith(_BY_A_MODEL) else GIVEN_LABELS for n in names
    )
    return dict(Counter(ours).most_common())


def mostly_gold_free(records: Iterable[Record]) -> str | None:
    """The value of --labels, if that is the commonest source of their labels."""
    commonest = next(iter(count_sources(records)))
    return next((name for name, source in GOLD_FREE.items() if source == commonest), None)
