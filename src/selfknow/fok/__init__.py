"""The `selfknow fok` commands, as functions. Each takes its command's flags as keywords."""

from pathlib import Path
from typing import Any

from selfknow.fok.options import (
    FgpoOptions,
    FokEvaluateOptions,
    FokOptions,
    FokRunOptions,
    OpSftOptions,
)
from selfknow.jobs.options import command

__all__ = ["evaluate", "fgpo", "kd_ft", "op_sft", "run"]


@command(FokRunOptions)
def run(options: FokRunOptions) -> Path:
    """Run the three stages and evaluate them. Returns the checkpoint, which holds the report."""
    return _pipeline().train(options)


@command(OpSftOptions)
def op_sft(options: OpSftOptions) -> Path:
    """Stage 1: teach facts by correcting the model's own responses. Returns the checkpoint."""
    return _pipeline().train(options, "op_sft")


@command(FokOptions)
def kd_ft(options: FokOptions) -> Path:
    """Stage 2: teach the model to judge what it can answer. Returns the checkpoint."""
    return _pipeline().train(options, "kd_ft")


@command(FgpoOptions)
def fgpo(options: FgpoOptions) -> Path:
    """Stage 3: teach it to answer or decline by that judgment. Returns the checkpoint."""
    return _pipeline().train(options, "fgpo")


@command(FokEvaluateOptions)
def evaluate(options: FokEvaluateOptions) -> dict[str, Any]:
    """Measure each stage of a checkpoint's last update. Returns what metrics.json holds."""
    return _pipeline().evaluate(options)


def _pipeline() -> Any:
    from selfknow.fok.pipeline import FokPipeline  # loads torch and TRL

    return FokPipeline
