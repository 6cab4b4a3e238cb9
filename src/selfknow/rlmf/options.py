"""The settings of the `rlmf` commands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from selfknow.answering.options import HedgeOptions
from selfknow.eval.options import FineTuneOptions, HeldOutOptions
from selfknow.jobs.options import DataOptions, option, stage_settings
from selfknow.labels.options import AgreementOptions


@dataclass(kw_only=True)
class RlmfOptions(AgreementOptions, FineTuneOptions):
    unused = (*FineTuneOptions.unused, "thinking")
    sft_data: Any = option("the questions for the warm-up (default: --data)", many=True)
    sft_limit: int | None = option("use only this many of them", kind=int, least=1)
    references: int | None = option(
        "samples that give a response its consistency (default: 10, or 20 from 3B parameters)",
        kind=int,
        least=1,
    )
    rater: str | None = option(
        "the language model that rates how sure prose sounds (default: the phrase map)", kind=str
    )
    rater_endpoint: str | None = option("the server that runs it", kind=str)
    keep: int | None = option("choose this many of --data for GRPO", kind=int, least=1)
    selection: str | None = option(
        "how to choose them (default: metacognitive)", choices=("metacognitive", "active", "random")
    )
    rated_answers: int = option("answers whose self-ratings are averaged", 1, least=1)
    sft: Mapping[str, Any] | None = stage_settings("the warm-up")
    grpo: Mapping[str, Any] | None = stage_settings("GRPO")


@dataclass(kw_only=True)
class RlmfEvaluateOptions(HeldOutOptions, RlmfOptions):
    pass


@dataclass(kw_only=True)
class RlmfHedgeOptions(HedgeOptions, DataOptions):
    unused = ("work_dir",)
