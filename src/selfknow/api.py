"""The commands, as functions. Each takes its command's flags as keywords, and `config=` a recipe.

`data` may be a path, a Hub data set, a list of dicts or a `datasets.Dataset`; `grader` may be a
callable. Imports wait for the call, so that `import selfknow` stays quick.
"""

from pathlib import Path
from typing import Any

import selfknow.serve.options  # noqa: F401 (a recipe may hold the keys of any command)
from selfknow.answering.options import GenerateOptions, RescoreOptions
from selfknow.eval.options import EvaluateOptions
from selfknow.hub.options import ExportOptions, PushOptions
from selfknow.jobs.options import command
from selfknow.labels.options import GradeOptions
from selfknow.train.options import CalibrateOptions, TrainOptions


@command(GenerateOptions)
def generate(options: GenerateOptions) -> list[dict[str, Any]]:
    """Answer questions, and grade the answers where there is gold."""
    from selfknow.answering import commands

    return commands.generate(options)


@command(GradeOptions)
def grade(options: GradeOptions) -> list[dict[str, Any]]:
    """Mark stored responses right or wrong."""
    from selfknow.answering import commands

    return commands.grade(options)


@command(RescoreOptions)
def score(options: RescoreOptions) -> list[dict[str, Any]]:
    """Give stored responses their p_correct."""
    from selfknow.answering import commands

    return commands.score(options)


@command(TrainOptions)
def fit(options: TrainOptions) -> Path:
    """Train and calibrate a head, from questions or graded records. Returns its folder."""
    from selfknow.train.run import train

    return train(options)


@command(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> dict[str, Any]:
    """Measure a head beside the baselines. Returns what metrics.json holds."""
    from selfknow.train.evaluate import fit_and_evaluate

    return fit_and_evaluate(options)


@command(CalibrateOptions)
def calibrate(options: CalibrateOptions) -> dict[str, Any]:
    """Certify the threshold at which a checkpoint answers, and store it. Returns the outcome."""
    from selfknow.train.certify import certify

    return certify(options)


@command(ExportOptions)
def export(options: ExportOptions) -> Path:
    """Write a folder that transformers loads with trust_remote_code. Returns it."""
    from selfknow.hub.export import export

    return export(options)


@command(PushOptions)
def push(options: PushOptions) -> str:
    """Upload an export, with its model card, to the Hub. Returns the repository's URL."""
    from selfknow.hub.push import push

    return push(options)
