"""The tables and plot of faithful confidence."""

from __future__ import annotations

from collections.abc import Iterator

from selfknow.eval.tables import Plot, Results, Table, cell, differences, html

_SETS = {"training": "Training questions", "held_out": "Held-out questions"}
_FIGURES = {
    "questions": "Scored",
    "cmfg_star": "cMFG*",
    "cmfg": "cMFG",
    "mfg": "MFG",
    "accuracy": "Accuracy",
    "brier": "Brier",
    "invalid": "Invalid",
}
_SPREAD = {
    "sentences": "Sentences",
    "intrinsic_mean": "Mean g",
    "intrinsic_sd": "Its deviation",
    "correlation": "Correlation with c",
    "brier_intrinsic": "Brier of g",
    "cmfg_star_as_published": "cMFG*, as published",
    "cmfg_as_published": "cMFG, as published",
}
_CHANGES = {"cmfg_star": "cMFG*", "mfg": "MFG", "accuracy": "Accuracy", "brier": "Brier"}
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


def tables(results: Results) -> Iterator[Table]:
    for part, methods in results["sets"].items():
        rows = [[m["label"], *(cell(m, key) for key in _FIGURES)] for m in methods.values()]
        yield Table(_SETS[part], ["Model", *_FIGURES.values()], rows)
        if changes := differences(methods, _CHANGES):
            yield Table("Paired differences", ["Model", "Minus", *_CHANGES.values()], changes)
        rows = [[m["label"], *(cell(m, key) for key in _SPREAD)] for m in methods.values()]
        yield Table("Intrinsic confidence", ["Model", *_SPREAD.values()], rows, detail=True)


def page(results: Results) -> str:
    from selfknow.eval.plots import dots_png  # matplotlib is slow to import

    plots = []
    for methods in results["sets"].values():
        shown = [method for method in reversed(methods.values()) if method["curve"]]
        curves = {index: method["curve"] for index, method in enumerate(shown)}
        image = dots_png(curves, ("intrinsic", "Intrinsic confidence"), ("stated", "Stated"))
        title = "Stated against intrinsic confidence"
        plots.append(Plot(title, {title: image}, [method["label"] for method in shown]))
    return html("Faithful confidence", results["run"], tables(results), plots, _TERMS)
