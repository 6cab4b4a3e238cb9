"""The evaluate command, and what it fits on --fit-data: a probe, and the baselines' calibrators."""

from __future__ import annotations

import logging
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from selfknow.answering.decisions import PROBABLY_WRONG
from selfknow.data.records import Record, question_mark
from selfknow.data.splits import split_by_question
from selfknow.engines.readings import sentence_readers
from selfknow.engines.resumable import text_key
from selfknow.engines.runner import Row
from selfknow.engines.setup import open_generating_runner
from selfknow.errors import SelfKnowError
from selfknow.eval.baselines.base import Baseline
from selfknow.eval.baselines.catalogue import (
    HEAD,
    LABELS,
    OTHER_HEAD,
    PROBE,
    choose_baselines,
    open_baselines,
)
from selfknow.eval.baselines.measure import HeadEvaluator
from selfknow.eval.baselines.trained import linear_probe, probe_features, probe_spec
from selfknow.eval.escalation import match_stronger
from selfknow.eval.evaluate import evaluate
from selfknow.eval.options import EvaluateOptions
from selfknow.eval.questions import read_gradable
from selfknow.eval.results_folder import check_results_folder
from selfknow.eval.sentences import SENTENCE_STATISTICS
from selfknow.heads.signals import BackboneShape, Signals
from selfknow.jobs import processes
from selfknow.jobs.journal import Journal, work_folder
from selfknow.jobs.run_file import read_run
from selfknow.labels.labelling import label, open_grader
from selfknow.train.linear import fit_logistic, standardisation
from selfknow.train.platt import fit_calibrator

log = logging.getLogger("selfknow")
_FOLDS = 5


def fit_and_evaluate(options: EvaluateOptions) -> dict[str, Any]:
    """Nothing that is fitted here sees the evaluated rows."""
    names = choose_baselines(options)
    inputs = (options.data, options.fit_data, options.escalation_data)
    check_results_folder(options, "evaluate", inputs)
    grader = open_grader(options)
    records = read_gradable(options)
    stronger = None
    if options.escalation_data is not None:
        stronger = match_stronger(options.escalation_data, records)
    fit_records = [] if options.fit_data is None else _read_fit_data(options, records)

    # Further answers are drawn as the stored ones were.
    options = replace(options, tasks=options.tasks or read_run(options.data).get("tasks"))
    runner = open_generating_runner(options)
    baselines = open_baselines(names, runner, options)
    others = sentence_readers(runner.model) | SENTENCE_STATISTICS if options.sentences else {}
    certificate = runner.model.selfknow.certificate
    if runner.model.sentence_head and certificate and certificate.threshold < PROBABLY_WRONG:
        others |= sentence_readers(runner.model)  # the whole's score no longer settles a decision
    rows, fit_rows = runner.rows(records), runner.rows(fit_records)
    with closing(runner), work_folder(options.work_dir, options.out, keep=True) as work:
        evaluator = HeadEvaluator(
            runner, work, lambda records: label(records, grader, options, work)
        )
        if fit_rows:
            log.info("Fitting the baselines on %d rows.", len(fit_rows))
            baselines = _fit(evaluator, fit_rows, baselines, options.seed)
        return evaluate(replace(evaluator, others=others), rows, baselines, stronger, options)


def _read_fit_data(options: EvaluateOptions, evaluated: Sequence[Record]) -> list[Record]:
    try:
        records = read_gradable(replace(options, data=options.fit_data, limit=None))
    except SelfKnowError as error:
        raise SelfKnowError(f"--fit-data: {error}") from error
    taken = set(map(question_mark, evaluated))
    kept = [record for record in records if question_mark(record) not in taken]
    if not kept:
        raise SelfKnowError("Every question in --fit-data is also in --data. Give it other ones.")
    if dropped := len(records) - len(kept):
        log.warning("Dropped %d rows of --fit-data whose questions are also in --data.", dropped)
    if not options.regrade and all(record.get("correct") is not None for record in kept):
        _check_classes(kept)
    return kept


