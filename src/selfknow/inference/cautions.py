"""Warnings about work that succeeds, but may not mean what the user takes it to."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from selfknow.data.records import Record

if TYPE_CHECKING:
    from selfknow.inference.runner import Row, Runner

log = logging.getLogger("selfknow")
_PROMPTS_CHECKED = 100


def warn_if_cut_off(records: Sequence[Record]) -> None:
    if cut := sum(record.get("finish_reason") == "length" for record in records):
        log.warning("%d of %d responses were cut off by --max-new-tokens.", cut, len(records))


def warn_if_uncalibrated(runner: Runner, rows: Sequence[Row]) -> None:
    """Say so if the rows are of a task, or bring a prompt, that is not the checkpoint's."""
    known = runner.model.selfknow.tasks
    if known and (others := {row.record["task"] for row in rows} - known.keys()):
        log.warning(
            "The head was calibrated on %s, so p_correct may be off for %s.",
            " and ".join(known),
            " and ".join(sorted(others)),
        )

    def own_prompt(record: Record) -> str:
        task, choices = record["task"], record.get("choices")
        return runner.model.build_prompt(runner.tokenizer, record["question"], task, choices)

    brought = [r.record for r in rows if r.request.messages is None and r.record.get("question")]
    if runner.tokenizer.chat_template and any(
        record["prompt"] != own_prompt(record) for record in brought[:_PROMPTS_CHECKED]
    ):
        log.warning(
            "The rows bring prompts other than the checkpoint's own, and a head is calibrated for "
            "one prompt. Drop theirs with --columns prompt=, or train with it: --system-prompt."
        )
