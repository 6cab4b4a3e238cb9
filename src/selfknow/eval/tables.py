"""The content of a metrics.json as tables, which the terminal, the report and model cards show."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Results = Mapping[str, Any]
BASE = "base"
# Of the stages and baselines of a fine-tuning, as checkpoints and results name them.
LABELS = {
    BASE: "Base",
    "plain_sft": "Plain SFT",
    "op_sft": "OP-SFT",
    "kd_ft": "KΔ-FT",
    "warm_up": "Warm-up",
    "verdict_probe": "Verdict probe",
    "fgpo": "FGPO",
    "metafaith": "MetaFaith",
    "sft": "SFT",
    "confidence_probe": "Confidence probe",
    "plain_rl": "Plain RL",
    "rlmf": "RLMF",
    "constant": "Best constant",
}
SETS = {
    "update": "Update questions",
    "training": "Training questions",
    "held_out": "Held-out questions",
}
_HEADINGS = {  # any other figure is headed by its key
    "auroc": "AUROC",
    "auroc_difference": "Δ AUROC",
    "ece": "ECE",
    "ece_difference": "Δ ECE",
    "brier_difference": "Δ Brier",
    "aupr_correct": "AUPR right",
    "aupr_error": "AUPR wrong",
    "fpr_at_95_tpr": "FPR at 95%",
    "aurc": "AURC",
    "nll": "NLL",
    "adaptive_ece": "Adaptive ECE",
    "mean_adaptive_ece": "smECE",
    "accuracy_as_asked": "Right, as asked",
    "cmfg_star": "cMFG*",
    "cmfg": "cMFG",
    "mfg": "MFG",
    "intrinsic_mean": "Mean g",
    "intrinsic_sd": "Its deviation",
    "correlation": "Correlation with c",
    "brier_intrinsic": "Brier of g",
    "cmfg_star_as_published": "cMFG*, as published",
    "cmfg_as_published": "cMFG, as published",
}
_MAIN = ("accuracy", "auroc", "cmfg_star")  # their intervals are always shown
_FIGURES = {
    "fok": ("questions", "accuracy", "auroc", "illusion", "omission", "bias"),
    "rlmf": ("questions", "cmfg_star", "cmfg", "mfg", "accuracy", "brier", "invalid"),
}
PAIRED = {
    "fok": ("accuracy", "auroc", "absolute_bias"),
    "rlmf": ("cmfg_star", "mfg", "accuracy", "brier"),
}
_INTRINSIC = ("sentences", "intrinsic_mean", "intrinsic_sd", "correlation", "brier_intrinsic")
_PUBLISHED = ("cmfg_star_as_published", "cmfg_as_published")
_DECISIONS = ("valid", "declined", "accuracy_as_asked")


class Cell(NamedTuple):
    """`style` is its class in the report. Plain text shows only a `main` cell's interval."""

    text: str
    interval: str = ""
    main: bool = False
    style: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.interval}".rstrip() if self.main else self.text


