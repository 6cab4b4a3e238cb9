"""The calibrate command: certify the threshold at which a checkpoint answers, and store it."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from selfknow.answering.decisions import is_partly_wrong, unfamiliarity
from selfknow.answering.questions import as_asked
from selfknow.chat.conversation import Conversation
from selfknow.data.readers import source_name
from selfknow.data.records import Record
from selfknow.engines.checks import warn_if_cut_off, warn_if_uncalibrated
from selfknow.engines.readings import head_reader, score_rows
from selfknow.engines.runner import Row, Runner
from selfknow.engines.setup import open_generating_runner
from selfknow.errors import SelfKnowError
from selfknow.eval.questions import read_questions
from selfknow.hub.amend import CertificateWriter
from selfknow.jobs import processes
from selfknow.jobs.journal import check_outside, work_folder
from selfknow.labels.labelling import check_gradable, describe_labelling, label, open_grader
from selfknow.labels.rules import Grader
from selfknow.labels.sources import is_gold_free
from selfknow.modeling.config import Certificate
from selfknow.train.adapting import adapt, halves
from selfknow.train.held_out import choose_rows, describe_left_out
from selfknow.train.labelling_sheet import check_responses, labelled_part, write_sheet
from selfknow.train.options import CalibrateOptions, CertifyOptions
from selfknow.train.outcome import format_outcome
from selfknow.train.thresholds import (
    Choice,
    Tally,
    best_reachable,
    choose_for_each,
    questions_needed,
)

log = logging.getLogger("selfknow")


def certify(options: CalibrateOptions) -> dict[str, Any]:
    """Returns the threshold, the guarantee and the counts behind it."""
    if options.to_label is not None:
        return write_sheet(options)
    if options.max_error is not None or not options.adapt:
        check_max_error(options.max_error)
    options.required("data")
    options = replace(options, thinking_share=0)  # training's recipe may hold one
    amendment = CertificateWriter(options.model, options.revision, options.out, options.adapt)
    check_outside(options.work_dir, amendment.out)
    grader = open_grader(options)
    records = labelled_part(read_questions(options))
    check_gradable(records, options)

    runner = open_generating_runner(options)
    runner.model.require_head()
    check_responses(records, runner.tokenizer)
    if options.max_error is None and amendment.in_place and runner.model.selfknow.certificate:
        raise SelfKnowError(
            "A refit voids this checkpoint's certificate. Give --max-error to certify it afresh, "
            "or --out for a copy without one."
        )
    rows, left_out = choose_rows(
        runner, runner.rows(as_asked(records, options)), options, options.adapt
    )
    if note := describe_left_out(left_out):
        log.warning("%s", note)
    warn_if_uncalibrated(runner, rows)
    name, outcome = source_name(options.data, options.columns), dict[str, Any](threshold=None)

    # The work is kept, since the next thing that users try is another --max-error.
    with closing(runner), work_folder(options.work_dir, amendment.out, keep=True) as work:
        if options.adapt:
            refit, rows = halves(rows, options.seed) if options.max_error else (rows, [])
            labeller = partial(_label, grader=grader, options=options, work=work)
            outcome["adapted"] = adapt(runner, refit, labeller, name, work)
        if options.max_error:
            outcome |= certify_rows(runner, rows, left_out, grader, options, name, work)
        if passed := outcome["threshold"] is not None or not options.max_error:
            processes.on_first(lambda: amendment.write(runner.model, runner.tokenizer))
    log.info("%s holds the responses and scores for another run; it can be deleted.", work)
    if not passed:  # an error, so that a script stops before it ships the model
        failure = SelfKnowError(f"{format_outcome(outcome)}\nNothing was written.")
        failure.outcome = outcome
        raise failure
    return outcome | {"out": str(amendment.out)}


def check_max_error(max_error: float | None) -> None:
    if max_error is None or not 0 < max_error < 1:
        raise SelfKnowError("Give --max-error a share above 0 and below 1, such as 0.2.")


def certify_rows(
    runner: Runner,
    rows: Sequence[Row],
    left_out: Mapping[str, int],
    grader: Grader | None,
    options: CertifyOptions,
    name: str,
    work: Path,
) -> dict[str, Any]:
    """Answer, score and grade what `choose_rows` gave. A pass gives the model its certificate."""
    assert options.max_error is not None
    model, records = runner.model, [row.record for row in rows]
    score_rows(runner, rows, head_reader(model), work, sentences=model.sentence_head is not None)
    warn_if_cut_off(records)
    labelling = describe_labelling(options, records)
    _label(records, grader, options, work)
    edge = _set_aside(runner, records)
    outcome = _search(records, left_out, options.max_error, options)
    if outcome["threshold"] is not None:
        counts = ("threshold", "max_error", "confidence", "questions", "answered", "wrong")
        kinds = {Conversation.of(record).kind: runner.settings_for(record) for record in records}
        model.selfknow.certificate = Certificate(
            **{key: outcome[key] for key in counts},
            tasks={kind: settings for kind, settings in kinds.items() if kind in outcome["tasks"]},
            data=name,
            grader=labelling["grader"],
            familiar_up_to=edge,
        )
    return outcome


def _label(
    records: Sequence[Record], grader: Grader | None, options: CertifyOptions, work: Path
) -> None:
    """Where --regrade fails, a row keeps its old label, which must not be a gold-free one."""
    label(records, grader, options, work)
    for record in filter(is_gold_free, records):
        record["correct"] = None


def _set_aside(runner: Runner, records: Sequence[Record]) -> float:
    """Score the unfamiliar and the partly wrong under any threshold. Gives the edge of the former.

    What a threshold is certified on is familiar, but for its farthest twentieth.
    """
    usable = [r for r in records if r["correct"] is not None and r["p_correct"] is not None]
    distances = [unfamiliarity(runner, record) for record in usable]
    edge = max([1.0, *sorted(distances)[len(distances) * 19 // 20 :][:1]])
    if edge > 1:
        log.warning(
            "The head finds %d of these rows unfamiliar. So that it can answer them, it will flag "
            "input only past an unfamiliarity of %.2f, and so let more small talk through.",
            sum(distance > 1 for distance in distances),
            edge,
        )
    for record, distance in zip(usable, distances, strict=True):
        if distance > edge or is_partly_wrong(runner, record):
            record["p_correct"] = -1.0
    return edge


def _search(
    records: Sequence[Record],
    left_out: Mapping[str, int],
    max_error: float,
    options: CertifyOptions,
) -> dict[str, Any]:
    graded = [record for record in records if record["correct"] is not None]
    usable = [record for record in graded if record["p_correct"] is not None]
    lost = {"ungraded": len(records) - len(graded), "unscored": len(graded) - len(usable)}
    left_out = {**left_out, **lost}
    if not usable:
        raise SelfKnowError(
            f"No row has both a label and a score. {describe_left_out(left_out)} "
            + ("Try --dtype float32." if graded else "Check the gold answers and the grader.")
        )

    def describe(choice: Choice) -> dict[str, float]:
        return {
            "threshold": choice.threshold,
            "answered": choice.answered,
            "share_answered": choice.answered / len(usable),
            "wrong": choice.wrong,
            "error": choice.wrong / choice.answered,
        }

    by_kind: dict[str, list[Record]] = defaultdict(list)
    for record in usable:
        by_kind[Conversation.of(record).kind].append(record)
    tallies = {
        kind: Tally.of([r["p_correct"] for r in rows], [r["correct"] for r in rows])
        for kind, rows in by_kind.items()
    }
    goal = max_error, options.confidence, options.average
    threshold, kinds = choose_for_each(tallies, *goal)
    kinds = kinds or [max(by_kind, key=lambda kind: len(by_kind[kind]))]  # the one to advise on
    usable = [record for kind in kinds for record in by_kind[kind]]
    outcome = {
        "max_error": max_error,
        "confidence": options.confidence,
        "questions": len(usable),
        "accuracy": sum(record["correct"] for record in usable) / len(usable),
        "tasks": {kind: len(by_kind[kind]) for kind in kinds},
        "other_tasks": {kind: len(rows) for kind, rows in by_kind.items() if kind not in kinds},
        "left_out": left_out,
    }
    if threshold is not None:
        right = [record["correct"] for record in usable if record["p_correct"] >= threshold]
        return describe(Choice(threshold, len(right), len(right) - sum(right))) | outcome
    best = best_reachable(tallies[kinds[0]], *goal)
    return outcome | {
        "threshold": None,
        "passes_on_average": choose_for_each(tallies, *goal[:2], average=True)[0] is not None,
        "best_reachable": best and {"max_error": best[0], **describe(best[1])},
        "questions_needed": questions_needed(tallies[kinds[0]], *goal),
    }
