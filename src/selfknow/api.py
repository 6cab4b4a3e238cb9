"""The commands, as functions. Each takes its command's flags as keywords, and `config=` a recipe.

`data` may be a path, a Hub data set, a list of dicts or a `datasets.Dataset`; `grader` may be a
callable. Imports wait for the call, so that `import selfknow` stays quick.
"""

from pathlib import Path
from typing import Any

from selfknow.options import (
    CalibrateOptions,
    EvaluateOptions,
    ExportOptions,
    GenerateOptions,
    GradeOptions,
    PushOptions,
    ScoreOptions,
    TrainOptions,
)


def generate(**options: Any) -> list[dict[str, Any]]:
    """Answer questions, and grade the answers where there is gold."""
    from selfknow.answering import commands

    return commands.generate(GenerateOptions.build(**options))


def grade(**options: Any) -> list[dict[str, Any]]:
    """Mark stored responses right or wrong."""
    from selfknow.answering import commands

    return commands.grade(GradeOptions.build(**options))


def score(**options: Any) -> list[dict[str, Any]]:
    """Give stored responses their `p_correct`."""
    from selfknow.answering import commands

    return commands.score(ScoreOptions.build(**options))


def fit(**options: Any) -> Path:
    """Train and calibrate a head, from questions or graded records. Returns its folder."""
    from selfknow.train.run import train

    return train(TrainOptions.build(**options))


def evaluate(**options: Any) -> dict[str, Any]:
    """Measure a head beside the baselines. Returns what metrics.json holds."""
    from selfknow.train.evaluate import fit_and_evaluate

    return fit_and_evaluate(EvaluateOptions.build(**options))


def calibrate(**options: Any) -> dict[str, Any]:
    """Certify the threshold at which a checkpoint answers, and store it. Returns the outcome."""
    from selfknow.train.certify import certify

    return certify(CalibrateOptions.build(**options))


def export(**options: Any) -> Path:
    """Write a folder that transformers loads with `trust_remote_code=True`. Returns it."""
    from selfknow.hub.export import export

    return export(ExportOptions.build(**options))


def push(**options: Any) -> str:
    """Upload an export to the Hub repository `out`. Returns its URL."""
    from selfknow.hub.push import push

    return push(PushOptions.build(**options))
