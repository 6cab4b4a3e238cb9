"""The `fok` commands: the stages together or alone, and their evaluation."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from selfknow.data.readers import source_name
from selfknow.data.records import Record
from selfknow.errors import SelfKnowError
from selfknow.eval.evaluate import check_results_folder
from selfknow.eval.fok.baselines import ELICAL, PLAIN_SFT, choose_baselines
from selfknow.eval.fok.elical import EliCal, read_published
from selfknow.eval.fok.measure import Measurements, measure, stages_of
from selfknow.eval.fok.report import for_card, result_files
from selfknow.eval.fok.summary import BASE
from selfknow.inference import processes
from selfknow.inference.chat import check_chat
from selfknow.inference.versions import Version
from selfknow.modeling.writer import check_destination
from selfknow.options import FokEvaluateOptions, FokOptions, FokRunOptions
from selfknow.train.fok.rivals import fit_elical, plain_sft
from selfknow.train.fok.update import Update, open_update

log = logging.getLogger("selfknow")


def run(options: FokRunOptions) -> Path:
    out, baselines = _check(options), choose_baselines(options)
    published = read_published(options.elical) if options.elical else None
    with open_update(options) as update:
        update.check_lengths("op_sft", "kd_ft", "warm_up", "fgpo")
        update.op_sft()
        update.kd_ft()
        update.fgpo()
        update.write(out)  # so that the model is there, whatever becomes of its evaluation
        results, records = _evaluate(update, options, baselines, published)
        update.write(out, for_card(results), result_files(results, records))
        log.info("Wrote %s, with report.html. %s can be deleted.", out, update.examiner.work)
    return out


def run_stage(stage: str, options: FokOptions) -> Path:
    out = _check(options)
    with open_update(options) as update:
        update.check_lengths(*["warm_up"] * (stage == "fgpo"), stage)
        getattr(update, stage)()
        update.write(out)
    return out


def evaluate(options: FokEvaluateOptions) -> dict[str, Any]:
    inputs = (options.data, options.auxiliary, options.held_out, options.retention)
    check_results_folder(options, inputs)
    baselines = choose_baselines(options)
    published = read_published(options.elical) if options.elical else None
    with open_update(options) as update:
        if update.version.stages and not update.version.adapters:
            raise SelfKnowError(
                f"{options.model} has its adapters merged, so its stages cannot be told apart. "
                "Evaluate the checkpoint that it was exported from, or a light export."
            )
        update.check_lengths(*["op_sft"] * (PLAIN_SFT in baselines))
        results, records = _evaluate(update, options, baselines, published)
        if options.out is not None and processes.rank() == 0:
            out = Path(options.out).expanduser()
            out.mkdir(parents=True, exist_ok=True)
            for name, content in result_files(results, records).items():
                (out / name).write_bytes(content)
    return results


def _evaluate(
    update: Update, options: FokEvaluateOptions, baselines: list[str], elical: EliCal | None
) -> tuple[dict[str, Any], list[Record]]:
    examiner, base = update.examiner, stages_of(update.version)[BASE]
    plain = plain_sft(examiner, base, update.settings) if PLAIN_SFT in baselines else None
    if ELICAL in baselines and elical is None:
        elical = fit_elical(examiner, base, update.settings)
    found = Measurements(examiner, update.judged_under, baselines)
    measure(found, update.version, plain, elical)

    def name(source: Any) -> str | None:
        return None if source is None else source_name(source, options.columns)

    described = {
        "model": name(options.model) or "the starter model",
        "stages": update.version.stages,
        "data": options.data_name or name(options.data),
        "held_out": name(options.held_out),
        "grader": examiner.grader_name,
        "seed": options.seed,
        "training": update.training,
    }
    return found.summary() | {"run": described}, found.records()


def _check(options: FokOptions) -> Path:
    """Refuse an --out that would cost the run its input, and a helper model that is not there."""
    out = Path(options.required("out")).expanduser()
    check_destination(out)
    if options.work_dir and Path(options.work_dir).expanduser().resolve().is_relative_to(
        out.resolve()
    ):
        raise SelfKnowError("--work-dir must lie outside --out, which is replaced as a whole.")
    stored = Version.of(options).stored
    for source in (options.model, stored.backbone.id):
        if source and Path(source).expanduser().resolve() == out.resolve():
            raise SelfKnowError(
                f"{out} holds the model that is to be updated. Choose another --out."
            )
    for role in ("corrector", "reason_judge"):
        helper, endpoint = getattr(options, role, None), getattr(options, f"{role}_endpoint", None)
        flag = f"--{role.replace('_', '-')}"
        if helper is not None and (role != "corrector" or helper not in ("rule", "self")):
            check_chat(helper, endpoint)
        elif endpoint is not None:
            raise SelfKnowError(f"{flag}-endpoint needs {flag}, the model's name on that server.")
    if stored.head:
        log.warning(
            "The model's correctness head is stale once its weights change, and is left behind. "
            "Train a new one on the result with `selfknow train`."
        )
    return out
