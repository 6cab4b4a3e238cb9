"""The commands that turn records into records: generate, grade and score."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from selfknow.data.records import Record
from selfknow.errors import SelfKnowError
from selfknow.inference import processes
from selfknow.inference.cautions import warn_if_cut_off, warn_if_uncalibrated
from selfknow.inference.journal import work_folder
from selfknow.inference.labels import check_gradable, label, open_grader, read_data
from selfknow.inference.run_file import describe_labelling, describe_origin, read_run, write_run
from selfknow.options import GenerateOptions, GradeOptions, ScoreOptions

log = logging.getLogger("selfknow")


def grade(options: GradeOptions) -> list[Record]:
    check_records_out(options.out)
    grader = open_grader(options)
    records = read_data(options, need=(), need_columns=("response",))
    if not any("answers" in record for record in records):  # an empty list is merely ungraded
        check_gradable(records, options)
    run = read_run(options.data) | describe_labelling(options, records)
    processes.join()
    with work_folder(options.work_dir, options.out, keep=False) as work:
        label(records, grader, options, work)
        _write(options.out, records, run)
    return records


def generate(options: GenerateOptions) -> list[Record]:
    from selfknow.inference.jobs import run_job, with_samples  # torch, which `grade` spares
    from selfknow.inference.setup import open_generating_runner

    check_records_out(options.out)
    grader = open_grader(options)
    records = with_samples(read_data(options), options.samples)
    if answered := sum(record.get("response") is not None for record in records):
        log.warning("%d rows have a response already, and keep it.", answered)
    runner = open_generating_runner(options, signals=False, with_head=False)
    rows = runner.rows(records)
    run = describe_origin(runner, rows, options.data) | describe_labelling(options, records)
    with work_folder(options.work_dir, options.out, keep=False) as work:
        run_job(runner, rows, work, None, "Generating")
        warn_if_cut_off(records)
        label(records, grader, options, work)
        _write(options.out, records, run)
    return records


def score(options: ScoreOptions) -> list[Record]:
    from selfknow.inference.readings import head_reader, score_rows
    from selfknow.inference.setup import open_runner

    check_records_out(options.out)
    records = read_data(options, ("question", "response"))
    runner = open_runner(options)
    reader = head_reader(runner.model)
    rows = runner.rows(records)
    warn_if_uncalibrated(runner, rows)
    with work_folder(options.work_dir, options.out, keep=False) as work:
        score_rows(runner, rows, reader, work)
        if failed := sum(record["p_correct"] is None for record in records):
            log.warning("%d rows gave NaN, and have no p_correct. Try --dtype float32.", failed)
        scorer = {"scored_by": str(options.model or "the starter model")}
        _write(options.out, records, read_run(options.data) | scorer)
    return records


def check_records_out(out: Any) -> None:
    if out is None:
        return
    path = Path(out).expanduser()
    if path.is_dir():
        raise SelfKnowError(f"{out} is a folder. Give --out the name of a JSONL file to write.")
    if path.suffix.strip().lower() in (".csv", ".tsv", ".txt", ".parquet"):
        raise SelfKnowError(
            f"Records are written as JSON lines: end --out in .jsonl, not {path.suffix}."
        )


def _write(out: Any, records: Sequence[Record], run: dict[str, Any]) -> None:
    if out is not None and processes.rank() == 0:
        write_run(out, records, run)
