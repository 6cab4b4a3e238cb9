"""What `calibrate` found, in words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from selfknow.eval.decisions import percent
from selfknow.train.held_out import describe_left_out


def format_outcome(outcome: Mapping[str, Any]) -> str:
    """The guarantee with the share answered beside it; or why there is none, and what helps."""
    if "to_label" in outcome:
        return (
            f"Wrote {outcome['rows']:,} answers to {outcome['to_label']}. Put yes or no in its "
            "column `correct`, from the top down, and give it as --data."
        )
    lines = [_refit(outcome["adapted"])] if "adapted" in outcome else []
    if "max_error" not in outcome:
        lines.append("No threshold is certified, so `decision` is null. --max-error certifies one.")
    else:
        lines += _refusal(outcome) if outcome["threshold"] is None else _guarantee(outcome)
    lines += [f"Wrote {outcome['out']}."] if "out" in outcome else []
    return "\n".join(filter(None, lines))


def _refit(adapted: Mapping[str, Any]) -> str:
    return (
        f"Refitted on {adapted['rows']:,} rows, of which {adapted['accuracy']:.1%} are right. The "
        f"head had expected {adapted['mean_score_before']:.1%}."
    )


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
    ]


def _counted(tasks: Mapping[str, int]) -> str:
    return " and ".join(f"{count:,} {task}" for task, count in tasks.items())


def _refusal(outcome: Mapping[str, Any]) -> list[str]:
    asked, best = percent(outcome["max_error"]), outcome["best_reachable"]
    needed = outcome["questions_needed"]
    return [
        f"No threshold can be certified for an error of {asked} with "
        f"{percent(outcome['confidence'])} confidence, on {outcome['questions']:,} questions of "
        f"which {outcome['accuracy']:.1%} were answered right.",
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
