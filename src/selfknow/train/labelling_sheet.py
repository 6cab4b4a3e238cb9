"""`calibrate --to-label`: answers for a person to mark, drawn so that they can certify."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from random import Random
from typing import Any

from selfknow.answering.provenance import describe_origin
from selfknow.data.readers import local_paths
from selfknow.data.records import Record, canonical
from selfknow.engines.resumable import run_job
from selfknow.engines.setup import open_generating_runner
from selfknow.errors import SelfKnowError
from selfknow.jobs.journal import work_folder
from selfknow.jobs.output import Output
from selfknow.labels.labelling import read_data
from selfknow.modeling.alignment import decode
from selfknow.train.held_out import choose_rows, describe_left_out
from selfknow.train.options import CalibrateOptions

log = logging.getLogger("selfknow")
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
    if Path(str(options.to_label)).expanduser().resolve() in map(Path.resolve, inputs):
        raise SelfKnowError(f"{options.to_label} is the input. Give --to-label a new file.")
    output = Output(options.to_label, "calibrate", inputs)
    asked = [{n: r[n] for n in _ASKED if n in r} for r in read_data(options)]
    runner = open_generating_runner(options, signals=False)
    rows, left_out = choose_rows(runner, runner.rows(asked), options)
    if len(rows) < options.rows:
        few = f"Only {len(rows)} questions can be drawn, of {options.rows}."
        log.warning("%s", f"{few} {describe_left_out(left_out)}".strip())
    rows = Random(options.seed).sample(rows, min(options.rows, len(rows)))
    run = describe_origin(runner, rows, options.data)
    with closing(runner), work_folder(options.work_dir, output.file, keep=False) as work:
        run_job(runner, rows, work, None, "Generating")
        full = [row.record | {DRAW: i, "correct": None} for i, row in enumerate(rows, start=1)]
        output.write([{n: r[n] for n in (*_TO_READ, *_TO_KEEP) if n in r} for r in full], run)
    return {"to_label": str(Path(str(options.to_label))), "rows": len(rows)}


def labelled_part(records: Sequence[Record]) -> list[Record]:
    """Of a sheet: its first rows, as far as they are labelled. Those are still a fair draw."""
    drawn = list(map(_draw_number, records))
    if not any(drawn):
        return list(records)
    for place, number in enumerate(drawn, start=1):
        if number is None:
            raise SelfKnowError(
                f"Row {place} has no {DRAW}, and others have. Put it back, or give a sheet alone."
            )
    if repeated := [number for number, count in Counter(drawn).items() if count > 1]:
        raise SelfKnowError(f"Several rows have the {DRAW} {repeated[0]}. Give one sheet alone.")
    done = [record for record in records if record.get("correct") is not None]
    numbers = {_draw_number(record) or 0 for record in done}
    if not numbers:
        raise SelfKnowError("No row is labelled yet. Put yes or no in the column `correct`.")
    if skipped := [n for n in range(1, min(max(numbers), len(done) + 20)) if n not in numbers]:
        raise SelfKnowError(
            f"The rows whose {DRAW} is {', '.join(map(str, skipped[:10]))} are missing or have no "
            "label, and later ones have. Passing over hard rows would void the guarantee. Label "
            "them, with no where you cannot tell."
        )
    return done


def check_responses(records: Sequence[Record], tokenizer: Any) -> None:
    """A spreadsheet turns 1/2 into a date. Its label would then be about another answer."""
    for record in records:
        if (number := _draw_number(record)) and record.get("response_ids"):
            written, shown = decode(tokenizer, record["response_ids"]), record.get("response") or ""
            if written.split() != shown.split():
                raise SelfKnowError(
                    f"At {DRAW} {number} the response reads {shown[:80]!r}, but the model wrote "
                    f"{written[:80]!r}. Put that back as text, and check its label. An .xlsx "
                    "sheet keeps such answers as they are."
                )


def _draw_number(record: Record) -> int | None:
    cell = next((value for name, value in record.items() if canonical(name) == DRAW), None)
    text = str(cell).strip().removesuffix(".0")
    return int(text) if text.isdecimal() else None
