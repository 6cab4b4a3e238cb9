"""A summary in words and plain tables, for the terminal, the report and model cards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from selfknow.eval.decisions import decisions_note
from selfknow.eval.escalation import escalation_note


def format_value(value: float | None, spec: str = ".3f") -> str:
    return "undefined" if value is None else format(value, spec)


def format_interval(interval: Sequence[float] | None, spec: str = ".3f") -> str:
    return "" if interval is None else f"[{interval[0]:{spec}}, {interval[1]:{spec}}]"


def format_cost(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "<0.01x" if cost < 0.01 else f"{cost:.2f}x"


def left_out(part: Mapping[str, Any]) -> str:
    """A sentence on the rows that a part of a summary does not compare, or "" if it has none."""
    counts, reasons = part["counts"], []
    if counts["ungraded"]:
        reasons.append(f"{counts['ungraded']:,} ungraded")
    if counts["unscored"]:
        culprits = ", ".join(
            f"{result['label']}: {result['unscored']:,}"
            for result in part["methods"].values()
            if result["unscored"] and not result["failed"]
        )
        reasons.append(f"{counts['unscored']:,} that a method could not score ({culprits})")
    return f"Rows left out: {'; '.join(reasons)}." if reasons else ""


def overlap_note(run: Mapping[str, Any], rows: int) -> str:
    """A sentence on the rows that the head was trained on, or "" if none is known."""
    if not (met := run.get("rows_trained_on")):
        return ""
    return (
        f"The head was fitted or calibrated on the questions of {met:,} of these {rows:,} rows, "
        "so its results are optimistic. Evaluate on other questions."
    )


def slices(summary: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The parts of a summary that differ from the whole, by heading."""
    parts = {"Without echoes": summary["without_echoes"]} if summary["counts"]["echoes"] else {}
    if len(summary["tasks"]) > 1:
        parts |= {f"Task {task}": part for task, part in summary["tasks"].items()}
    return parts


def format_summary(summary: Mapping[str, Any]) -> str:
    """Plain-text tables: one for all rows, then one for each slice that differs from them."""
    parts = {"All rows": summary} | slices(summary)
    tables = [_format_part(heading, part) for heading, part in parts.items()]
    note = overlap_note(summary.get("run", {}), summary["counts"]["rows"])
    acts = decisions_note(summary.get("decisions")), escalation_note(summary.get("escalation"))
    return "\n\n".join(filter(None, [*tables, *acts, note]))


def _format_part(heading: str, part: Mapping[str, Any]) -> str:
    counts = part["counts"]
    rows = [["Method", "AUROC [95%]", "Difference [95%]", "ECE", "Brier", "Cost"]]
    for index, result in enumerate(part["methods"].values()):
        if result["failed"]:
            scored = counts["graded"] - result["unscored"]
            verdict = f"failed (scored {scored:,})" if scored else "failed"
            rows.append([result["label"], verdict, "", "", "", ""])
            continue
        auroc, difference = (
            f"{format_value(result[key], spec)} {format_interval(result[key + '_interval'], spec)}"
            for key, spec in (("auroc", ".3f"), ("auroc_difference", "+.3f"))
        )
        rows.append(
            [
                result["label"],
                auroc,
                difference if index else "reference",
                format_value(result["ece"]),
                format_value(result["brier"]),
                format_cost(result["cost"]),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        f"{heading}: {counts['rows']:,} ({counts['graded']:,} graded, {counts['compared']:,} "
        f"compared, {counts['cut_off']:,} cut off, {counts['echoes']:,} echoing the question), "
        f"accuracy {format_value(counts['accuracy'], '.1%')}",
        left_out(part),
        *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
    ]
    return "\n".join(filter(None, lines))
