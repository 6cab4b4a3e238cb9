"""What a certified threshold does on evaluated rows: how many it answers, and how well."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from scipy.stats import binomtest

from selfknow.data.records import Record, question_key
from selfknow.eval.metrics import CONFIDENCE

if TYPE_CHECKING:
    from selfknow.modeling.config import Certificate


def summarise_decisions(
    certificate: Certificate, rows: Sequence[tuple[Record, str | None, bool]]
) -> dict[str, Any]:
    """The share answered and the error: within the certificate and, apart, outside it.

    Args:
        rows: Each record, its decision, and whether that is certified.
    """
    decided = [(record, d, covered) for record, d, covered in rows if d is not None]
    within, outside = ([(r, d) for r, d, c in decided if c == wanted] for wanted in (True, False))
    return {
        "threshold": certificate.threshold,
        "max_error": certificate.max_error,
        "confidence": certificate.confidence,
        "not_covered": len(rows) - len(within),
        **_tally(within),
        "uncertified": {"threshold": certificate.uncertified_threshold, **_tally(outside)},
    }


def _tally(decided: Sequence[tuple[Record, str]]) -> dict[str, Any]:
    graded = [(r, d) for r, d in decided if r.get("correct") is not None]
    answered = [record for record, decision in graded if decision == "answer"]
    wrong = sum(not record["correct"] for record in answered)
    interval = None
    # Answers to one question are not independent, and would make the interval too narrow.
    if answered and len(set(map(question_key, answered))) == len(answered):
        interval = list(map(float, binomtest(wrong, len(answered)).proportion_ci(CONFIDENCE)))
    return {
        "rows": len(graded),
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
    text += _outcome(decisions) if decisions["rows"] else "applies to no graded row."
    if (outside := decisions["uncertified"])["rows"]:
        text += (
            " For another task, prompt, decoding or model, with no guarantee, the threshold "
            f"{outside['threshold']:g} {_outcome(outside)}"
        )
    if flagged := decisions.get("unfamiliar"):
        text += f" Among those it abstains on are {flagged:,} rows that are unfamiliar to the head."
    return text


def _outcome(tally: Mapping[str, Any]) -> str:
    text = (
        f"answers {tally['share_answered']:.1%} of the rows "
        f"({tally['answered']:,} of {tally['rows']:,})."
    )
    if tally["answered"]:
        span = tally["error_interval"]
        within = f" (95%: {span[0]:.1%} to {span[1]:.1%})" if span else ""
        text += f" The error among them is {tally['error']:.1%}{within}."
    return text


def percent(share: float) -> str:
    """A setting as it was given: 0.4 is 40%, and 0.9999 is not rounded up to certainty."""
    return f"{100 * share:.10g}%"
