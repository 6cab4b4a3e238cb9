"""The `rlmf` commands: the stages together or alone, and their evaluation."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from selfknow.data.records import Record
from selfknow.errors import SelfKnowError
from selfknow.eval.baselines.catalogue import pick_names
from selfknow.eval.results_folder import check_results_folder, result_files, write_results
from selfknow.jobs.output import Output
from selfknow.rlmf.evaluation.evaluator import METAFAITH
from selfknow.rlmf.evaluation.report import page
from selfknow.rlmf.evaluation.summary import (
    BASE,
    CONSTANT,
    FORMAT_VERSION,
    LABELS,
    summarise,
    with_best_constant,
)
from selfknow.rlmf.options import RlmfEvaluateOptions, RlmfOptions
from selfknow.rlmf.pipeline import RlmfPipeline, open_course
from selfknow.train.pipeline import Evaluation, check_out, data_paths

BASELINES = ("metafaith", "plain_rl")
_MOST_TRAINING_ROWS = 300  # measured where nothing is held out


def run(options: RlmfEvaluateOptions) -> Path:
    out, baselines = check_out(options, "rlmf", "run"), pick_names(options.baselines, BASELINES)
    with open_course(options) as pipeline:
        pipeline.check_lengths("sft", "grpo")
        pipeline.sft()
        pipeline.grpo()
        pipeline.finish(out, lambda: _evaluate(pipeline, baselines))
    return out


def run_stage(stage: str, options: RlmfOptions) -> Path:
    out = check_out(options, "rlmf", stage)
    with open_course(options) as pipeline:
        pipeline.check_lengths(stage)
        getattr(pipeline, stage)()
        pipeline.write(out, stage)
    return out


def select(options: RlmfOptions) -> list[Record]:
    output = Output(options.out, "rlmf select", data_paths(options))
    options.required("keep")
    with open_course(options) as pipeline:
        records = pipeline.selected
    output.write(records, {})
    return records


def evaluate(options: RlmfEvaluateOptions) -> dict[str, Any]:
    check_results_folder(
        options, "rlmf evaluate", (options.data, options.sft_data, options.held_out)
    )
    baselines = pick_names(options.baselines, BASELINES)
    with open_course(options) as pipeline:
        pipeline.check_stages_apart()
        pipeline.check_lengths()
        results, files = _evaluate(pipeline, baselines)
        write_results(options.out, "rlmf evaluate", files)
    return results


def _evaluate(pipeline: RlmfPipeline, baselines: list[str]) -> Evaluation:
    evaluator, stages, stored = pipeline.evaluator, pipeline.stages(), pipeline.checkpoint.stored
    last, tagged = list(stages)[-1], pipeline.tagged
    if last != BASE and pipeline.checkpoint.stages == stored.backbone.stages:
        tagged = next(iter(stored.tasks.values()))  # as it was trained
    asked = {
        name: (checkpoint, None if name == BASE else tagged) for name, checkpoint in stages.items()
    }
    rivals = {}
    if "metafaith" in baselines:
        hedging = evaluator.under(pipeline.weightless.tokenizer, METAFAITH, tagged.max_new_tokens)
        asked["metafaith"] = stages[BASE], hedging
    if "plain_rl" in baselines and "plain_rl" not in stages:
        if last != "rlmf" or "rlmf" not in pipeline.training:
            raise SelfKnowError("The plain_rl baseline needs a --model that went through GRPO.")
        rival, rivals["plain_rl"] = pipeline.plain_rl()
        asked["plain_rl"] = rival, tagged

    part = "held_out" if pipeline.held_out else "training"
    questions = pipeline.held_out or pipeline.records[:_MOST_TRAINING_ROWS]
    methods = {
        name: evaluator.assess(asked[name][0].open(), questions, asked[name][1], LABELS[name])
        for name in LABELS
        if name in asked
    }
    constant = None
    if best := with_best_constant(methods[last]):
        methods[CONSTANT], constant = best
    results = {
        "format_version": FORMAT_VERSION,
        "kind": "rlmf",
        "sets": {part: summarise(methods, last, evaluator.options.seed)},
        "best_constant": constant,
        "run": pipeline.describe()
        | {"references": evaluator.references, "agreement": Path(evaluator.agreement_name).name}
        | {"rivals": rivals},
    }
    records = [
        {key: value for key, value in record.items() if key != "response_ids"} | {"method": name}
        for name, own in methods.items()
        for record in own
    ]
    return results, result_files(results, records, page(results))
