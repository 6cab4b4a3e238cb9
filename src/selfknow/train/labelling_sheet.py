"""`calibrate --to-label`: answers for a person to mark, drawn so that they can certify."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from random import Random
from typing import Any

from selfknow.answering.provenance import describe_origin
from selfknow.data.readers import local_paths
from selfknow.data.records import Record
from selfknow.engines.resumable import run_job
from selfknow.engines.setup import open_generating_runner
from selfknow.errors import SelfKnowError
from selfknow.jobs.journal import work_folder
from selfknow.jobs.output import Output
from selfknow.labels.labelling import read_data
from selfknow.train.held_out import choose_rows
from selfknow.train.options import CalibrateOptions

DRAW = "draw_number"
_ASKED = ("id", "task", "context", "question", "messages", "choices")
_TO_READ = (DRAW, "context", "question", "messages", "choices", "response", "correct")
_TO_KEEP = ("id", "task", "finish_reason", "response_ids")


def write_sheet(options: CalibrateOptions) -> dict[str, Any]:
    """Questions are drawn by lot and answered afresh. No score is shown, lest it sway anyone."""
    if options.max_error is not None or options.adapt or options.out is not None:
        raise SelfKnowError(
            "--to-label only writes the rows. Give --max-error, --adapt and --out once they are "
            "labelled, with that file as --data."
        )
    inputs = local_paths(options.required("data"), options.columns)
    output = Output(options.to_label, "calibrate", inputs)
    asked = [{n: r[n] for n in _ASKED if n in r} for r in read_data(options)]
    runner = open_generating_runner(options, signals=False)
    rows, _ = choose_rows(runner, runner.rows(asked), options)
    rows = Random(options.seed).sample(rows, min(options.rows, len(rows)))
    run = describe_origin(runner, rows, options.data)
    with closing(runner), work_folder(options.work_dir, output.file, keep=False) as work:
        run_job(runner, rows, work, None, "Generating")
        full = [row.record | {DRAW: i, "correct": None} for i, row in enumerate(rows, start=1)]
        output.write([{n: r[n] for n in (*_TO_READ, *_TO_KEEP) if n in r} for r in full], run)
    return {"to_label": str(Path(str(options.to_label))), "rows": len(rows)}


def labelled_part(records: Sequence[Record]) -> list[Record]:
    """Of a sheet: its first rows, as far as they are labelled. Those are still a fair draw."""
    numbered = [r for r in records if str(r.get(DRAW)).removesuffix(".0").isdecimal()]
    if len(numbered) < len(records):
        return list(records)
    done = [record for record in records if record.get("correct") is not None]
    numbers = {int(float(record[DRAW])) for record in done}
    if not numbers:
        raise SelfKnowError("No row is labelled yet. Put yes or no in the column `correct`.")
    if skipped := [n for n in range(1, min(max(numbers), len(done) + 20)) if n not in numbers]:
        raise SelfKnowError(
            f"The rows whose {DRAW} is {', '.join(map(str, skipped[:10]))} are missing or have no "
            "label, and later ones have. Passing over hard rows would void the guarantee. Label "
            "them, with no where you cannot tell."
        )
    return done
