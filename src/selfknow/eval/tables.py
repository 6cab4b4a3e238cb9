"""A fine-tuning's results as tables: in Markdown for a terminal or a card, and as a page."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from selfknow.eval.results_folder import METRICS
from selfknow.eval.text import format_interval, format_value

Results = Mapping[str, Any]
_WITH_INTERVALS = ("accuracy", "auroc", "cmfg_star")


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]
    detail: bool = False


class Plot(NamedTuple):
    """`images` are PNGs by their description, and `lines` names their lines in order."""

    title: str
    images: Mapping[str, bytes]
    lines: Sequence[str]


def cell(entry: Mapping[str, Any], key: str, sign: str = "") -> str:
    """A figure, with its interval if it is a main one or, given `sign`, a difference."""
    value = format_value(entry.get(key), "," if key == "questions" else f"{sign}.3f")
    bounds = entry.get(f"{key}_interval") if sign or key in _WITH_INTERVALS else None
    return f"{value} {format_interval(bounds)}" if bounds else value


def markdown(tables: Iterable[Table]) -> str:
    """All but the tables of detail."""

    def written(table: Table) -> str:
        widths = [max(map(len, column)) for column in zip(table.head, *table.rows, strict=True)]
        lines = [table.head, ["-" * width for width in widths], *table.rows]
        padded = (" | ".join(map(str.ljust, line, widths)) for line in lines)
        return f"{table.title}:\n\n" + "\n".join(f"| {line} |" for line in padded)

    return "\n\n".join(written(table) for table in tables if not table.detail)


def differences(methods: Results, keys: Iterable[str]) -> list[list[str]]:
    """A row for each method, less each that it is compared with."""
    return [
        [method["label"], methods[other]["label"], *(cell(change, key, "+") for key in keys)]
        for method in methods.values()
        for other, change in method["differences"].items()
    ]


def html(
    title: str,
    run: Results,
    tables: Iterable[Table],
    plots: Sequence[Plot],
    terms: Mapping[str, str],
) -> str:
    from selfknow.eval.plots import line_style  # matplotlib is slow to import

    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda image: b64encode(image).decode()
    source = Path(__file__).with_name("tables.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(source).render(
        title=title, run=run, tables=tables, plots=plots, terms=terms, line_style=line_style
    )


def read_results(folder: Path) -> Results:
    return json.loads((folder / METRICS).read_bytes())


def for_card(results: Results) -> dict[str, Any]:
    """Without what would swell a checkpoint's config."""
    light: dict[str, Any] = {"curve": [], "differences": {}}
    sets = {
        part: {name: method | light for name, method in methods.items()}
        for part, methods in results["sets"].items()
    }
    return {key: value for key, value in results.items() if key != "run"} | {"sets": sets}
