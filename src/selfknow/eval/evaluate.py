"""The evaluate command, but for what it fits: score rows with every method, and write it up."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from selfknow.answering.decisions import is_partly_wrong, is_unfamiliar, threshold_for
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
from selfknow.eval.decisions import summarise_decisions
from selfknow.eval.escalation import summarise_escalation
from selfknow.eval.options import EvaluateOptions
from selfknow.eval.results_folder import result_files, write_results
from selfknow.eval.sentences import summarise_sentences
from selfknow.eval.summary import Method, groups, summarise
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
    caveats = _foreign(evaluator.runner, rows, options) if certificate else [None] * len(rows)
    methods, generation_seconds = evaluator.measure(rows, baselines)

    def conclude() -> dict[str, Any]:
        summary = summarise(records, methods, seed=options.seed)
        scores = methods[0].scores  # the head's, wherever there is a certificate
        thresholds = list(map(partial(threshold_for, evaluator.runner), rows, caveats))
        decisions = [
            threshold.decide(p, is_partly_wrong(evaluator.runner, record))
            for threshold, p, record in zip(thresholds, scores, records, strict=True)
        ]
        certified = [threshold.caveat is None for threshold in thresholds]

        def acted(among: Sequence[int]) -> dict[str, Any] | None:
            chosen = [(records[i], decisions[i], certified[i]) for i in among]
            if certificate is None:
                return None
            flagged = sum(is_unfamiliar(evaluator.runner, rows[i]) for i in among)
            return summarise_decisions(certificate, chosen) | {"unfamiliar": flagged}

        summary["decisions"] = acted(range(len(records)))
        for key, members in groups(records).items():
            for name, among in members.items():
                summary[key][name] = summary[key][name] | {"decisions": acted(among)}
        summary["escalation"] = stronger and summarise_escalation(
            records, scores, stronger, decisions
        )
        if options.sentences:
            summary["sentences"] = summarise_sentences(records, evaluator.found, options.seed)
        summary["run"] = _describe(evaluator.runner, records, options) | {
            **labelling,
            **head,
            "generated_rows": generated,
            "generation_seconds": generation_seconds,
            "seconds": {method.name: method.seconds for method in methods},
        }
        if options.out is not None:
            acts = {"decision": decisions, "certified": certified} if certificate else {}
            write_results(options.out, "evaluate", _files(records, methods, acts, summary))
        return summary

    return processes.on_first(conclude)


def _foreign(runner: Runner, rows: Sequence[Row], options: EvaluateOptions) -> list[str | None]:
    """Why a row's response is not this checkpoint's. Call it while only stored ones are there."""
    if complaint := foreign_server(runner):
        log.warning("%s The certificate does not apply.", complaint)
        return [complaint] * len(rows)
    stored = [row.record for row in rows if row.answered]
    foreign = foreign_origin(runner, generation_runs(options), stored) if stored else None
    if foreign:
        log.warning("%s The certificate does not apply to stored responses.", foreign)
    return [foreign if row.answered else None for row in rows]


def _describe_head(runner: Runner, records: Sequence[Record]) -> dict[str, Any]:
    """Which head is measured, and how many rows it has met. None stands for unknown."""
    if runner.model.correctness_head is None:
        return {"head": None, "rows_trained_on": None}
    known = runner.model.selfknow.trained_on | runner.model.selfknow.adapted_on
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
    acts: Mapping[str, Any],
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
    columns |= acts
    scored = [
        {name: value for name, value in record.items() if not _is_result(name, record)}
        | {name: values[i] for name, values in columns.items()}
        for i, record in enumerate(records)
    ]
    title = f"{summary['run']['model']} on {summary['run']['data']}"
    return result_files(summary, scored, render_report(records, methods, summary, title=title))


def _is_result(column: Any, record: Record) -> bool:
    """Whether an evaluation writes this column, so that one in the input is from an earlier run."""
    if column in ("decision", "certified"):  # common names, so the decision tells whose they are
        return record.get("decision", "") in ("answer", "abstain", None)
    kind, _, method = str(column).partition("_")
    ours = method in LABELS or method.startswith(OTHER_HEAD)
    return column == "p_correct" or (kind in ("score", "probability") and ours)
