"""The calibrate command: certify the threshold at which a checkpoint answers, and store it."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from selfknow.answering.decisions import is_partly_wrong, unfamiliarity
from selfknow.chat.conversation import Conversation
from selfknow.data.readers import source_name
from selfknow.data.records import Record
from selfknow.engines.checks import warn_if_cut_off, warn_if_uncalibrated
from selfknow.engines.readings import head_reader, score_rows
from selfknow.engines.runner import Runner
from selfknow.engines.setup import open_generating_runner
from selfknow.errors import SelfKnowError
from selfknow.eval.decisions import percent
from selfknow.eval.questions import read_gradable
from selfknow.hub.amend import CertificateWriter
from selfknow.jobs import processes
from selfknow.jobs.journal import check_outside, work_folder
from selfknow.labels.labelling import describe_labelling, label, open_grader
from selfknow.modeling.config import Certificate
from selfknow.train.held_out import choose_rows, describe_left_out
from selfknow.train.options import CalibrateOptions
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
    if options.max_error is None or not 0 < options.max_error < 1:
        raise SelfKnowError("Give --max-error a share above 0 and below 1, such as 0.2.")
    options.required("data")
    amendment = CertificateWriter(options.model, options.revision, options.out)
    check_outside(options.work_dir, amendment.out)
    grader = open_grader(options)
    records = read_gradable(options)

    runner = open_generating_runner(options)
    reader = head_reader(runner.model)
    rows, left_out = choose_rows(runner, runner.rows(records), options)
    if note := describe_left_out(left_out):
        log.warning("%s", note)
    warn_if_uncalibrated(runner, rows)

    # The work is kept, since the next thing that users try is another --max-error.
    with closing(runner), work_folder(options.work_dir, amendment.out, keep=True) as work:
        score_rows(runner, rows, reader, work, sentences=runner.model.sentence_head is not None)
        records = [row.record for row in rows]
        warn_if_cut_off(records)
        labelling = describe_labelling(options, records)
        label(records, grader, options, work)
        edge = _set_aside(runner, records)
        outcome = _search(records, left_out, options.max_error, options)
        if outcome["threshold"] is not None:
            counts = ("threshold", "max_error", "confidence", "questions", "answered", "wrong")
            runner.model.selfknow.certificate = Certificate(
                **{key: outcome[key] for key in counts},
                tasks={
                    Conversation.of(r).kind: runner.settings_for(r)
                    for r in records
                    if Conversation.of(r).kind in outcome["tasks"]
                },
                data=source_name(options.data, options.columns),
                grader=labelling["grader"],
                familiar_up_to=edge,
            )
            processes.on_first(lambda: amendment.write(runner.model, runner.tokenizer))
    log.info("%s holds the responses and scores for another run; it can be deleted.", work)
    if outcome["threshold"] is None:  # an error, so that a script stops before it ships the model
        failure = SelfKnowError(format_outcome(outcome))
        failure.outcome = outcome
        raise failure
    return outcome | {"out": str(amendment.out)}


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
    options: CalibrateOptions,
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


def format_outcome(outcome: Mapping[str, Any]) -> str:
    """The guarantee with the share answered beside it; or why there is none, and what helps."""
    lines = _refusal(outcome) if outcome["threshold"] is None else _guarantee(outcome)
    return "\n".join(filter(None, lines))


def _guarantee(outcome: Mapping[str, Any]) -> list[str]:
    tasks, others = outcome["tasks"], outcome["other_tasks"]
    return [
        f"Certified threshold {outcome['threshold']:g}: with {percent(outcome['confidence'])} "
        f"confidence, at most {percent(outcome['max_error'])} of the answers given are wrong. "
        f"It answers {outcome['share_answered']:.1%} of the questions.",
        f"Held out: {outcome['answered']:,} of {outcome['questions']:,} questions answered, "
        f"{outcome['wrong']:,} of them wrongly ({outcome['error']:.1%}). Answering all of them, "
        f"the error is {1 - outcome['accuracy']:.1%}.",
        describe_left_out(outcome["left_out"]),
        f"The guarantee is for new questions that resemble these {_counted(tasks)} questions"
        + (", for each task apart." if len(tasks) > 1 else "."),
        f"Not certified, being too few or too often wrong: {_counted(others)}." if others else "",
        f"Wrote {outcome['out']}.",
    ]


def _counted(tasks: Mapping[str, int]) -> str:
    return " and ".join(f"{count:,} {task}" for task, count in tasks.items())


def _refusal(outcome: Mapping[str, Any]) -> list[str]:
    asked, best = percent(outcome["max_error"]), outcome["best_reachable"]
    needed = outcome["questions_needed"]
    return [
        f"No threshold can be certified for an error of {asked} with "
        f"{percent(outcome['confidence'])} confidence, on {outcome['questions']:,} questions of "
        f"which {outcome['accuracy']:.1%} were answered right. Nothing was written.",
        "--average would certify it, with a threshold that needs questions as easy as these."
        if outcome["passes_on_average"]
        else "",
        f"Those are the {_counted(outcome['tasks'])} questions. Each task is certified apart, and "
        "calibrating on one alone takes fewer."
        if outcome["other_tasks"]
        else "",
        describe_left_out(outcome["left_out"]),
        f"The best reachable error is {percent(best['max_error'])} (--max-error "
        f"{best['max_error']:g}), which answers {best['share_answered']:.1%} of the questions."
        if best
        else "These rows certify no error below 100%.",
        f"About {needed:,} questions in all could certify {asked}, if their answers are as good "
        "as these. Take more, since that is a rough estimate."
        if needed
        else f"These rows do not show that more would help: no threshold has ten answers with an "
        f"error clearly under {asked}, and a pass takes over {int(3 / outcome['max_error']):,}. "
        "If few answers score high, bring more questions; if many do, it takes a better head or "
        "a stronger model.",
    ]
