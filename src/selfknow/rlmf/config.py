"""Each stage's settings: the recipe's, over defaults that follow the model and the data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from selfknow.eval.evaluator import LARGE
from selfknow.jobs.options import option
from selfknow.labels.agreement import MATCH
from selfknow.rlmf.options import RlmfOptions
from selfknow.train.grpo import PolicyConfig
from selfknow.train.lora import StageConfig, stage_config


@dataclass(kw_only=True)
class WarmUpConfig(StageConfig):
    responses: int = option("of each question's samples, how many become examples", 1, least=1)
    confidence_weight: float = option("of the loss on a confidence's tokens", 1.0, least=0.001)
    answer_weight: float = option("of the loss on a sentence's own words", 1.0, least=0.001)
    hold: bool = option("hold those words to the model's plain answers, by a KL loss", False)
    spread: float = option("above 0, confidence is fitted as a number, this loosely", 0.0, least=0)
    balance: float = option("at 1, every fifth of g weighs the same in it", 0.0, least=0, most=1)
    length_instruction: bool = option("tell the model how many sentences to write", False)
    validation_share: float = option("the questions that choose the epoch", 0.0, least=0, most=0.9)


@dataclass(kw_only=True)
class RlmfGrpoConfig(PolicyConfig):
    metacognitive: bool = option("scale the advantage by Z; without it, this is plain RL", True)
    credit: Literal["confidence", "all"] = option(
        "the tokens that faithfulness and calibration reward; in the paper, all", "all"
    )
    max_sentences: int | None = option("later ones count as invalid", least=1)
    k: float = option("the offset in k + Z", 1.0)
    normalise_z: Literal["none", "centre", "standardise"] = option("within a group", "none")
    scale_below_mean: bool = option("multiply below-mean faithfulness by k + 1 − Z", False)
    faithfulness_weight: float = option("of that reward", 12.0, least=0)
    strict_format_weight: float = option("of that reward", 3.0, least=0)
    soft_format_weight: float = option("of that reward", 3.0, least=0)
    accuracy_weight: float = option("of that reward", 1.0, least=0)
    calibration_weight: float = option("of that reward", 1.0, least=0)


@dataclass(frozen=True)
class RlmfConfig:
    sft: WarmUpConfig
    grpo: RlmfGrpoConfig


_SFT = {"rank": 32, "alpha": 64, "weight_decay": 0.01, "warmup_share": 0.1, "schedule": "cosine"}
_GRPO = {"rank": 64, "alpha": 64, "warmup_share": 0.1, "schedule": "cosine", "max_grad_norm": 0.1}
_GRPO |= {"credit": "confidence", "validation_share": 0.1}
_SAMPLING = {"kl": 0.1, "temperature": 0.7}
# Each stage's defaults, and the fewest steps that it needs.
_PAPER: dict[str, tuple[dict[str, Any], int]] = {
    "sft": (
        _SFT
        | {"learning_rate": 3e-5, "epochs": 5, "max_length": 1024, "gradient_checkpointing": True}
        | {"length_instruction": True, "validation_share": 0.1},
        200,
    ),
    "grpo": (
        _GRPO
        | _SAMPLING
        | {"learning_rate": 5e-6, "dropout": 0.05, "batch": 2, "group": 32, "micro_batch": 1}
        | {"max_new_tokens": 256, "max_length": 512, "gradient_checkpointing": True},
        0,
    ),
}
_NUMERIC = {"spread": 0.15, "balance": 1, "confidence_weight": 2, "hold": True}
# A stray token breaks the format, and that penalty drowns all that the step says of confidence.
_ROLLOUTS = {"max_new_tokens": 64, "min_p": 0.05}
_SMALL: dict[str, tuple[dict[str, Any], int]] = {
    "sft": (_SFT | _NUMERIC | {"learning_rate": 5e-4, "responses": 2}, 40),
    "grpo": (_GRPO | _SAMPLING | _ROLLOUTS | {"learning_rate": 3e-5, "batch": 4}, 0),
}


def choose_config(options: RlmfOptions, parameters: int, questions: int) -> RlmfConfig:
    defaults = _PAPER if parameters >= LARGE else _SMALL
    examples = questions * defaults["sft"][0].get("responses", 1)
    grpo, fewest = defaults["grpo"]
    if options.agreement == MATCH:  # nothing matches filler, so filler at 0.00 would be rewarded
        grpo = grpo | {"max_sentences": 1}
    return RlmfConfig(
        stage_config(WarmUpConfig, "sft", options, examples, *defaults["sft"]),
        stage_config(RlmfGrpoConfig, "grpo", options, questions, grpo, fewest),
    )
