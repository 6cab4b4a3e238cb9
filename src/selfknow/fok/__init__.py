"""The `selfknow fok` commands, as functions. Each takes its command's flags as keywords."""

from pathlib import Path
from typing import Any

from selfknow import options as _options

__all__ = ["evaluate", "fgpo", "kd_ft", "op_sft", "run"]


def run(**options: Any) -> Path:
    """Run the three stages and evaluate them. Returns the checkpoint, which holds the report."""
    settings = _options.FokRunOptions.build(**options)
    return _commands().run(settings)


def op_sft(**options: Any) -> Path:
    """Stage 1: teach facts by correcting the model's own responses. Returns the checkpoint."""
    settings = _options.OpSftOptions.build(**options)
    return _commands().run_stage("op_sft", settings)


def kd_ft(**options: Any) -> Path:
    """Stage 2: teach the model to judge what it can answer. Returns the checkpoint."""
    settings = _options.FokOptions.build(**options)
    return _commands().run_stage("kd_ft", settings)


def fgpo(**options: Any) -> Path:
    """Stage 3: teach it to answer or decline by that judgment. Returns the checkpoint."""
    settings = _options.FgpoOptions.build(**options)
    return _commands().run_stage("fgpo", settings)


def evaluate(**options: Any) -> dict[str, Any]:
    """Measure each stage of a checkpoint's last update. Returns what metrics.json holds."""
    settings = _options.FokEvaluateOptions.build(**options)
    return _commands().evaluate(settings)


def _commands() -> Any:
    from selfknow.fok.stages import commands  # loads torch and TRL

    return commands
