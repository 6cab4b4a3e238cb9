"""The plots and terms of a knowledge update."""

from __future__ import annotations

from selfknow.eval.plots import coverage_png
from selfknow.eval.report import Plot, render_stage_report
from selfknow.eval.tables import SETS, Results

_CURVES = {"accuracy": "Accuracy among those", "overall": "Accuracy, with abstentions wrong"}
_TERMS = {
    "J": 'The model\'s judgment, from 0 to 1, that it can answer. Above 0.5 counts as "can". A '
    "baseline's row has its own score in J's place, and only the questions that it scored.",
    "AUROC": "The chance that a right answer has a higher J than a wrong one.",
    "Illusion, omission": 'The share of wrong answers judged "can", and of right ones "cannot".',
    "Bias": "Their mean, negated if omission is the larger. 0 is best.",
}


def render(results: Results) -> str:
    figures = []
    for part, methods in results["sets"].items():
        models = [m for name, m in reversed(methods.items()) if "+" not in name]
        curves = {index: model["curve"] for index, model in enumerate(models)}
        images = {label: coverage_png(curves, key, label) for key, label in _CURVES.items()}
        title = f"{SETS[part]}: coverage and accuracy, as a threshold on J falls"
        figures.append(Plot(title, images, [model["label"] for model in models]))
    return render_stage_report("Feeling of knowing", results, figures, _TERMS)
