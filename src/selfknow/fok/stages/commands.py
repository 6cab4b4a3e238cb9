"""The `fok` commands: the stages together or alone, and their evaluation."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from selfknow.eval.results_folder import check_results_folder, result_files, write_results
from selfknow.fok.evaluation.baselines import ELICAL, PLAIN_SFT, choose_baselines
from selfknow.fok.evaluation.elical import EliCal, read_published
from selfknow.fok.evaluation.measure import Measurements, measure, stages_of
from selfknow.fok.evaluation.report import page
from selfknow.fok.evaluation.summary import BASE
from selfknow.fok.evaluation.trained import fit_elical, plain_sft
from selfknow.fok.options import FokEvaluateOptions, FokOptions, FokRunOptions
from selfknow.fok.pipeline import FokPipeline, open_update
from selfknow.train.pipeline import Evaluation, check_out


def run(options: FokRunOptions) -> Path:
    out, baselines = check_out(options, "fok", "run"), choose_baselines(options)
    published = read_published(options.elical) if options.elical else None
    with open_update(options) as update:
        update.check_lengths("op_sft", "kd_ft", "warm_up", "fgpo")
        update.op_sft()
        update.kd_ft()
        update.fgpo()
        update.finish(out, lambda: _evaluate(update, baselines, published))
    return out


def run_stage(stage: str, options: FokOptions) -> Path:
    out = check_out(options, "fok", stage)
    with open_update(options) as update:
        update.check_lengths(*["warm_up"] * (stage == "fgpo"), stage)
        getattr(update, stage)()
        update.write(out, stage)
    return out


def evaluate(options: FokEvaluateOptions) -> dict[str, Any]:
    inputs = (options.data, options.auxiliary, options.held_out, options.retention)
    check_results_folder(options, "fok evaluate", inputs)
    baselines = choose_baselines(options)
    published = read_published(options.elical) if options.elical else None
    with open_update(options) as update:
        update.check_stages_apart()
        update.check_lengths(*["op_sft"] * (PLAIN_SFT in baselines))
        results, files = _evaluate(update, baselines, published)
        write_results(options.out, "fok evaluate", files)
    return results


def _evaluate(update: FokPipeline, baselines: list[str], elical: EliCal | None) -> Evaluation:
    evaluator, base = update.evaluator, stages_of(update.checkpoint)[BASE]
    plain = plain_sft(evaluator, base, update.settings) if PLAIN_SFT in baselines else None
    if ELICAL in baselines and elical is None:
        elical = fit_elical(evaluator, base, update.settings)
    found = Measurements(evaluator, update.judged_under, baselines)
    measure(found, update.checkpoint, plain, elical)
    results = found.summary() | {"run": update.describe()}
    return results, result_files(results, found.records(), page(results))
