"""The `selfknow rlmf` commands, as functions. Each takes its command's flags as keywords."""

from pathlib import Path
from typing import Any

from selfknow import options as _options

__all__ = ["evaluate", "grpo", "hedge", "run", "select", "sft"]


def run(**options: Any) -> Path:
    """Warm up, reinforce and evaluate. Returns the checkpoint, which holds the report."""
    settings = _options.RlmfEvaluateOptions.build(**options)
    return _commands().run(settings)


def sft(**options: Any) -> Path:
    """Teach the tagged format, on the model's own answers. Returns the checkpoint."""
    settings = _options.RlmfOptions.build(**options)
    return _commands().run_stage("sft", settings)


def select(**options: Any) -> list[dict[str, Any]]:
    """Choose `keep` of the questions to train on."""
    settings = _options.RlmfOptions.build(**options)
    return _commands().select(settings)


def grpo(**options: Any) -> Path:
    """Reinforce faithful confidence. Returns the checkpoint."""
    settings = _options.RlmfOptions.build(**options)
    return _commands().run_stage("grpo", settings)


def evaluate(**options: Any) -> dict[str, Any]:
    """Measure each stage of a checkpoint. Returns what metrics.json holds."""
    settings = _options.RlmfEvaluateOptions.build(**options)
    return _commands().evaluate(settings)


def hedge(**options: Any) -> list[dict[str, Any]]:
    """Give stored responses a `hedged` text, which says their confidence in words."""
    from selfknow.answering.hedging.stored import hedge_records

    return hedge_records(_options.RlmfHedgeOptions.build(**options))


def _commands() -> Any:
    from selfknow.rlmf.stages import commands  # loads torch and TRL

    return commands
