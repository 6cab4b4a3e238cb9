"""The train command: from questions, or graded records, to a calibrated checkpoint."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from selfknow.answering.provenance import describe_origin
from selfknow.answering.questions import as_asked
from selfknow.data.readers import local_paths, read_records, source_name
from selfknow.data.records import Record, question_mark
from selfknow.data.spans import has_spans
from selfknow.data.splits import rebalance, split_by_question
from selfknow.engines.checks import warn_if_cut_off, warn_if_uncalibrated
from selfknow.engines.prompting import shows_passage
from selfknow.engines.resumable import run_job, spooled_rows
from selfknow.engines.runner import Row, Runner
from selfknow.engines.setup import open_generating_runner
from selfknow.errors import SelfKnowError
from selfknow.eval.baselines.trained import probe_spec
from selfknow.eval.questions import read_questions
from selfknow.heads.base import Head
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.gnosis.head import GnosisHead
from selfknow.heads.signals import BackboneShape, SignalSpec
from selfknow.jobs import processes
from selfknow.jobs.folders import check_checkpoint, new_checkpoint
from selfknow.jobs.journal import check_outside, work_folder
from selfknow.jobs.output import Output
from selfknow.jobs.run_file import read_run
from selfknow.labels.labelling import check_gradable, describe_labelling, label, open_grader
from selfknow.labels.rules import Grader
from selfknow.labels.sources import count_sources, gold_free_sources, is_gold_free, mostly_gold_free
from selfknow.modeling.config import SelfKnowConfig
from selfknow.modeling.sources import question_marks
from selfknow.modeling.writer import write_light
from selfknow.train import correctness
from selfknow.train.adapting import LEAST_ROWS
from selfknow.train.cache import SignalCache, announce_size
from selfknow.train.calibration import calibrate_head
from selfknow.train.examples import Examples
from selfknow.train.familiarity import add_familiarity
from selfknow.train.first_certificate import certify_new_head, set_aside
from selfknow.train.foils import add_foils
from selfknow.train.forecast import announce_time
from selfknow.train.general import with_general_data
from selfknow.train.gold_free import (
    GoldFreeLabeller,
    check_label_flags,
    choose_labels,
    lacks_gold,
    without_overruled,
)
from selfknow.train.options import TrainOptions
from selfknow.train.sentences import add_sentences
from selfknow.train.trainer import Schedule, train_by_gradient

log = logging.getLogger("selfknow")
GNOSIS_SCHEDULE = Schedule(epochs=2, learning_rate=1e-4, train_batch_size=36)
_FITTED_SETTINGS = ("by_sentence", "familiarity_rank", "detectors", "prefix_mix")
_RECORDS, _CALIBRATION = "records.jsonl", "calibration.jsonl"  # kept in the work folder


def train(options: TrainOptions) -> Path:
    out = Path(options.required("out")).expanduser()
    check_settings(options)
    if is_general := options.data is None:
        options = with_general_data(options)
    check_outside(options.work_dir, out)
    check_checkpoint(out, "train", local_paths(options.data, options.columns))
    grader = open_grader(options)
    records = read_questions(options, spooled=True)
    options = choose_labels(options, records)
    gold_free = None if options.labels == "gold" else GoldFreeLabeller(options, grader)
    if gold_free is None:
        check_gradable(records, options)
    else:
        records = without_overruled(records)
    records, to_certify = set_aside(records, options)
    records = as_asked(records, options)
    if options.gold_share and not any(record.get("answers") for record in records):
        raise SelfKnowError("--gold-share needs rows with gold `answers`.")
    unfamiliar = _read_unfamiliar(options)

    # The head is calibrated for the prompts that its records were written under.
    options = replace(options, tasks=options.tasks or read_run(options.data).get("tasks"))
    runner = open_generating_runner(options, with_head=False)
    model = runner.model
    head = new_head(runner.decoder.shape, runner.tokenizer, options)
    rows = spooled_rows(runner, records)
    unseen = runner.rows(to_certify)
    _adopt_prompts(runner, [*rows, *unseen])
    warn_if_uncalibrated(runner, rows)
    run = describe_origin(runner, rows, options.data) | describe_labelling(options, records)

    with closing(runner), work_folder(options.work_dir, out, keep=True) as work:
        if is_general:
            announce_time(runner, [*rows, *unseen], 1 + options.gold_share)
        examples = _gather(runner, rows, head, grader, gold_free, options, work, run)
        graded = [row.record for row in examples.rows]
        fitted, held_out = _split(graded, options)
        _save(run, [graded[i] for i in held_out], work / _CALIBRATION, options)

        model.set_head(head)
        log.info("Fitting on %d rows, with %d held out to calibrate.", len(fitted), len(held_out))
        calibrating = _most_trusted(graded, held_out)
        written = add_foils(examples, fitted, options.gold_share, options.seed, work)
        if isinstance(head, CorrectnessHead):
            others = written + examples.add_random_prefixes(fitted, options.seed)
            schedule = correctness.SCHEDULE.overridden(options)
            correctness.fit_correctness_head(head, examples, fitted, others, schedule, work)
            add_familiarity(head, examples, fitted, held_out, unfamiliar, work)
            if examples.spec.sentences:
                add_sentences(head, examples, fitted + written, options.seed, work)
            model.set_head(head)  # its settings have grown
        else:
            train_by_gradient(
                head, head, examples, fitted + written, GNOSIS_SCHEDULE.overridden(options), work
            )
        if options.round_head:
            _round_to_half(head)
        model.selfknow.results = {
            "data": options.data_name or source_name(options.data, options.columns),
            "rows_by_task": dict(Counter(record["task"] for record in graded)),
            "rows_with_context": sum(map(shows_passage, graded)),
            "vary": options.vary,
            "thinking_share": options.thinking_share,
            "rows_fitted": len(fitted),
            "grader": run["grader"],
            "rebalance": options.rebalance,
            "seed": options.seed,
            "processes": processes.world_size(),
            "rounded": options.round_head,
            "held_out": calibrate_head(model, examples, calibrating),
            "rows_written": len(written),
            "rows_by_label_source": count_sources(graded),
            "gold_free": mostly_gold_free(graded[i] for i in calibrating),
        }
        model.selfknow.trained_on = frozenset(map(question_mark, graded))
        processes.on_first(lambda: _write(runner, out))
        if unseen and certify_new_head(runner, unseen, grader, options, work):
            processes.on_first(lambda: _write(runner, out))
    log.info("Wrote %s. %s holds the responses and signals; it can be deleted.", out, work)
    return out


def check_settings(options: TrainOptions) -> None:
    """Those that can be judged with no data."""
    if not 0 < options.calibration_share < 1:
        raise SelfKnowError("calibration_share must be above 0 and below 1.")
    if options.labels is not None:
        check_label_flags(options, options.labels)


def _read_unfamiliar(options: TrainOptions) -> list[list[Record]]:
    """They are varied as the questions are, or the way of asking would give them away."""
    if options.unfamiliar is None:
        return []
    if options.head != "selfknow":
        raise SelfKnowError("--unfamiliar needs --head selfknow.")
    given = options.unfamiliar
    files = given if isinstance(given, list | tuple) else [given]
    try:
        kinds = [read_records(f, need=("question",), encoding=options.encoding) for f in files]
    except SelfKnowError as error:
        raise SelfKnowError(f"--unfamiliar: {error}") from error
    return [as_asked(records, replace(options, samples=1)) for records in kinds]


def _gather(
    runner: Runner,
    rows: list[Row],
    head: Head,
    grader: Grader | None,
    gold_free: GoldFreeLabeller | None,
    options: TrainOptions,
    work: Path,
    run: dict[str, Any],
) -> Examples:
    """Answer and grade the rows, and cache the signals of those that get a label."""

    def graded() -> list[Row]:
        records = [row.record for row in rows]
        warn_if_cut_off(records)
        if gold_free is None:
            label(records, grader, options, work)
        else:
            if with_gold := [record for record in records if not lacks_gold(record)]:
                label(with_gold, grader, options, work)
            gold_free.label(runner, rows, work)
            names = [*run["grader"].split(", ") * bool(with_gold), *gold_free_sources(records)]
            run["grader"] = ", ".join(dict.fromkeys(names))
        _save(run, records, work / _RECORDS, options)
        return [row for row in rows if row.record.get("correct") is not None]

    stored = all(row.answered for row in rows)
    if stored:  # grade first, so that hopeless labels are refused before the backbone runs
        rows = graded()
        _split([row.record for row in rows], options)

    shape = runner.decoder.shape
    spec = head.spec | SignalSpec(confidence=True)  # the free baselines are calibrated too
    if isinstance(head, CorrectnessHead) and any(has_spans(row.record) for row in rows):
        spec |= SignalSpec(sentences=True)
    if options.gold_share:
        spec |= probe_spec(shape)  # by which foils are found
    cache = None
    if options.cache != "none":
        every = SignalSpec(tuple(range(shape.depth)), shape.attention_layers, last_hidden=True)
        cache = SignalCache(work, spec | every if options.cache == "all" else spec)
        announce_size(runner, rows, cache, work)
    run_job(runner, rows, work, cache, "Collecting signals" if stored else "Generating")
    return Examples(runner, rows if stored else graded(), spec, cache)


def _save(
    run: dict[str, Any], records: Sequence[Record], path: Path, options: TrainOptions
) -> None:
    """Training does not need this copy, so an input or a user's file in its place just stays."""
    if processes.rank() > 0:
        return
    try:
        output = Output(path, "train", local_paths(options.data, options.columns))
    except SelfKnowError:
        log.warning("%s is an input, or is not as training left it, so it is not updated.", path)
    else:
        output.write(records, run)


