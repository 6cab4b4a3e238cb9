"""The settings of `evaluate`, and those that `fok` and `rlmf` share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from selfknow.answering.options import GenerateOptions, ScoreOptions, SentenceOptions
from selfknow.engines.options import PromptOptions
from selfknow.jobs.options import SAVE_SECONDS, Data, option
from selfknow.labels.options import EntailmentOptions, GradeOptions


@dataclass(kw_only=True)
class ConsistencyOptions(EntailmentOptions):
    baseline_samples: int = option("sampled answers for the consistency baselines", 10, least=2)


@dataclass(kw_only=True)
class EvaluateOptions(SentenceOptions, ConsistencyOptions, GenerateOptions):
    baselines: str | Sequence[str] | None = option(
        "more baselines, comma-separated, or all; see docs/baselines.md"
    )
    fit_data: Data | None = option(
        "other questions or records, on which to fit the probe and calibrate baselines",
        action="extend",
    )
    reward_model: str | None = option("the model for the reward baseline")
    judge_baseline: str | None = option("the model for the judge baseline")
    judge_baseline_endpoint: str | None = option("the server that runs it")
    escalation_data: Data | None = option(
        "a stronger model's graded records, to plot accuracy against the share escalated",
        action="extend",
    )


@dataclass(kw_only=True)
class FineTuneOptions(PromptOptions, ScoreOptions, GradeOptions):
    """What the commands that train adapters share."""

    regrade: bool = field(default=False, init=False)
    settle: None = field(default=None, init=False)
    answer_tokens: None = field(default=None, init=False)
    max_steps: int | None = option("stop each training after this many steps", least=1)
    max_length: int | None = option("the most tokens in a training example", least=2)
    probe: bool = option("after the warm-up, build in a linear probe, which the paper lacks", True)
    save_seconds: float = option("the time between saves while training", SAVE_SECONDS, least=0)
    data_name: str | None = option("what the model card calls the data")


@dataclass(kw_only=True)
class HeldOutOptions(FineTuneOptions):
    held_out: Data | None = option("questions to test on, which no stage has seen", action="extend")
    held_out_limit: int | None = option("use only this many of them", least=1)
    baselines: str | Sequence[str] | None = option("baselines, comma-separated, or all")
