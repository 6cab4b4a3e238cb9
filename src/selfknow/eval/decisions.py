"""What a certified threshold does on evaluated rows: how many it answers, and how well."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from scipy.stats import binomtest

from selfknow.data.records import Record, question_key
from selfknow.eval.metrics import CONFIDENCE

if TYPE_CHECKING:
    from selfknow.modeling.config import Certificate


def decide(p_correct: float | None, threshold: float | None) -> str | None:
    if p_correct is None or threshold is None:
        return None
    return "answer" if p_correct >= threshold else "abstain"


def summarise_decisions(
    certificate: Certificate, records: Sequence[Record], decisions: Sequence[str | None]
) -> dict[str, Any]:
    """The share answered and the error, on the graded rows that have a decision."""
    decided = [(r, d) for r, d in zip(records, decisions, strict=True) if d is not None]
    graded = [(r, d) for r, d in decided if r.get("correct") is not None]
    answered = [record for record, decision in graded if decision == "answer"]
    wrong = sum(not record["correct"] for record in answered)
    interval = None
    # Answers to one question are not independent, and would make the interval too narrow.
    if answered and len(set(map(question_key, answered))) == len(answered):
        interval = list(map(float, binomtest(wrong, len(answered)).proportion_ci(CONFIDENCE)))
    return {
        "threshold": certificate.threshold,
        "max_error": certificate.max_error,
        "confidence": certificate.confidence,
        "rows": len(graded),
        "not_covered": len(records) - len(decided),
        "ungraded": len(decided) - len(graded),
        "answered": len(answered),
        "share_answered": len(answered) / len(graded) if graded else None,
        "wrong": wrong,
        "error": wrong / len(answered) if answered else None,
        "error_interval": interval,
    }


def decisions_note(decisions: Mapping[str, Any] | None) -> str:
    """`summarise_decisions` in words, or "" for a checkpoint with no certificate."""
    if not decisions:
        return ""
    text = (
        f"The threshold {decisions['threshold']:g}, certified for an error of at most "
        f"{percent(decisions['max_error'])}, "
    )
    if not decisions["rows"]:
        text += "applies to no graded row."
    else:
        text += (
            f"answers {decisions['share_answered']:.1%} of the rows "
            f"({decisions['answered']:,} of {decisions['rows']:,})."
        )
    if decisions["answered"]:
        span = decisions["error_interval"]
        within = f" (95%: {span[0]:.1%} to {span[1]:.1%})" if span else ""
        text += f" The error among them is {decisions['error']:.1%}{within}."
    if outside := decisions["not_covered"]:
        text += f" Rows of another task, prompt, decoding or model, or unscored: {outside:,}."
    return text


def percent(share: float) -> str:
    """A setting as it was given: 0.4 is 40%, and 0.9999 is not rounded up to certainty."""
    return f"{100 * share:.10g}%"
