"""`evaluate`'s summary in words, for the terminal and the report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from selfknow.eval.decisions import decisions_note
from selfknow.eval.escalation import escalation_note
from selfknow.eval.tables import format_value, method_table
from selfknow.labels.sources import GOLD_FREE

_SHOWN = ("auroc", "auroc_difference", "ece", "brier", "cost")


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


def labels_note(run: Mapping[str, Any]) -> str:
    """A sentence on what "right" means here, or "" if that is not known."""
    if not (grader := run.get("grader")):
        return ""
    unchecked = any(name in grader.split(", ") for name in GOLD_FREE.values())
    warning = " Some have no gold behind them, so these figures may flatter the head."
    return f"Labels: {grader}.{warning * unchecked}"


def sentences_note(part: Mapping[str, Any]) -> str:
    counts = part["counts"]
    return f"By sentence: {counts['graded']:,} are labelled, and {counts['accuracy']:.1%} right."


def slices(summary: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The parts of a summary that differ from the whole, by heading."""
    parts = {"Without echoes": summary["without_echoes"]} if summary["counts"]["echoes"] else {}
    for key, heading in (("kinds", "Task"), ("sources", "Source")):
        if len(summary[key]) > 1:
            parts |= {f"{heading} {name}": part for name, part in summary[key].items()}
    return parts


def format_summary(summary: Mapping[str, Any]) -> str:
    """Plain-text tables: one for all rows, then one for each slice that differs from them."""
    parts = {"All rows": summary} | slices(summary)
    tables = [_format_part(heading, part) for heading, part in parts.items()]
    if part := summary.get("sentences"):
        table = method_table(part, _SHOWN[:-1]).padded()
        tables.append("\n  ".join([sentences_note(part), *("  ".join(r).rstrip() for r in table)]))
    note = overlap_note(summary.get("run", {}), summary["counts"]["rows"])
    notes = escalation_note(summary.get("escalation")), labels_note(summary.get("run", {})), note
    return "\n\n".join(filter(None, [*tables, *notes]))


def _format_part(heading: str, part: Mapping[str, Any]) -> str:
    counts = part["counts"]
    lines = [
        f"{heading}: {counts['rows']:,} ({counts['graded']:,} graded, {counts['compared']:,} "
        f"compared, {counts['cut_off']:,} cut off, {counts['echoes']:,} echoing the question), "
        f"accuracy {format_value(counts['accuracy'], '.1%')}",
        left_out(part),
        *("  " + "  ".join(row).rstrip() for row in method_table(part, _SHOWN).padded()),
        decisions_note(part.get("decisions")),
    ]
    return "\n".join(filter(None, lines))
