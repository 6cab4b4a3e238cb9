"""The commands that turn records into records: generate, grade and score.

With `spooled`, for a caller that will not keep them, the records stay on disk throughout.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from selfknow.answering.options import GenerateOptions, RescoreOptions, ScoreOptions
from selfknow.data.records import Record
from selfknow.jobs import processes
from selfknow.jobs.journal import work_folder
from selfknow.jobs.output import Output
from selfknow.jobs.run_file import read_run
from selfknow.labels.labelling import (
    check_gradable,
    describe_labelling,
    label,
    open_grader,
    read_data,
)
from selfknow.labels.options import GradeOptions

if TYPE_CHECKING:
    from selfknow.engines.runner import Row, Runner

log = logging.getLogger("selfknow")
_PROMPT = ("system_prompt", "examples", "template_kwargs", "instruction", "prefill")


def grade(options: GradeOptions, *, spooled: bool = False) -> list[Record]:
    output = Output.of(options, "grade")
    grader = open_grader(options)
    records = read_data(options, need=(), need_columns=("response",), spooled=spooled)
    output.check_keeps(records)
    if not any("answers" in record for record in records):  # an empty list is merely ungraded
        check_gradable(records, options)
    run = read_run(options.data) | describe_labelling(options, records)
    processes.join()
    with work_folder(options.work_dir, output.file, keep=False) as work:
        label(records, grader, options, work)
        output.write(records, run)
    return records


def generate(options: GenerateOptions, *, spooled: bool = False) -> list[Record]:
    from selfknow.answering.provenance import describe_origin
    from selfknow.answering.questions import as_asked
    from selfknow.engines.checks import warn_if_cut_off  # torch, which `grade` spares
    from selfknow.engines.resumable import run_job, spooled_rows
    from selfknow.engines.setup import open_generating_runner
    from selfknow.modeling.shipped import locate

    output = Output.of(options, "generate")
    grader = open_grader(options)
    records = as_asked(read_data(options, spooled=spooled), options)
    output.check_keeps(records)
    if answered := sum(record.get("response") is not None for record in records):
        log.warning("%d rows have a response already, and keep it.", answered)
    # A backbone's id means the plain model here, even if a head ships for it.
    plain = locate(options.model, options.revision) != locate(options.model, with_head=False)
    with_head = not (plain or options.endpoint)
    runner = open_generating_runner(options, signals=False, with_head=with_head)
    rows = spooled_rows(runner, records)
    run = describe_origin(runner, rows, options.data) | describe_labelling(options, records)
    with closing(runner), work_folder(options.work_dir, output.file, keep=False) as work:
        if with_head and runner.model.correctness_head is not None:
            _warn_if_reprompted(runner, rows)
            run |= _score(runner, rows, options, work)
        else:
            run_job(runner, rows, work, None, "Generating")
        warn_if_cut_off(records)
        label(records, grader, options, work)
        output.write(records, run)
    return records


def score(options: RescoreOptions, *, spooled: bool = False) -> list[Record]:
    from selfknow.engines.resumable import spooled_rows
    from selfknow.engines.setup import open_runner

    output = Output.of(options, "score")
    records = read_data(options, ("question", "response"), spooled=spooled)
    output.check_keeps(records)
    run = read_run(options.data)
    runner = open_runner(options)
    runner.model.require_head()
    rows = spooled_rows(runner, records)
    with work_folder(options.work_dir, output.file, keep=False) as work:
        output.write(records, run | _score(runner, rows, options, work, options.sentences))
    return records


def _score(
    runner: Runner, rows: Sequence[Row], options: ScoreOptions, work: Path, sentences: bool = False
) -> dict[str, str]:
    """Give each row `p_correct`, while its response is written if it has none. Names the head."""
    from selfknow.engines.checks import warn_if_uncalibrated
    from selfknow.engines.readings import head_reader, score_rows

    warn_if_uncalibrated(runner, rows)
    score_rows(runner, rows, head_reader(runner.model), work, sentences)
    if failed := sum(row.record["p_correct"] is None for row in rows):
        log.warning("%d rows gave NaN, and have no p_correct. Try --dtype float32.", failed)
    return {"scored_by": str(options.model or "the starter model")}


def _warn_if_reprompted(runner: Runner, rows: Sequence[Row]) -> None:
    from selfknow.answering.decisions import changed_settings
    from selfknow.engines.checks import knows_one_prompt

    changed = {
        name
        for task in {row.record["task"] for row in rows}
        for name in changed_settings(
            runner.settings(task), runner.model.task_settings(runner.tokenizer, task)
        )
    }
    names = [name for name in _PROMPT if name in changed]
    if names and knows_one_prompt(runner):
        log.warning(
            "This run uses prompts other than the checkpoint's own (it changes %s), and a head is "
            "calibrated for one prompt, so p_correct may be off.",
            ", ".join(names),
        )