def _split(records: Sequence[Record], options: TrainOptions) -> tuple[list[int], list[int]]:
    """The rows to fit, rebalanced if asked, and the rows to calibrate on, which never are."""
    right = sum(bool(record["correct"]) for record in records)
    counts = f"{right} right and {len(records) - right} wrong answers"
    if right in (0, len(records)):
        raise SelfKnowError(
            f"The training data has only one class: {counts}. A head needs both. Check the gold "
            "answers, --task and --max-new-tokens, or use more questions, or harder or easier ones."
        )
    share = options.calibration_share
    fitted, held_out = split_by_question(records, [1 - share, share], options.seed)
    if any(len({records[i]["correct"] for i in part}) < 2 for part in (fitted, held_out)):
        raise SelfKnowError(
            f"With {counts}, the rows to fit or those to calibrate on would have only one class. "
            "Use more questions."
        )
    return rebalance(records, fitted, options.rebalance, options.seed), held_out


def _most_trusted(records: Sequence[Record], held_out: list[int]) -> list[int]:
    """The rows to calibrate on: those with real labels, if they are enough."""
    real = [i for i in held_out if not is_gold_free(records[i])]
    enough = len(real) >= LEAST_ROWS and len({records[i]["correct"] for i in real}) > 1
    return real if enough else held_out


