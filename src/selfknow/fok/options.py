"""The settings of the `fok` commands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from selfknow.eval.options import ConsistencyOptions, FineTuneOptions, HeldOutOptions
from selfknow.jobs.options import Data, option


@dataclass(kw_only=True)
class FokOptions(FineTuneOptions):
    """`data` is the update set: the questions whose answers the model is to learn."""

    auxiliary: Data | None = option(
        "more questions, whose answers are not taught; any that are in --data are skipped",
        action="extend",
    )
    auxiliary_limit: int | None = option("use only this many of them", least=1)
    samples: int | None = option(
        "sampled responses to each question (default: 4, or 16 from 3B parameters)", least=1
    )
    states: int | None = option(
        "knowledge states, with the first and the last (default: 4, or 7 from 3B parameters)",
        least=2,
    )
    op_sft: Mapping[str, Any] | None = option("the settings of OP-SFT, and of plain SFT")
    kd_ft: Mapping[str, Any] | None = option("the settings of KΔ-FT")
    warm_up: Mapping[str, Any] | None = option("the settings of FGPO's warm-up")
    fgpo: Mapping[str, Any] | None = option("the settings of FGPO")


@dataclass(kw_only=True)
class OpSftOptions(FokOptions):
    corrector: str | None = option(
        "what corrects responses: rule, self or a language model (default: rule, or self from "
        "3B parameters)"
    )
    corrector_endpoint: str | None = option("the server that runs it")


@dataclass(kw_only=True)
class FgpoOptions(FokOptions):
    reason_judge: str | None = option(
        "the language model that judges reasons for declining (default: a rule)"
    )
    reason_judge_endpoint: str | None = option("the server that runs it")


@dataclass(kw_only=True)
class FokEvaluateOptions(ConsistencyOptions, HeldOutOptions, FokOptions):
    retention: Data | None = option(
        "multiple-choice sets, such as MMLU and ARC, each measured", action="extend"
    )
    retention_limit: int | None = option("use only this many rows of each", least=1)
    sampled_limit: int | None = option(
        "run the consistency baselines on this many questions", least=1
    )
    elical: str | None = option(
        "the folder or Hub id of EliCal's published weights (default: fit an approximation)"
    )


@dataclass(kw_only=True)
class FokRunOptions(FokEvaluateOptions, FgpoOptions, OpSftOptions):
    head_data: Data | None = option(
        "other questions with gold, on which a fresh correctness head is trained and certified",
        action="extend",
    )
    max_error: float | None = option(
        "the error to certify for that head (default: as in `train`)", least=0.001, most=0.999
    )