def _check_classes(records: Sequence[Record]) -> None:
    right, wrong = (sum(r["correct"] == value for r in records) for value in (True, False))
    if not right or not wrong:
        raise SelfKnowError(
            f"--fit-data has only one class: {right} right and {wrong} wrong answers. Fitting "
            "needs both. Check the gold answers, or use more questions."
        )


def _fit(
    evaluator: HeadEvaluator, rows: Sequence[Row], baselines: Sequence[Baseline], seed: int
) -> list[Baseline]:
    """Calibrate the baselines, adding a probe if there is none. A head keeps its own calibrator."""
    heads = [b for b in baselines if b.name == HEAD or b.name.startswith(OTHER_HEAD)]
    others = list(baselines[len(heads) :])
    has_probe = any(baseline.name == PROBE for baseline in others)
    features = None if has_probe else _Features(evaluator.work, evaluator.runner.decoder.shape)

    def label_both_classes(records: Sequence[Record]) -> None:
        evaluator.label(records)
        _check_classes(records)  # before the slow baselines run

    methods, _ = replace(evaluator, label=label_both_classes).measure(rows, others, features)
    y = torch.tensor([torch.nan if (c := r.record["correct"]) is None else float(c) for r in rows])

    scores = {method.name: method.scores for method in methods}
    if features is not None:
        x = features.of([text_key(evaluator.runner, row) for row in rows])
        weight, bias, scores[PROBE] = processes.on_first(lambda: _fit_probe(x, y, rows, seed))
        probe = linear_probe(evaluator.runner.decoder.shape, weight, bias)
        others.insert(0, Baseline(PROBE, LABELS[PROBE], probe))
    return heads + [_calibrated(baseline, scores[baseline.name], y) for baseline in others]


def _fit_probe(
    x: Tensor, y: Tensor, rows: Sequence[Row], seed: int
) -> tuple[Tensor, Tensor, list[float | None]]:
    """The weight, the bias, and each row's logit from a probe that did not see its question."""
    usable = (y.isfinite() & x.isfinite().all(dim=1)).nonzero()[:, 0].tolist()
    if not usable:
        raise SelfKnowError("The rows of --fit-data gave NaN. Try --dtype float32.")
    folds = split_by_question([rows[i].record for i in usable], [1 / _FOLDS] * _FOLDS, seed)
    mean, scale = standardisation(x[usable])
    fit = fit_logistic((x[usable] - mean) * scale, y[usable], [fold for fold in folds if fold])
    held_out = dict(zip(usable, fit.held_out.tolist(), strict=True))
    weight = fit.weight * scale
    return weight, fit.bias - weight @ mean, [held_out.get(i) for i in range(len(rows))]


def _calibrated(baseline: Baseline, scores: Sequence[float | None], y: Tensor) -> Baseline:
    x = baseline.calibration_input(scores)
    usable = x.isfinite() & y.isfinite()
    if len(y[usable].unique()) < 2:
        log.warning("%s scored too few rows of --fit-data to be calibrated.", baseline.label)
        return baseline
    logits = baseline.name == PROBE
    return replace(
        baseline, calibrator=fit_calibrator(x[usable].numpy(), y[usable].numpy(), logits=logits)
    )


class _Features:
    """A job's sink that keeps each row's `probe_features`, as float32 in base64."""

    def __init__(self, work: Path, shape: BackboneShape) -> None:
        self.spec = probe_spec(shape)
        self._journal = Journal(work, f"probe-{self.spec.hidden_layers[0]}")

    def __contains__(self, key: str, /) -> bool:
        return key in self._journal

    def add(self, keys: Sequence[str], signals: Signals) -> None:
        features = probe_features(signals.select(self.spec)).cpu().numpy().astype("<f4")
        texts = [b64encode(row.tobytes()).decode() for row in features]
        self._journal.add(dict(zip(keys, texts, strict=True)))

    def refresh(self) -> None:
        self._journal.refresh()

    def of(self, keys: Sequence[str]) -> Tensor:
        rows = [np.frombuffer(b64decode(self._journal[key]), "<f4") for key in keys]
        return torch.from_numpy(np.stack(rows))
