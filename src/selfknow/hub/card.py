"""The model card, written from what a checkpoint records."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from selfknow.eval.decisions import percent
from selfknow.eval.plots import reliability_png
from selfknow.eval.tables import (
    LABELS,
    Cell,
    Table,
    format_interval,
    format_value,
    markdown,
    stage_tables,
    validation_notes,
)
from selfknow.heads.gnosis.head import GnosisHead
from selfknow.hub.escaping import as_code, as_metadata, as_text
from selfknow.hub.names import data_set_id, is_on_hub, public_name
from selfknow.modeling.config import SelfKnowConfig
from selfknow.modeling.wrapper import SelfKnowMixin

CARD = "README.md"
_PLOT = "reliability.png"
_METRICS = {
    "auroc": ("roc_auc", "AUROC"),
    "ece": ("ece", "ECE"),
    "brier": ("brier_score", "Brier score"),
}
_GAINS = {"fok": "a feeling of knowing", "rlmf": "stated confidence"}
_QUESTIONS = {
    "trivia": '"Who wrote Dracula?"',
    "math": '"What is 17 times 23?"',
    "choice": '"Who wrote Dracula?", choices=["Mary Shelley", "Bram Stoker"]',
}
_CHECKPOINT_LINE = re.compile(r'^checkpoint = ".*"(?=\r?$)', re.MULTILINE)
_OPENING, _CLOSING = "<!-- selfknow calibrate rewrites from here -->", "<!-- to here -->"
_CERTIFICATE = re.compile(f"{_OPENING}.*?{_CLOSING}", re.DOTALL)


def write_card(
    model: SelfKnowMixin, tokenizer: Any, folder: Path, *, name: str, light: bool
) -> None:
    """Write README.md and its plot. `name` is what the usage example loads."""
    config, head = model.selfknow, model.correctness_head
    results, backbone = config.results, config.backbone
    measured = {split: results[split] for split in ("test", "held_out") if results.get(split)}
    plotted = next((split for split in measured if measured[split].get("reliability")), None)
    if plotted:
        (folder / _PLOT).write_bytes(reliability_png({0: measured[plotted]["reliability"]}))

    method = config.tuned.method if config.tuned else None
    gained = [_GAINS[method]] if method else []
    gained += ["a correctness head"] * bool(head)
    title = f"{public_name(backbone).rpartition('/')[2]} with {' and '.join(gained)}"
    taught = [stage["data"] for stage in config.tuned.training.values()] if config.tuned else []
    tuned_results = config.tuned and config.tuned.results
    training_data = results.get("data", "")
    datasets = {part for name in (training_data, *taught) for part in name.split(", ")}
    data = ModelCardData(
        model_name=as_metadata(title),
        library_name="transformers",
        pipeline_tag="text-generation",
        tags=["selfknow", "uncertainty", "calibration"] + ([method] if method else []),
        base_model=as_metadata(backbone.id) if is_on_hub(backbone) else None,
        datasets=sorted(set(filter(None, map(data_set_id, datasets)))) or None,
        eval_results=_eval_results(measured, training_data) or None,
    )
    text = _render(
        "head_card" if head else "tuned_card",
        tuned=config.tuned,
        stages=backbone.stages,
        labels=LABELS,
        validation_notes=validation_notes,
        tables=tuned_results and markdown(map(_escaped, stage_tables(tuned_results))),
        method=method,
        judges=bool(config.fok and config.fok.judging),
        title=title,
        backbone=public_name(backbone),
        revision=backbone.revision,
        on_hub=is_on_hub(backbone),
        light=light,
        gnosis=isinstance(head, GnosisHead),
        parameters=head and sum(parameter.numel() for parameter in head.parameters()),
        results=results,
        measured=measured,
        baselines=list(
            dict.fromkeys(n for part in measured.values() for n in part.get("baseline_auroc", ()))
        ),
        plotted=plotted,
        plot=_PLOT,
        certificate_section=_certificate_section(config),
        checkpoint_line=_checkpoint_line(name),
        **_example(model, tokenizer),
    )
    ModelCard(f"---\n{data.to_yaml()}\n---\n\n{text}").save(folder / CARD)


def rename_in_card(card: str, name: str) -> str:
    """Have the usage example load `name`, and leave the rest as it is."""
    return _CHECKPOINT_LINE.sub(lambda _: _checkpoint_line(name), card)


def restate_certificate(card: str, config: SelfKnowConfig) -> str | None:
    """The card with the config's certificate and the user's edits; None if it has no such part."""
    restated, found = _CERTIFICATE.subn(lambda _: _certificate_section(config), card)
    return restated if found else None


def _certificate_section(config: SelfKnowConfig) -> str:
    certificate, test = config.certificate, config.results.get("test") or {}
    tested = test.get("decisions")
    # An evaluation may be of an earlier threshold.
    current = certificate and tested and tested["threshold"] == certificate.threshold
    text = _render(
        "certificate",
        certificate=certificate,
        adapted=config.results.get("adapted"),
        tested=current and not config.adapted_on and tested,
        test_data=test.get("data"),
    )
    return f"{_OPENING}\n\n{text}\n{_CLOSING}"


def _escaped(table: Table) -> Table:
    rows = [[Cell(as_text(str(cell))) for cell in row] for row in table.rows]
    return Table(as_text(table.title), list(map(as_text, table.head)), rows, table.detail)


def _checkpoint_line(name: str) -> str:
    return "checkpoint = " + json.dumps(name, ensure_ascii=False).replace("<", r"\u003c")


def _example(model: SelfKnowMixin, tokenizer: Any) -> dict[str, Any]:
    """What the usage example needs in order to decode and read a response as `ask` does."""
    config = model.selfknow
    task = config.default_task
    if config.tasks and task not in config.tasks:
        task = next(iter(config.tasks))
    settings = model.task_settings(tokenizer, task)
    ends = sorted(model.end_tokens(tokenizer))
    decoding: dict[str, Any] = {"max_new_tokens": settings.max_new_tokens, "do_sample": False}
    if settings.temperature:
        sampling = {key: getattr(settings, key) for key in ("temperature", "top_p", "top_k")}
        decoding |= {"do_sample": True, **sampling}
        decoding |= {"min_p": settings.min_p} if settings.min_p else {}
    template = str(tokenizer.chat_template)
    return {
        "question": _QUESTIONS[task],
        "settings": settings,
        "ends": ends,
        "decoding": ", ".join(f"{key}={value!r}" for key, value in decoding.items()),
        "channels": "<|channel|>" in template,
        "thinks": "<think>" in template or "<think>" in tokenizer.get_added_vocab(),
    }


def _eval_results(measured: Mapping[str, Any], training_data: str) -> list[EvalResult]:
    entries = []
    for split, part in measured.items():
        name = part.get("data") or training_data or "unnamed data"
        held_out = split == "held_out"
        note = " (the rows that fitted the calibrator)" if held_out else ""
        if part.get("rows_trained_on"):
            note = " (overlaps the training data)"
        entries += [
            EvalResult(
                task_type="text-classification",
                task_name="Predicting whether the model's own answer is right",
                dataset_type=data_set_id(name) or "custom",
                dataset_name=as_metadata(name) + note,
                dataset_split="calibration" if held_out else "test",
                metric_type=kind,
                metric_name=label,
                metric_value=round(part[key], 4),
            )
            for key, (kind, label) in _METRICS.items()
            if part.get(key) is not None
        ]
    return entries


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("selfknow.hub", ""),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(value=format_value, interval=format_interval, percent=percent)
    environment.filters.update(text=as_text, code=as_code)
    return environment.get_template(f"{template}.md.jinja").render(values)
