"""`train --certify-share`: hold questions out of training, and certify the new head on them."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from selfknow.answering.questions import as_asked
from selfknow.data.records import Record, question_key
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.labels.rules import Grader, is_gradable
from selfknow.train.certify import certify_rows, check_max_error
from selfknow.train.held_out import choose_rows
from selfknow.train.options import TrainOptions
from selfknow.train.outcome import format_outcome

log = logging.getLogger("selfknow")


def set_aside(records: list[Record], options: TrainOptions) -> tuple[list[Record], list[Record]]:
    """The rows to train on; and those to certify on, as they are to be asked.

    Those are drawn from the questions that have gold and that the model has yet to answer.
    """
    if not options.certify_share:
        if options.max_error is not None:  # a recipe may hold it for `calibrate`
            log.warning("Without --certify-share, `train` certifies nothing at --max-error.")
        return records, []
    if options.max_error is not None:
        check_max_error(options.max_error)
    keys = list(map(question_key, records))
    unfit = {
        key
        for key, record in zip(keys, records, strict=True)
        if record.get("response") is not None or not (options.grader or is_gradable(record))
    }
    fit = sorted(set(keys) - unfit)
    drawn = set(Random(options.seed).sample(fit, round(options.certify_share * len(fit))))
    if not drawn:
        raise SelfKnowError(
            "To certify, `train` needs questions with gold answers and no response. Leave out "
            "--certify-share, and run `calibrate` afterwards."
        )
    pairs = list(zip(keys, records, strict=True))
    held = as_asked(
        [r for key, r in pairs if key in drawn], replace(options, samples=1, thinking_share=0)
    )
    return [record for key, record in pairs if key not in drawn], held


def certify_new_head(
    runner: Runner, rows: Sequence[Row], grader: Grader | None, options: TrainOptions, work: Path
) -> bool:
    """Whether it passed. The default limit follows training's own rows, and never these."""
    results = runner.model.selfknow.results
    usual = min(max(round(0.55 * (1 - results["held_out"]["accuracy"]), 1), 0.1), 0.4)
    options = replace(options, max_error=options.max_error or usual)
    chosen, left_out = choose_rows(runner, rows, options)
    outcome = certify_rows(runner, chosen, left_out, grader, options, results["data"], work)
    if passed := outcome["threshold"] is not None:
        log.info("%s", format_outcome(outcome))
    else:
        log.warning("%s\nThe head is written without a threshold.", format_outcome(outcome))
    return passed
