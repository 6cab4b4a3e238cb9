"""Label many records, and count what happened."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from selfknow.data.records import Record, task_of
from selfknow.errors import SelfKnowError
from selfknow.jobs.progress import progress
from selfknow.jobs.threads import map_in_threads
from selfknow.labels.rules.builtin import grade_or_raise, is_gradable
from selfknow.labels.rules.custom import Grader
from selfknow.labels.sources import LABEL_SOURCE

Outcome = bool | Exception | None


@dataclass
class GradingSummary:
    """`correct`, `wrong` and `ungraded` add up to the number of rows."""

    correct: int = 0
    wrong: int = 0
    ungraded: int = 0
    failed: int = 0  # The grader raised or timed out: the row is ungraded, or keeps its label.
    kept: int = 0  # Of the correct and wrong: the label came with the row.
    first_failure: str | None = None
    tasks: tuple[str, ...] = ()  # The built-in graders that were used.

    def __str__(self) -> str:
        text = f"{self.correct:,} correct, {self.wrong:,} wrong, {self.ungraded:,} ungraded"
        if self.tasks:
            text += f" (as {' and '.join(self.tasks)})"
        if self.kept:
            text += f"; {self.kept:,} kept the label they came with"
        if self.failed:
            text += f"; the grader failed on {self.failed:,}, first on {self.first_failure}"
        return text.rstrip(". \n")  # The caller ends the sentence.


def grade_records(
    records: Iterable[Record],
    *,
    task: str | None = None,
    grader: Grader | None = None,
    regrade: bool = False,
    source: str | None = None,
) -> GradingSummary:
    """Set each record's `correct` to True, False or None, in place.

    Args:
        records: Rows with a `response`.
        task: The task of rows that name none.
        grader: Replaces the built-in graders. It gets a copy of each row, with `task` filled in,
            from as many threads as its `concurrency` attribute says, if it has one.
        regrade: Replace existing labels too. A row keeps its label if the grader fails on it, or
            if it has no gold answer, is not marked unanswerable, and `grader` gives no verdict.
        source: The `label_source` of each new label.
    """
    if grader is not None and not callable(grader):
        raise SelfKnowError(f"A grader must be callable, but this is a {type(grader).__name__}.")
    rows = list(records)
    pending = [
        i
        for i, row in enumerate(rows)
        if row.get("correct") is None or (regrade and (grader is not None or is_gradable(row)))
    ]
    for i in pending:  # Refuse bad input before any row changes.
        task_of(rows[i], task)
        if not isinstance(rows[i].get("response"), str | None):
            raise SelfKnowError(f"The response of {_name(rows[i], i)} is not text.")

    summary = GradingSummary(kept=len(rows) - len(pending))
    if grader is None:
        used = {task_of(rows[i], task) for i in pending if is_gradable(rows[i])}
        summary.tasks = tuple(sorted(used))
    work = partial(_outcome, task=task, grader=grader)
    outcomes = map_in_threads(work, [rows[i] for i in pending], _concurrency(grader))
    counted = progress(outcomes, "Grading", len(pending), leave=False, unit="row", delay=2)
    for outcome, i in zip(counted, pending, strict=True):
        may_keep = isinstance(outcome, Exception) or (outcome is None and not is_gradable(rows[i]))
        if isinstance(outcome, Exception):
            summary.failed += 1
            message = f"{_name(rows[i], i)}: {type(outcome).__name__}: {outcome}"
            summary.first_failure = summary.first_failure or message
            outcome = None
        if may_keep and rows[i].get("correct") is not None:
            summary.kept += 1
        else:
            rows[i]["correct"] = outcome
            if source and outcome is not None:
                rows[i][LABEL_SOURCE] = source
    summary.ungraded = sum(row["correct"] is None for row in rows)
    summary.correct = sum(bool(row["correct"]) for row in rows)
    summary.wrong = len(rows) - summary.ungraded - summary.correct
    return summary


def _name(row: Record, index: int) -> str:
    return f"row {index + 1}" + (f" (id {row['id']})" if row.get("id") is not None else "")


def _concurrency(grader: Grader | None) -> int:
    threads = getattr(grader, "concurrency", None)
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise SelfKnowError(f"A grader's concurrency must be 1 or more, not {threads!r}.")
    return threads or 1


def _outcome(row: Record, task: str | None, grader: Grader | None) -> Outcome:
    try:
        if grader is None:
            return grade_or_raise(row, task)
        if row.get("response") is None:
            return None
        return _as_label(grader(copy.deepcopy(row) | {"task": task_of(row, task)}))
    except Exception as error:
        return error


def _as_label(verdict: Any) -> bool | None:
    if verdict is None:
        return None
    if verdict in (0, 1):
        return bool(verdict)
    raise TypeError(f"a grader must return True, False or None, not {verdict!r:.80}")