class Table(NamedTuple):
    """A table of `detail` is shown in the report alone."""

    title: str
    head: list[str]
    rows: list[list[Cell]]
    detail: bool = False

    def padded(self) -> list[list[str]]:
        """The head and the rows as text, with each column at one width."""
        lines = [self.head, *(list(map(str, row)) for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return [list(map(str.ljust, line, widths)) for line in lines]


def format_value(value: float | None, spec: str = ".3f") -> str:
    return "undefined" if value is None else format(value, spec)


def format_interval(interval: Sequence[float] | None, spec: str = ".3f") -> str:
    return "" if interval is None else f"[{interval[0]:{spec}}, {interval[1]:{spec}}]"


def markdown(tables: Iterable[Table]) -> str:
    def written(table: Table) -> str:
        head, *rows = table.padded()
        lines = [head, ["-" * len(name) for name in head], *rows]
        return f"{table.title}:\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)

    return "\n\n".join(written(table) for table in tables if not table.detail)


def method_table(part: Results, keys: Sequence[str]) -> Table:
    """These figures for a part of `evaluate`'s summary, whose first method is the reference."""
    rows = []
    for index, result in enumerate(part["methods"].values()):
        cells = [
            Cell("reference", style="faint")
            if key.endswith("difference") and not index
            else _cell(result, key, signed=key.endswith("difference"))
            for key in keys
        ]
        if result["failed"]:
            scored = part["counts"]["graded"] - result["unscored"]
            verdict = f"failed (scored {scored:,})" if scored else "failed"
            cells = [Cell(verdict, style="failed"), *[Cell("")] * (len(keys) - 1)]
        rows.append([Cell(result["label"]), *cells])
    return Table("", ["Method", *map(_heading, keys)], rows)


def stage_tables(results: Results) -> Iterator[Table]:
    """Of the results of `fok` or `rlmf`, which is their `kind`."""
    kind = results["kind"]
    for part, by_name in results["sets"].items():
        methods = [([method["label"]], method) for method in by_name.values()]
        yield _table(SETS[part], ["Model"], methods, _FIGURES[kind])
        if pairs := [
            ([*label, by_name[other]["label"]], difference)
            for label, method in methods
            for other, difference in method["differences"].items()
        ]:
            title = f"{SETS[part]}: paired differences"
            table = _table(title, ["Model", "Minus"], pairs, PAIRED[kind], signed=True)
            yield table._replace(detail=kind == "fok")  # there they run to dozens of rows
        if judging := [(label, method) for label, method in methods if "valid" in method]:
            title = f"{SETS[part]}: answering or declining (accuracy above is of a forced answer)"
            yield _table(title, ["Model"], judging, _DECISIONS)
        if kind == "rlmf":
            table = _table("Intrinsic confidence", ["Model"], methods, _INTRINSIC + _PUBLISHED)
            yield table._replace(detail=True)
    for data, models in results.get("retention", {}).items():
        rows = []
        for name, model in models.items():
            change = Cell("") if name == BASE else _cell(model, "change", signed=True)
            rows.append([Cell(LABELS.get(name, name)), _cell(model, "accuracy"), change])
        title = f"Retention on {data}, {models[BASE]['questions']:,} questions"
        yield Table(title, ["Model", "Accuracy", "Change"], rows)


def validation_notes(training: Results) -> list[str]:
    """A sentence for each stage that a validation check kept or undid."""
    checks = {stage: own["validation"] for stage, own in training.items() if "validation" in own}
    return [
        f"{LABELS.get(stage, stage)} took the {check['figure']} from {check['before']:.3f} to "
        f"{check['after']:.3f} on {check['questions']} questions"
        + ("." if check["kept"] else ", so the model stays as it was before that stage.")
        for stage, check in checks.items()
    ]


def _table(
    title: str,
    head: list[str],
    entries: Iterable[tuple[list[str], Results]],
    keys: Sequence[str],
    signed: bool = False,
) -> Table:
    """A row for each entry: its names, and then these figures."""
    rows = [[*map(Cell, names), *(_cell(e, key, signed) for key in keys)] for names, e in entries]
    return Table(title, [*head, *map(_heading, keys)], rows)


def _heading(key: str) -> str:
    return _HEADINGS.get(key) or key.replace("_", " ").capitalize()


def _cell(entry: Results, key: str, signed: bool = False) -> Cell:
    """A difference is `signed`, and stands out where its interval leaves out zero."""
    value, bounds, spec = entry.get(key), entry.get(f"{key}_interval"), "+" * signed + ".3f"
    if value is None:
        return Cell("unknown" if key == "cost" else "undefined", style="faint")
    if key == "cost":
        return Cell("<0.01x" if value < 0.01 else f"{value:.2f}x")
    text = format(value, "," if key == "questions" else spec)
    clear = signed and bounds and bounds[0] * bounds[1] > 0
    return Cell(text, format_interval(bounds, spec), signed or key in _MAIN, "strong" * bool(clear))
