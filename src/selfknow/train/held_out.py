"""Choose the rows that a certificate may rest on, without a look at their labels or scores."""

from __future__ import annotations

import logging
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

from selfknow.answering.decisions import changed_decoding, changed_settings, prompts_as
from selfknow.answering.provenance import foreign_origin, foreign_server, generation_runs
from selfknow.data.records import question_key, question_mark
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.labels.rules import is_gradable
from selfknow.labels.sources import is_gold_free
from selfknow.train.options import CertifyOptions

log = logging.getLogger("selfknow")

REASONS = {
    "trained_on": "whose question the head was fitted or calibrated on",
    "gold_free": "whose `label_source` says that a model labelled them without gold",
    "other_prompt": "with a prompt that is not the checkpoint's",
    "repeats": "with a repeated question or an extra sample",
    "ungraded": "ungraded",
    "unscored": "that gave NaN",
}


def describe_left_out(left_out: Mapping[str, int]) -> str:
    """A sentence on the rows that do not count, by their `REASONS`; "" if all do."""
    parts = [f"{count:,} {REASONS[reason]}" for reason, count in left_out.items() if count]
    return f"Rows left out: {'; '.join(parts)}." if parts else ""


def choose_rows(
    runner: Runner, rows: Sequence[Row], options: CertifyOptions, refits: bool = False
) -> tuple[list[Row], dict[str, int]]:
    """One row for each new question that is put as `ask` puts it, and counts of the others.

    One who `refits` the probabilities from the start may use the rows of an earlier refit.
    """
    config = runner.model.selfknow
    seen = config.trained_on if refits else config.trained_on | config.adapted_on
    _check_settings(runner, {row.record["task"] for row in rows})
    left_out = dict.fromkeys(REASONS, 0)
    by_question: dict[str, list[int]] = defaultdict(list)
    for i, row in enumerate(rows):
        settings = runner.settings_for(row.record)
        if question_mark(row.record) in seen:
            left_out["trained_on"] += 1
        elif is_gold_free(row.record) and not (options.regrade and is_gradable(row.record)):
            left_out["gold_free"] += 1
        elif not prompts_as(runner, row, settings):
            left_out["other_prompt"] += 1
        elif changed_decoding(runner, row, settings):
            left_out["repeats"] += 1
        else:
            by_question[question_key(row.record)].append(i)
    left_out["repeats"] += sum(len(group) - 1 for group in by_question.values())
    if not by_question:
        afresh = ", and let `calibrate` put and answer them: --columns prompt=,response="
        raise SelfKnowError(
            f"No row can be used. {describe_left_out(left_out)} Give questions that the head has "
            f"not seen{afresh * (left_out['trained_on'] < len(rows))}."
        )
    # By lot, and not the first of each: a file may be sorted by label or by score.
    lot = random.Random(options.seed)
    chosen = [rows[i] for i in sorted(map(lot.choice, by_question.values()))]
    _check_origin(runner, [row for row in chosen if row.answered], options)
    return chosen, left_out


def _check_settings(runner: Runner, tasks: set[str]) -> None:
    if complaint := foreign_server(runner):
        raise SelfKnowError(
            f"{complaint} A certificate needs the checkpoint's own answers. If they are the same "
            "model, serve it under its own name."
        )
    for task in sorted(tasks):
        own = runner.model.task_settings(runner.tokenizer, task)
        if changed := changed_settings(runner.settings(task), own):
            raise SelfKnowError(
                f"A threshold is certified for the checkpoint's own prompt and decoding, which "
                f"`ask` uses, and this run changes {', '.join(changed)} for {task}. Leave that "
                "out, or train a head that asks so by default."
            )


def _check_origin(runner: Runner, stored: Sequence[Row], options: CertifyOptions) -> None:
    if not stored:
        return
    runs = generation_runs(options)
    if complaint := foreign_origin(runner, runs, [row.record for row in stored]):
        raise SelfKnowError(
            f"{complaint} A certificate from them would not hold for this checkpoint's answers. "
            "Give the questions without their responses, and they are answered afresh."
        )
    if not runs or any(run.get("mixed_responses") for run in runs.values()):
        log.warning(
            "%d stored responses are used as given. The certificate holds only if this model "
            "wrote them, with the checkpoint's prompt and decoding.",
            len(stored),
        )
