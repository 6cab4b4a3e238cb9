"""Warnings about work that succeeds, but may not mean what the user takes it to."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakSet

from selfknow.data.records import THOUGHT_CUT_OFF, Record, context_text
from selfknow.engines.prompting import is_prompt_of

if TYPE_CHECKING:
    from selfknow.engines.runner import Row, Runner

log = logging.getLogger("selfknow")
_PROMPTS_CHECKED = 100
_WARNED: WeakSet[object] = WeakSet()  # of passages, or a server would warn on every request


def warn_if_cut_off(records: Sequence[Record]) -> None:
    if cut := sum(record.get("finish_reason") == "length" for record in records):
        log.warning("%d of %d responses were cut off by --max-new-tokens.", cut, len(records))
    if cut := sum(record.get(THOUGHT_CUT_OFF) is True for record in records):
        log.warning("%d thoughts were cut off by --max-new-tokens, and closed for an answer.", cut)


def knows_one_prompt(runner: Runner) -> bool:
    """Whether the head's training put every question of a task in the same way."""
    results = runner.model.selfknow.results
    return not (results.get("vary") or results.get("thinking_share"))


def warn_if_uncalibrated(runner: Runner, rows: Sequence[Row]) -> None:
    """Say so if the rows have a task, passage or prompt that the head was not calibrated for."""
    known = runner.model.selfknow.tasks
    if known and (others := {row.record["task"] for row in rows} - known.keys()):
        log.warning(
            "The head was calibrated on %s, so p_correct may be off for %s.",
            " and ".join(known),
            " and ".join(sorted(others)),
        )

    results = runner.model.selfknow.results
    closed_book = "rows_fitted" in results and not results.get("rows_with_context")
    if (
        closed_book
        and runner.model not in _WARNED
        and any(context_text(row.record) for row in rows)
    ):
        _WARNED.add(runner.model)
        log.warning("The head was trained without passages, so p_correct may be off with one.")

    def is_own(row: Row) -> bool:
        settings = runner.model.task_settings(runner.tokenizer, row.record["task"])
        return is_prompt_of(runner.tokenizer, row.request.prompt, row.record, settings)

    brought = [r for r in rows if r.request.messages is None and r.record.get("question")]
    one_prompt = runner.tokenizer.chat_template and knows_one_prompt(runner)
    if one_prompt and not all(map(is_own, brought[:_PROMPTS_CHECKED])):
        log.warning(
            "The rows bring prompts other than the checkpoint's own, and a head is calibrated for "
            "one prompt. Drop theirs with --columns prompt=, or train with it: --system-prompt."
        )
