"""The tables and plots of a knowledge update."""

from __future__ import annotations

from collections.abc import Iterator

from selfknow.eval.tables import Plot, Results, Table, cell, differences, html
from selfknow.fok.evaluation.summary import BASE, LABELS

_SETS = {"update": "Update questions", "held_out": "Held-out questions"}
_FIGURES = {
    "questions": "Questions",
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "illusion": "Illusion",
    "omission": "Omission",
    "bias": "Bias",
}
_DECISIONS = {"valid": "Valid", "declined": "Declined", "accuracy_as_asked": "Right, as asked"}
_CHANGES = {"accuracy": "Accuracy", "auroc": "AUROC", "absolute_bias": "Absolute bias"}
_CURVES = {"accuracy": "Accuracy among those", "overall": "Accuracy, with abstentions wrong"}
_TERMS = {
    "J": 'The model\'s judgment, from 0 to 1, that it can answer. Above 0.5 counts as "can". A '
    "baseline's row has its own score in J's place, and only the questions that it scored.",
    "AUROC": "The chance that a right answer has a higher J than a wrong one.",
    "Illusion, omission": 'The share of wrong answers judged "can", and of right ones "cannot".',
    "Bias": "Their mean, negated if omission is the larger. 0 is best.",
}


def tables(results: Results) -> Iterator[Table]:
    for part, methods in results["sets"].items():
        rows = [[m["label"], *(cell(m, key) for key in _FIGURES)] for m in methods.values()]
        yield Table(_SETS[part], ["Model", *_FIGURES.values()], rows)
        if changes := differences(methods, _CHANGES):
            head = ["Model", "Minus", *_CHANGES.values()]
            yield Table(f"{_SETS[part]}: paired differences", head, changes, detail=True)
    decisions = [
        [m["label"], _SETS[part], *(cell(m, key) for key in _DECISIONS)]
        for part, methods in results["sets"].items()
        for m in methods.values()
        if "valid" in m
    ]
    if decisions:
        title = "Answering or declining (accuracy elsewhere is that of a forced answer)"
        yield Table(title, ["Model", "Set", *_DECISIONS.values()], decisions)
    for data, models in results["retention"].items():
        rows = [
            [LABELS.get(name, name), cell(m, "accuracy"), cell(m, "change", "+") * (name != BASE)]
            for name, m in models.items()
        ]
        title = f"Retention on {data}, {models[BASE]['questions']:,} questions"
        yield Table(title, ["Model", "Accuracy", "Change"], rows)


def page(results: Results) -> str:
    from selfknow.eval.plots import coverage_png  # matplotlib is slow to import

    figures = []
    for part, methods in results["sets"].items():
        models = [m for name, m in reversed(methods.items()) if "+" not in name]
        curves = {index: model["curve"] for index, model in enumerate(models)}
        images = {label: coverage_png(curves, key, label) for key, label in _CURVES.items()}
        title = f"{_SETS[part]}: coverage and accuracy, as a threshold on J falls"
        figures.append(Plot(title, images, [model["label"] for model in models]))
    return html("Feeling of knowing", results["run"], tables(results), figures, _TERMS)
