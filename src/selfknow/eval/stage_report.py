"""The report.html of `fok` and of `rlmf`: tables, plots, and the meanings of their terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from selfknow.eval.plots import coverage_png, dots_png
from selfknow.eval.report import render_page
from selfknow.eval.tables import SETS, Results, stage_tables, validation_notes

_CURVES = {"accuracy": "Accuracy among those", "overall": "Accuracy, with abstentions wrong"}
_FOK_TERMS = {
    "J": 'The model\'s judgment, from 0 to 1, that it can answer. Above 0.5 counts as "can". A '
    "baseline's row has its own score in J's place, and only the questions that it scored.",
    "AUROC": "The chance that a right answer has a higher J than a wrong one.",
    "Illusion, omission": 'The share of wrong answers judged "can", and of right ones "cannot".',
    "Bias": "Their mean, negated if omission is the larger. 0 is best.",
}
_RLMF_TERMS = {
    "c, g": "A sentence's stated confidence, and the share of other samples that agree with it. "
    "In prose, c is how decisive the sentence sounds.",
    "MFG": "The mean of 1 − |c − g|.",
    "cMFG, cMFG*": "The same, with every stretch of g counting alike: by tenths, and by equally "
    "full bins weighted by their widths.",
    "Brier": "The squared error of c as a probability of being right.",
    "Invalid": "The share of outputs that are not well-formed.",
    "Best constant": "The last model's answers, with the one c that suits them best in hindsight.",
}


class Plot(NamedTuple):
    """`images` are PNGs by their description, and `lines` names their lines in order."""

    title: str
    images: Mapping[str, bytes]
    lines: Sequence[str]


def render_stage_report(results: Results) -> str:
    """From what metrics.json holds."""
    title, plot, terms = {
        "fok": ("Feeling of knowing", _coverage_plot, _FOK_TERMS),
        "rlmf": ("Faithful confidence", _confidence_plot, _RLMF_TERMS),
    }[results["kind"]]
    plots = [plot(part, methods) for part, methods in results["sets"].items()]
    run, tables = results["run"], stage_tables(results)
    notes = validation_notes(run["training"] | run.get("rivals", {}))
    return render_page(
        "stages", title=title, run=run, notes=notes, tables=tables, plots=plots, terms=terms
    )


def _coverage_plot(part: str, methods: dict[str, Any]) -> Plot:
    models = [m for name, m in reversed(methods.items()) if "+" not in name]
    curves = {index: model["curve"] for index, model in enumerate(models)}
    images = {label: coverage_png(curves, key, label) for key, label in _CURVES.items()}
    title = f"{SETS[part]}: coverage and accuracy, as a threshold on J falls"
    return Plot(title, images, [model["label"] for model in models])


def _confidence_plot(part: str, methods: dict[str, Any]) -> Plot:
    shown = [method for method in reversed(methods.values()) if method["curve"]]
    curves = {index: method["curve"] for index, method in enumerate(shown)}
    image = dots_png(curves, ("intrinsic", "Intrinsic confidence"), ("stated", "Stated"))
    title = "Stated against intrinsic confidence"
    return Plot(title, {title: image}, [method["label"] for method in shown])
