"""The settings of `evaluate`, and those that `fok` and `rlmf` share."""

from dataclasses import dataclass
from typing import Any, ClassVar

from selfknow.answering.options import GenerateOptions, ScoreOptions
from selfknow.engines.options import PromptOptions
from selfknow.jobs.options import SAVE_SECONDS, option
from selfknow.labels.options import EntailmentOptions, GradeOptions


@dataclass(kw_only=True)
class ConsistencyOptions(EntailmentOptions):
    baseline_samples: int = option("sampled answers for the consistency baselines", 10, least=2)


@dataclass(kw_only=True)
class EvaluateOptions(ConsistencyOptions, GenerateOptions):
    baselines: Any = option("more baselines, comma-separated, or all; see docs/baselines.md")
    fit_data: Any = option(
        "other questions or records, on which to fit the probe and calibrate baselines", many=True
    )
    reward_model: str | None = option("the model for the reward baseline", kind=str)
    judge_baseline: str | None = option("the model for the judge baseline", kind=str)
    judge_baseline_endpoint: str | None = option("the server that runs it", kind=str)
    escalation_data: Any = option(
        "a stronger model's graded records, to plot accuracy against the share escalated", many=True
    )


@dataclass(kw_only=True)
class FineTuneOptions(PromptOptions, ScoreOptions, GradeOptions):
    """What the commands that train adapters share."""

    unused: ClassVar[tuple[str, ...]] = ("regrade", "answer_tokens")
    max_steps: int | None = option("stop each training after this many steps", kind=int, least=1)
    max_length: int | None = option("the most tokens in a training example", kind=int, least=2)
    save_seconds: float = option("the time between saves while training", SAVE_SECONDS, least=0)
    data_name: str | None = option("what the model card calls the data", kind=str)


@dataclass(kw_only=True)
class HeldOutOptions(FineTuneOptions):
    held_out: Any = option("questions to test on, which no stage has seen", many=True)
    held_out_limit: int | None = option("use only this many of them", kind=int, least=1)
    baselines: Any = option("baselines, comma-separated, or all")
