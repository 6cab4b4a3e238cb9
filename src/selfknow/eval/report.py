"""report.html: a summary, its plots and the worst mistakes, in one file that needs no network."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from selfknow.chat.replies import final_answer
from selfknow.chat.sentences import Sentence, pieces
from selfknow.data.records import SENTENCE_SCORES, Record, gold_answers, is_cut_off, question_text
from selfknow.data.spans import sentence_labels
from selfknow.eval import metrics, plots
from selfknow.eval.decisions import decisions_note
from selfknow.eval.escalation import escalation_note
from selfknow.eval.summary import Comparison, Method, ScoreMatrix
from selfknow.eval.tables import format_interval, format_value, method_table
from selfknow.eval.text import labels_note, left_out, overlap_note, sentences_note, slices

MISTAKES = 20
_EXAMPLES, _MOST_SENTENCES = 10, 40


def render_report(
    records: Sequence[Record],
    methods: Sequence[Method],
    summary: Mapping[str, Any],
    *,
    title: str,
) -> str:
    """The report of `summary`, which `summarise` made from these records and methods."""
    comparison = ScoreMatrix(records, methods).compare()
    index = {method.name: i for i, method in enumerate(methods)}
    curves, escalation = _curves(comparison, index), summary.get("escalation")
    if escalation and escalation["curve"]:
        curves["escalation"] = plots.escalation_png(escalation["curve"], escalation["at_threshold"])
    return render_page(
        "report",
        title=title,
        summary=summary,
        overlap=overlap_note(summary.get("run", {}), len(records)),
        labels_note=labels_note(summary.get("run", {})),
        slices=slices(summary),
        right_colour=plots.RIGHT,
        wrong_colour=plots.WRONG,
        curves=curves,
        decisions_note=decisions_note,
        escalation_note=escalation_note(escalation),
        histograms=_histograms(comparison),
        judge=next(iter(comparison.scores), None),
        probabilities=set(comparison.probabilities),
        mistakes=_mistakes(records, comparison),
        sentences_note=sentences_note,
        doubted=_doubted(records),
    )


def render_page(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("selfknow.eval", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters.update(
        value=format_value,
        interval=format_interval,
        left_out=left_out,
        png=lambda image: "data:image/png;base64," + base64.b64encode(image).decode(),
    )
    environment.globals.update(line_style=plots.line_style, method_table=method_table)
    return environment.get_template(f"{template}.html.jinja").render(values)


def _curves(comparison: Comparison, index: Mapping[str, int]) -> dict[str, bytes]:
    """The plots that these rows define."""
    y, curves = comparison.correct, {}
    if comparison.scores and metrics.has_both_classes(y):
        scores = {index[name]: s for name, s in comparison.scores.items()}
        curves["roc"] = plots.roc_png(y, scores)
        curves["risk_coverage"] = plots.risk_coverage_png(y, scores)
    if comparison.probabilities and len(y):
        curves["reliability"] = plots.reliability_png(
            {index[n]: metrics.reliability_bins(y, p) for n, p in comparison.probabilities.items()}
        )
    return curves


def _histograms(comparison: Comparison) -> dict[str, bytes]:
    y, probabilities = comparison.correct, comparison.probabilities
    return {
        name: plots.histogram_png(y, values, probability=name in probabilities)
        for name, values in (comparison.scores | probabilities).items()
        if len(y)
    }


def _mistakes(records: Sequence[Record], comparison: Comparison) -> list[dict[str, Any]]:
    """The wrong answers that the first working method scored highest."""
    if not comparison.scores:
        return []
    name, scores = next(iter(comparison.scores.items()))
    shown = comparison.probabilities.get(name, scores)
    wrong = np.flatnonzero(~comparison.correct)
    mistakes = []
    for i in wrong[np.argsort(-scores[wrong], kind="stable")[:MISTAKES]]:
        record = records[comparison.rows[i]]
        mistakes.append(
            {
                "row": comparison.rows[i] + 1,
                "value": shown[i],
                "question": _shorten(question_text(record), 400),
                "response": _marked(record),
                "gold": _shorten("; ".join(gold_answers(record)), 200),
                "cut_off": is_cut_off(record),
            }
        )
    return mistakes


def _marked(record: Record) -> list[tuple[str, Sentence | None]]:
    """The response, in pieces if its sentences were scored."""
    response = record.get("response") or ""
    if len(scores := record.get(SENTENCE_SCORES) or ()) < 2:
        return [(_shorten(final_answer(record) or response, 400), None)]
    sentences = [Sentence(response[s["start"] : s["end"]], None, **s) for s in scores]
    parts = list(pieces(response, sentences))[1:-1]
    return [(_shorten(text, 400), sentence) for text, sentence in parts[: 2 * _MOST_SENTENCES]]


def _doubted(records: Sequence[Record]) -> list[dict[str, Any]]:
    """The responses with the most doubtful sentences, each beside what its `spans` mark."""
    least = {
        i: min(s["p_correct"] or 0 for s in scores)
        for i, record in enumerate(records)
        if len(scores := record.get(SENTENCE_SCORES) or ()) > 1
    }
    return [
        {
            "row": i + 1,
            "question": _shorten(question_text(records[i]), 400),
            "response": _marked(records[i]),
            "wrong": [n + 1 for n, y in enumerate(sentence_labels(records[i])) if y is False],
        }
        for i in sorted(least, key=least.__getitem__)[:_EXAMPLES]
    ]


def _shorten(text: str, limit: int) -> str:
    """Cut from the middle, since a response's answer is at its end."""
    if len(text) <= limit + 50:
        return text
    return f"{text[: limit // 2]} [… {len(text) - limit:,} characters …] {text[-limit // 2 :]}"