def new_head(shape: BackboneShape, tokenizer: Any, options: TrainOptions) -> Head:
    settings = dict(options.head_settings or {})
    for fitted in _FITTED_SETTINGS:
        settings.pop(fitted, None)
    torch.manual_seed(options.seed)
    try:
        if options.head == "selfknow":
            settings.setdefault("question_marks", asdict(question_marks(tokenizer)))
            head: Head = CorrectnessHead.for_backbone(shape, **settings)
        else:
            head = GnosisHead.for_backbone(shape, options.head == "gnosis", **settings)
    except TypeError as error:
        raise SelfKnowError(f"Bad head_settings: {error}") from error
    attention = {*head.spec.attention_layers, *head.spec.map_layers}
    if not {*head.spec.hidden_layers, *attention} <= set(range(shape.depth)):
        raise SelfKnowError(f"head_settings names layers past the model's {shape.depth}.")
    if lacking := sorted(attention - set(shape.attention_layers)):
        raise SelfKnowError(f"head_settings wants attention from layers that have none: {lacking}.")
    return head


def _adopt_prompts(runner: Runner, rows: Sequence[Row]) -> None:
    """Start the checkpoint's block afresh, with the prompts that this run uses."""
    used = [row.record["task"] for row in rows]
    tasks = {task: runner.settings(task) for task in dict.fromkeys(used)}
    model = runner.model
    model.selfknow = SelfKnowConfig(
        model.weights_source, tuned=model.selfknow.tuned, fok=model.selfknow.fok
    )
    model.selfknow.ask_as(tasks, used, runner.tokenizer)


@torch.no_grad()
def _round_to_half(head: Head) -> None:
    """Round to values that float16 holds, which halves the file and changes nothing later."""
    for tensor in head.state_dict().values():
        if tensor.is_floating_point() and tensor.half().isfinite().all():
            tensor.copy_(tensor.half())


def _write(runner: Runner, out: Path) -> None:
    with new_checkpoint(out, "train") as folder:
        write_light(runner.model, folder)
        runner.tokenizer.save_pretrained(folder)
