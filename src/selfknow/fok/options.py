"""The settings of the `fok` commands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from selfknow.eval.options import ConsistencyOptions, FineTuneOptions, HeldOutOptions
from selfknow.jobs.options import option, stage_settings


@dataclass(kw_only=True)
class FokOptions(FineTuneOptions):
    """`data` is the update set: the questions whose answers the model is to learn."""

    auxiliary: Any = option(
        "more questions, which teach the judgment alone; any that are in --data are skipped",
        many=True,
    )
    auxiliary_limit: int | None = option("use only this many of them", kind=int, least=1)
    samples: int | None = option(
        "sampled responses to each question (default: 4, or 16 from 3B parameters)",
        kind=int,
        least=1,
    )
    states: int | None = option(
        "knowledge states, with the first and the last (default: 4, or 7 from 3B parameters)",
        kind=int,
        least=2,
    )
    op_sft: Mapping[str, Any] | None = stage_settings("OP-SFT, and of plain SFT")
    kd_ft: Mapping[str, Any] | None = stage_settings("KΔ-FT")
    warm_up: Mapping[str, Any] | None = stage_settings("FGPO's warm-up")
    fgpo: Mapping[str, Any] | None = stage_settings("FGPO")


@dataclass(kw_only=True)
class OpSftOptions(FokOptions):
    corrector: str | None = option(
        "what corrects responses: rule, self or a language model (default: rule, or self from "
        "3B parameters)",
        kind=str,
    )
    corrector_endpoint: str | None = option("the server that runs it", kind=str)


@dataclass(kw_only=True)
class FgpoOptions(FokOptions):
    reason_judge: str | None = option(
        "the language model that judges reasons for declining (default: a rule)", kind=str
    )
    reason_judge_endpoint: str | None = option("the server that runs it", kind=str)


@dataclass(kw_only=True)
class FokEvaluateOptions(ConsistencyOptions, HeldOutOptions, FokOptions):
    retention: Any = option("multiple-choice sets, such as MMLU and ARC, each measured", many=True)
    retention_limit: int | None = option("use only this many rows of each", kind=int, least=1)
    sampled_limit: int | None = option(
        "run the consistency baselines on this many questions", kind=int, least=1
    )
    elical: str | None = option(
        "the folder or Hub id of EliCal's published weights (default: fit an approximation)",
        kind=str,
    )


@dataclass(kw_only=True)
class FokRunOptions(FokEvaluateOptions, FgpoOptions, OpSftOptions):
    pass
