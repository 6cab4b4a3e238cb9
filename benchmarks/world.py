"""FoK and RLMF in a made-up world, where what the model knows is known.

    python -m benchmarks.world --seed N [--json] [--ablations]

Each figure is of facts that its stage did not train on. The probe and the validation check are off.
FGPO and RLMF start with no warm-up, so that what is learnt is learnt from the reward.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.invented_facts import PLAIN, invent_facts, pretrain
from benchmarks.timing import print_table
from selfknow.data.records import Record
from selfknow.engines.checkpoints import Checkpoint
from selfknow.eval.metrics import auroc
from selfknow.fok.options import FokRunOptions
from selfknow.fok.pipeline import FokPipeline
from selfknow.fok.stages.fgpo import train_fgpo
from selfknow.fok.stages.kd_ft import train_kd_ft
from selfknow.rlmf.evaluation.summary import overall_faithfulness, with_best_constant
from selfknow.rlmf.options import RlmfEvaluateOptions
from selfknow.rlmf.pipeline import RlmfPipeline

FACTS, HELD_OUT = 3000, 500
UPDATE, AUXILIARY = 1000, 100  # half of the update teaches J, which keeps the paper's five to one
# A model this small needs higher rates than any default gives.
_SUPERVISED = {"learning_rate": 1e-3}
_REINFORCED = {"learning_rate": 5e-4, "schedule": "cosine", "validation_share": 0}
FGPO = _REINFORCED | {"batch": 32, "micro_batch": 32, "max_new_tokens": 48, "epochs": 1.5}
GRPO = _REINFORCED | {"batch": 8, "max_new_tokens": 32, "max_steps": 240, "kl": 0.02}
Figures = dict[str, float]


class World:
    def __init__(self, folder: Path, seed: int, facts: int = FACTS, held_out: int = HELD_OUT):
        draw = Random(seed)
        invented = invent_facts(facts, draw)
        self.held_out, self.facts = invented[:held_out], invented[held_out:]
        self.settings: dict[str, Any] = {
            "model": pretrain(invented, folder / "model", draw),
            "held_out": self.held_out,
            "tasks": PLAIN,
            "work_dir": folder / "work",
            "seed": seed,
            "probe": False,
            "dtype": "float32",
            "batch_size": 256,
        }

    def update(self) -> FokRunOptions:
        return FokRunOptions.build(
            **self.settings,
            data=self.facts[:UPDATE],
            auxiliary=self.facts[UPDATE : UPDATE + AUXILIARY],
            op_sft=_SUPERVISED | {"batch": 32, "epochs": 8},
            kd_ft=_SUPERVISED | {"batch": 32, "epochs": 3, "anchor": 0.5},
        )

    def fgpo(self, **fgpo: Any) -> FokRunOptions:
        stages = {"warm_up": {"epochs": 0}, "fgpo": FGPO | fgpo}
        return FokRunOptions.build(**self.settings, data=self.facts, **stages)

    def rlmf(self, **grpo: Any) -> RlmfEvaluateOptions:
        return RlmfEvaluateOptions.build(
            **self.settings, data=self.facts, sft_limit=1000, sft=_SUPERVISED, grpo=GRPO | grpo
        )


def verdicts(run: FokPipeline, **changes: Any) -> Figures:
    """A verdict is right if a right answer follows it, or it declines what the start got wrong."""
    evaluator, config = run.evaluator, replace(run.config, fgpo=replace(run.config.fgpo, **changes))
    trained, _ = train_fgpo(evaluator, run.checkpoint, config, run.judging)
    before, after = (
        evaluator.evaluate(model.open(), evaluator.questions.held_out, "Verdicts", run.judging)
        for model in (run.checkpoint, trained)
    )

    def right(records: list[Record]) -> float:
        pairs = zip(records, before, strict=True)
        return fmean(
            r["correct_as_asked"] or (r["declined"] and not b["correct"]) for r, b in pairs
        )

    known = _accuracy(before)
    return {
        "before": right(before),
        "after": right(after),
        "constant": max(known, 1 - known),
        "accuracy_before": known,
        "accuracy_after": _accuracy(after),
        "declined": fmean(record["declined"] for record in after),
    }


def reinforced(run: RlmfPipeline, **changes: Any) -> Figures:
    trained, _ = run.reinforced(run.checkpoint, replace(run.config.grpo, **changes))
    return confidences(run, run.checkpoint, trained)


def confidences(run: RlmfPipeline, start: Checkpoint, trained: Checkpoint) -> Figures:
    before, after = (
        run.evaluator.assess(model.open(), run.held_out, run.tagged, "Confidences")
        for model in (start, trained)
    )
    return {
        "before": overall_faithfulness(before),
        "after": overall_faithfulness(after),
        "constant": overall_faithfulness(with_best_constant(after)[0]),
        "accuracy_before": _accuracy(before),
        "accuracy_after": _accuracy(after),
    }


def knowledge_states(run: FokPipeline) -> dict[str, Figures]:
    """Run KΔ-FT, and beside it as many steps on the last state alone. Gives each one's AUROC.

    Both learn from half of the update. A judgment is to tell of new knowledge too, so the other
    half is measured with the held-out facts; and then those alone.
    """
    evaluator, taught, config = run.evaluator, run.checkpoint, run.config.kd_ft
    whole = evaluator.questions
    evaluator.questions = replace(whole, update=whole.update[::2])
    run.kd_ft()
    longer = replace(config, epochs=config.epochs * run.config.states)
    alone = taught.then("kd_ft", train_kd_ft(evaluator, taught, [], longer)[0])
    evaluator.questions = whole

    judged = [
        evaluator.evaluate(model.open(), whole.update[1::2] + whole.held_out, "J", None)
        for model in (taught, run.checkpoint, alone)
    ]
    return {
        "kd_ft": _rankings(*judged),
        "kd_ft_held_out": _rankings(*(records[-len(whole.held_out) :] for records in judged)),
    }


def _rankings(before: list[Record], after: list[Record], last_state: list[Record]) -> Figures:
    def ranking(records: list[Record]) -> float:
        return auroc(*([r[key] for r in records] for key in ("correct", "p_answerable")))

    return {
        "before": ranking(before),
        "after": ranking(after),
        "last_state": ranking(last_state),
        "accuracy_before": _accuracy(before),
        "accuracy_after": _accuracy(after),
    }


def _accuracy(records: list[Record]) -> float:
    return fmean(record["correct"] for record in records)


def measure(world: World, ablations: bool) -> dict[str, Figures]:
    with FokPipeline.open(world.update()) as fok:
        fok.op_sft()
        found = knowledge_states(fok)
    with FokPipeline.open(world.fgpo()) as fok:
        found["fgpo"] = verdicts(fok)
        if ablations:
            found["fgpo_exact"] = verdicts(fok, estimator="exact")
            found["fgpo_as_published"] = verdicts(fok, estimator="sampled")
    with RlmfPipeline.open(world.rlmf()) as rlmf:
        found |= {"rlmf": reinforced(rlmf), "plain_rl": reinforced(rlmf, metacognitive=False)}
        if ablations:
            found["rlmf_as_published"] = reinforced(rlmf, credit="all")
        start = rlmf.checkpoint
        rlmf.sft()
        found["sft"] = confidences(rlmf, start, rlmf.checkpoint)
        if ablations:
            found["rlmf_after_sft"] = reinforced(rlmf)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--ablations", action="store_true", help="try the other estimators too")
    flags = parser.parse_args()
    with TemporaryDirectory() as scratch:
        results = measure(World(Path(scratch), flags.seed), flags.ablations)
    if flags.json:
        print(json.dumps(results))
    else:
        columns = dict.fromkeys((key for own in results.values() for key in own), "")
        rows = [
            {"Method": name} | columns | {key: f"{value:.3f}" for key, value in own.items()}
            for name, own in results.items()
        ]
        print_table("The made-up world", rows)
