"""The settings of the `rlmf` commands."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from selfknow.answering.options import HedgeOptions
from selfknow.eval.options import FineTuneOptions, HeldOutOptions
from selfknow.jobs.options import Data, DataOptions, option
from selfknow.labels.options import AgreementOptions


@dataclass(kw_only=True)
class RlmfOptions(AgreementOptions, FineTuneOptions):
    thinking: None = field(default=None, init=False)
    sft_data: Data | None = option(
        "the questions for the warm-up (default: --data)", action="extend"
    )
    sft_limit: int | None = option("use only this many of them", least=1)
    references: int | None = option(
        "samples that give a response its consistency (default: 10, or 20 from 3B parameters)",
        least=1,
    )
    rater: str | None = option(
        "the language model that rates how sure prose sounds (default: the phrase map)"
    )
    rater_endpoint: str | None = option("the server that runs it")
    keep: int | None = option("choose this many of --data for GRPO", least=1)
    selection: Literal["metacognitive", "active", "random"] | None = option(
        "how to choose them (default: metacognitive)"
    )
    rated_answers: int = option("answers whose self-ratings are averaged", 1, least=1)
    sft: Mapping[str, Any] | None = option("the settings of the warm-up")
    grpo: Mapping[str, Any] | None = option("the settings of GRPO")


@dataclass(kw_only=True)
class RlmfEvaluateOptions(RlmfOptions, HeldOutOptions):
    pass


@dataclass(kw_only=True)
class RlmfHedgeOptions(HedgeOptions, DataOptions):
    work_dir: None = field(default=None, init=False)
