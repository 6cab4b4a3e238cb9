"""The `selfknow rlmf` commands, as functions. Each takes its command's flags as keywords."""

from pathlib import Path
from typing import Any

from selfknow.jobs.options import command
from selfknow.rlmf.options import RlmfEvaluateOptions, RlmfHedgeOptions, RlmfOptions

__all__ = ["evaluate", "grpo", "hedge", "run", "select", "sft"]


@command(RlmfEvaluateOptions)
def run(options: RlmfEvaluateOptions) -> Path:
    """Warm up, reinforce and evaluate. Returns the checkpoint, which holds the report."""
    return _pipeline().train(options)


@command(RlmfOptions)
def sft(options: RlmfOptions) -> Path:
    """Teach the tagged format, on the model's own answers. Returns the checkpoint."""
    return _pipeline().train(options, "sft")


@command(RlmfOptions)
def select(options: RlmfOptions) -> list[dict[str, Any]]:
    """Choose the questions to reinforce on. Returns `keep` of them."""
    return _pipeline().select(options)


@command(RlmfOptions)
def grpo(options: RlmfOptions) -> Path:
    """Reinforce confidence that matches consistency. Returns the checkpoint."""
    return _pipeline().train(options, "grpo")


@command(RlmfEvaluateOptions)
def evaluate(options: RlmfEvaluateOptions) -> dict[str, Any]:
    """Measure each stage of a checkpoint. Returns what metrics.json holds."""
    return _pipeline().evaluate(options)


@command(RlmfHedgeOptions)
def hedge(options: RlmfHedgeOptions) -> list[dict[str, Any]]:
    """Put the confidence of stored responses into words. Returns them with a `hedged` text."""
    from selfknow.rlmf.hedging import hedge_records

    return hedge_records(options)


def _pipeline() -> Any:
    from selfknow.rlmf.pipeline import RlmfPipeline  # loads torch and TRL

    return RlmfPipeline
