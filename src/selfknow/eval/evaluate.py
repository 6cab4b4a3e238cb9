"""The evaluate command, but for what it fits: score rows with every method, and write it up."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from selfknow.answering.decisions import certified_threshold
from selfknow.answering.provenance import (
    describe_generation,
    foreign_origin,
    foreign_server,
    generation_runs,
)
from selfknow.data.readers import source_name
from selfknow.data.records import Record, question_mark
from selfknow.engines.checks import warn_if_uncalibrated
from selfknow.engines.readings import head_reader
from selfknow.engines.runner import Row, Runner
from selfknow.eval.baselines.base import Baseline
from selfknow.eval.baselines.catalogue import HEAD, LABELS, OTHER_HEAD
from selfknow.eval.baselines.measure import HeadEvaluator
from selfknow.eval.decisions import decide, summarise_decisions
from selfknow.eval.escalation import summarise_escalation
from selfknow.eval.options import EvaluateOptions
from selfknow.eval.results_folder import result_files, write_results
from selfknow.eval.summary import Method, summarise
from selfknow.eval.text import overlap_note
from selfknow.jobs import processes
from selfknow.labels.labelling import describe_labelling

log = logging.getLogger("selfknow")


def evaluate(
    evaluator: HeadEvaluator,
    rows: Sequence[Row],
    baselines: Sequence[Baseline],
    stronger: Sequence[float | None] | None,
    options: EvaluateOptions,
) -> dict[str, Any]:
    """Measure `baselines`, the first of which is the reference. Returns what metrics.json holds."""
    records = [row.record for row in rows]
    generated = sum(not row.answered for row in rows)
    labelling = describe_labelling(options, records)
    head = _describe_head(evaluator.runner, records)
    if processes.rank() == 0 and (note := overlap_note(head, len(records))):
        log.warning("%s", note)
    if processes.rank() == 0 and head["head"]:
        warn_if_uncalibrated(evaluator.runner, rows)
    certificate = evaluator.runner.model.selfknow.certificate
    thresholds = _thresholds(evaluator.runner, rows, options) if certificate else [None] * len(rows)
    methods, generation_seconds = evaluator.measure(rows, baselines)

    def conclude() -> dict[str, Any]:
        summary = summarise(records, methods, seed=options.seed)
        scores = methods[0].scores  # the head's, wherever there is a certificate
        decisions = list(map(decide, scores, thresholds))
        summary["decisions"] = certificate and summarise_decisions(certificate, records, decisions)
        summary["escalation"] = stronger and summarise_escalation(
            records, scores, stronger, decisions
        )
        summary["run"] = _describe(evaluator.runner, records, options) | {
            **labelling,
            **head,
            "generated_rows": generated,
            "generation_seconds": generation_seconds,
            "seconds": {method.name: method.seconds for method in methods},
        }
        if options.out is not None:
            write_results(options.out, "evaluate", _files(records, methods, decisions, summary))
        return summary

    return processes.on_first(conclude)


def _thresholds(
    runner: Runner, rows: Sequence[Row], options: EvaluateOptions
) -> list[float | None]:
    """The certified threshold of each row. Call it while only stored responses are answered."""
    if complaint := foreign_server(runner):
        log.warning("%s The certified threshold does not apply.", complaint)
        return [None] * len(rows)
    stored = {row.record["task"] for row in rows if row.answered}
    foreign = stored and foreign_origin(runner, generation_runs(options), stored)
    if foreign:
        log.warning("%s The certified threshold does not apply to stored responses.", foreign)
    return [None if foreign and row.answered else certified_threshold(runner, row) for row in rows]


def _describe_head(runner: Runner, records: Sequence[Record]) -> dict[str, Any]:
    """Which head is measured, and how many rows it has met. None stands for unknown."""
    if runner.model.correctness_head is None:
        return {"head": None, "rows_trained_on": None}
    known = runner.model.selfknow.trained_on
    met = sum(question_mark(record) in known for record in records) if known else None
    return {"head": head_reader(runner.model).version, "rows_trained_on": met}


def _describe(
    runner: Runner, records: Sequence[Record], options: EvaluateOptions
) -> dict[str, Any]:
    def name(source: Any) -> str | None:
        return None if source is None else source_name(source, options.columns)

    generation = describe_generation(runner, records)
    return generation | {
        "model": name(options.model) or "the starter model",
        "backbone": name(generation["model"]),
        "dtype": str(runner.model.dtype).removeprefix("torch."),
        "data": name(options.data),
        "fit_data": name(options.fit_data),
        "escalation_data": name(options.escalation_data),
        "samples": options.samples,
        "baseline_samples": options.baseline_samples,
        "nli_model": name(options.nli_model),
        "reward_model": name(options.reward_model),
        "judge_baseline": name(options.judge_baseline),
    }


def _files(
    records: Sequence[Record],
    methods: Sequence[Method],
    decisions: Sequence[str | None],
    summary: Mapping[str, Any],
) -> dict[str, bytes]:
    from selfknow.eval.report import render_report  # matplotlib is slow to import

    columns: dict[str, Sequence[float | str | None]] = {}
    for method in methods:
        if method.name == HEAD:
            columns["p_correct"] = method.scores
            continue
        columns[f"score_{method.name}"] = method.scores
        if method.probabilities is not None:
            columns[f"probability_{method.name}"] = method.probabilities
    if summary["decisions"]:
        columns["decision"] = decisions
    scored = [
        {name: value for name, value in record.items() if not _is_result(name, value)}
        | {name: values[i] for name, values in columns.items()}
        for i, record in enumerate(records)
    ]
    title = f"{summary['run']['model']} on {summary['run']['data']}"
    return result_files(summary, scored, render_report(records, methods, summary, title=title))


def _is_result(column: Any, value: Any) -> bool:
    """Whether an evaluation writes this column, so that one in the input is from an earlier run."""
    if column == "decision":  # a common name, so the values tell whose it is
        return value in ("answer", "abstain", None)
    kind, _, method = str(column).partition("_")
    ours = method in LABELS or method.startswith(OTHER_HEAD)
    return column == "p_correct" or (kind in ("score", "probability") and ours)
