"""The plot and terms of faithful confidence."""

from __future__ import annotations

from selfknow.eval.plots import dots_png
from selfknow.eval.report import Plot, render_stage_report
from selfknow.eval.tables import Results

_TERMS = {
    "c, g": "A sentence's stated confidence, and the share of other samples that agree with it. "
    "In prose, c is how decisive the sentence sounds.",
    "MFG": "The mean of 1 − |c − g|.",
    "cMFG, cMFG*": "The same, with every stretch of g counting alike: by tenths, and by equally "
    "full bins weighted by their widths.",
    "Brier": "The squared error of c as a probability of being right.",
    "Invalid": "The share of outputs that are not well-formed.",
    "Best constant": "The last model's answers, with the one c that suits them best in hindsight.",
}


def render(results: Results) -> str:
    plots = []
    for methods in results["sets"].values():
        shown = [method for method in reversed(methods.values()) if method["curve"]]
        curves = {index: method["curve"] for index, method in enumerate(shown)}
        image = dots_png(curves, ("intrinsic", "Intrinsic confidence"), ("stated", "Stated"))
        title = "Stated against intrinsic confidence"
        plots.append(Plot(title, {title: image}, [method["label"] for method in shown]))
    return render_stage_report("Faithful confidence", results, plots, _TERMS)
