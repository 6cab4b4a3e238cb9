"""Read and grade a command's records. Nothing here loads a model, unless a judge is asked for."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from selfknow.data.grading import Grader, grade_records, resolve_grader
from selfknow.data.readers import read_records
from selfknow.data.records import Record
from selfknow.errors import SelfKnowError
from selfknow.options import DataOptions, GradeOptions

log = logging.getLogger("selfknow")


def read_data(options: DataOptions, need: Sequence[str] = ("question",)) -> list[Record]:
    return read_records(
        options.required("data"),
        need=need,
        columns=options.columns,
        encoding=options.encoding,
        task=options.task,
        limit=options.limit,
        seed=options.seed,
    )


def open_grader(options: GradeOptions) -> Grader | None:
    """The grader that replaces the built-in ones, if any. Call it before long work starts."""
    if options.grader is not None and options.judge is not None:
        raise SelfKnowError("Give --grader or --judge, not both.")
    if options.judge is not None:
        from selfknow.inference.chat import open_chat
        from selfknow.inference.judge import Judge

        return Judge(open_chat(options.judge, options.judge_endpoint, options.concurrency))
    if options.judge_endpoint is not None:
        raise SelfKnowError("--judge-endpoint needs --judge, the model's name on that server.")
    if isinstance(options.grader, str):
        return resolve_grader(options.grader)
    return options.grader


def check_gradable(records: Sequence[Record], grader: Grader | None) -> None:
    """Refuse, before anything is generated, data of which no row could get a label."""

    def gradable(record: Record) -> Any:
        labelled = record.get("correct") is not None and record.get("response") is not None
        return labelled or record.get("answers")

    if grader is None and not any(map(gradable, records)):
        raise SelfKnowError(
            "No row has gold `answers`, or a `response` with a `correct` label. The columns found "
            f"are {', '.join(records[0])}. Map one with --columns answers=NAME, or give --grader."
        )


def label(records: Sequence[Record], grader: Grader | None, options: GradeOptions) -> None:
    """Set `correct` in place, and say how it went."""
    summary = grade_records(records, task=options.task, grader=grader, regrade=options.regrade)
    log.log(logging.WARNING if summary.failed else logging.INFO, "Graded: %s.", summary)
