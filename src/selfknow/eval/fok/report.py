"""An update's results as tables: in Markdown for a terminal or a card, and as an HTML page."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from selfknow.data.records import Record, record_line
from selfknow.eval.evaluate import METRICS, REPORT, SCORED
from selfknow.eval.fok.summary import BASE, LABELS
from selfknow.eval.summary import format_interval, format_value

Results = Mapping[str, Any]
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


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]
    detail: bool = False


def tables(results: Results) -> Iterator[Table]:
    for part, methods in results["sets"].items():
        rows = [[m["label"], *(_cell(m, key) for key in _FIGURES)] for m in methods.values()]
        yield Table(_SETS[part], ["Model", *_FIGURES.values()], rows)
        changes = [
            [m["label"], methods[other]["label"], *(_cell(change, k, "+") for k in _CHANGES)]
            for m in methods.values()
            for other, change in m["differences"].items()
        ]
        if changes:
            head = ["Model", "Minus", *_CHANGES.values()]
            yield Table(f"{_SETS[part]}: paired differences", head, changes, detail=True)
    decisions = [
        [m["label"], _SETS[part], *(_cell(m, key) for key in _DECISIONS)]
        for part, methods in results["sets"].items()
        for m in methods.values()
        if "valid" in m
    ]
    if decisions:
        title = "Answering or declining (accuracy elsewhere is that of a forced answer)"
        yield Table(title, ["Model", "Set", *_DECISIONS.values()], decisions)
    for data, models in results["retention"].items():
        rows = [
            [LABELS.get(name, name), _cell(m, "accuracy"), _cell(m, "change", "+") * (name != BASE)]
            for name, m in models.items()
        ]
        title = f"Retention on {data}, {models[BASE]['questions']:,} questions"
        yield Table(title, ["Model", "Accuracy", "Change"], rows)


def format_results(results: Results, *, detail: bool = False) -> str:
    def markdown(table: Table) -> str:
        widths = [max(map(len, column)) for column in zip(table.head, *table.rows, strict=True)]
        lines = [table.head, ["-" * width for width in widths], *table.rows]
        padded = (" | ".join(map(str.ljust, line, widths)) for line in lines)
        return f"{table.title}:\n\n" + "\n".join(f"| {line} |" for line in padded)

    return "\n\n".join(markdown(table) for table in tables(results) if detail or not table.detail)


def result_files(results: Results, records: Sequence[Record]) -> dict[str, bytes]:
    return {
        METRICS: (json.dumps(results, indent=1, allow_nan=False) + "\n").encode(),
        SCORED: b"".join(map(record_line, records)),
        REPORT: _page(results).encode(errors="backslashreplace"),
    }


def read_results(folder: Path) -> Results:
    return json.loads((folder / METRICS).read_bytes())


def for_card(results: Results) -> dict[str, Any]:
    """Without what would swell a checkpoint's config."""
    light: dict[str, Any] = {"curve": [], "differences": {}}
    sets = {
        part: {name: method | light for name, method in methods.items()}
        for part, methods in results["sets"].items()
    }
    return {"sets": sets, "retention": results["retention"]}


def _cell(entry: Mapping[str, Any], key: str, sign: str = "") -> str:
    value = format_value(entry.get(key), "," if key == "questions" else f"{sign}.3f")
    bounds = entry.get(f"{key}_interval") if sign or key in ("accuracy", "auroc") else None
    return f"{value} {format_interval(bounds)}" if bounds else value


def _page(results: Results) -> str:
    from selfknow.eval.plots import coverage_png, line_style  # matplotlib is slow to import

    figures = []
    for part, methods in results["sets"].items():
        models = [m for name, m in reversed(methods.items()) if "+" not in name]
        curves = {index: model["curve"] for index, model in enumerate(models)}
        images = {
            label: b64encode(coverage_png(curves, key, label)).decode()
            for key, label in _CURVES.items()
        }
        legend = [(model["label"], *line_style(index)) for index, model in enumerate(models)]
        figures.append({"title": _SETS[part], "images": images, "legend": legend})
    source = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    return template.render(run=results["run"], tables=tables(results), figures=figures)
