"""Each stage's settings: the recipe's, over defaults that follow the model and the data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from selfknow.errors import SelfKnowError
from selfknow.eval.evaluator import LARGE
from selfknow.fok.options import FokOptions
from selfknow.jobs.options import option
from selfknow.train.grpo import PolicyConfig
from selfknow.train.lora import StageConfig, stage_config

T = TypeVar("T", bound=StageConfig)


@dataclass(kw_only=True)
class OpSftConfig(StageConfig):
    sample_tokens: int = option("the most tokens in a sampled response", 256, least=1)
    supervise: Literal["replacement", "ending"] = option(
        "the replacement alone; or the corrected ending, the turn's end and right responses too",
        "replacement",
    )
    anchor: float = option(
        "for each correction, this many answers to auxiliary questions are held as they were",
        0.0,
        least=0,
    )
    anchor_weight: float = option("of their KL loss", 1.0, least=0.001)


@dataclass(kw_only=True)
class KdFtConfig(StageConfig):
    anchor: float = option(
        "the share of each state's answers that are held as they were", 0.0, least=0, most=1
    )


@dataclass(kw_only=True)
class WarmUpConfig(StageConfig):
    hold: bool = option("hold the model's guesses to its plain answers, by a KL loss", True)


@dataclass(kw_only=True)
class FgpoConfig(PolicyConfig):
    estimator: Literal["regret", "exact", "sampled"] = option(
        "the first two follow each thought by both verdicts; the paper samples one", "regret"
    )

    def __post_init__(self, *_: Any) -> None:
        super().__post_init__()
        if self.estimator != "sampled" and self.group % 2:
            raise SelfKnowError(f"group must be even, to hold both verdicts, not {self.group}.")


@dataclass(frozen=True)
class FokConfig:
    samples: int
    states: int
    corrector: str
    op_sft: OpSftConfig
    kd_ft: KdFtConfig
    warm_up: WarmUpConfig
    fgpo: FgpoConfig


_LARGE = {"batch": 64, "micro_batch": 16, "gradient_checkpointing": True}
_KNOWLEDGE = {"rank": 64, "alpha": 128, "depth": 2 / 3, "schedule": "cosine", "warmup_share": 0.03}
_FEELING = {"weight_decay": 0.01, "max_length": 512}
_POLICY = {"alpha": 64, "weight_decay": 0.01, "max_length": 1024, "validation_share": 0.15}
_FORMAT = {"schedule": "cosine", "warmup_share": 0.05}
# Each stage's defaults, and the fewest steps that it needs.
_PAPER: dict[str, tuple[dict[str, Any], int]] = {
    "op_sft": (_KNOWLEDGE | _LARGE | {"learning_rate": 2e-5, "max_grad_norm": 0}, 240),
    "kd_ft": (_FEELING | _LARGE | {"learning_rate": 1e-5}, 100),
    "warm_up": (_FORMAT | _LARGE | {"epochs": 0}, 0),
    "fgpo": (_POLICY | _LARGE | {"learning_rate": 5e-7, "micro_batch": 1}, 0),
}
_ROLLOUTS = {"group": 2, "max_new_tokens": 96, "min_p": 0.05}
_SMALL: dict[str, tuple[dict[str, Any], int]] = {
    "op_sft": (_KNOWLEDGE | {"learning_rate": 6e-4, "batch": 8}, 120),
    "kd_ft": (_FEELING | _FORMAT | {"learning_rate": 2e-4, "batch": 16}, 24),
    "warm_up": (_FORMAT | {"learning_rate": 5e-4, "batch": 8}, 54),
    "fgpo": (_POLICY | _ROLLOUTS | {"learning_rate": 5e-5, "batch": 8}, 0),
}
_THINKING_TOKENS = 1024  # cut off before its verdict, every completion earns the same
_ANCHOR = {"anchor": 0.35, "anchor_weight": 2}  # without it, new facts push out old ones


def choose_config(options: FokOptions, parameters: int, update: int, taught: int) -> FokConfig:
    """`update` counts the update questions, and `taught` those and the auxiliary ones."""
    large = parameters >= LARGE
    samples = options.samples or (16 if large else 4)
    states = options.states or (7 if large else 4)

    def config(kind: type[T], stage: str, examples: int, longer: int = 1, **changes: Any) -> T:
        defaults, fewest_steps = (_PAPER if large else _SMALL)[stage]
        return stage_config(
            kind, stage, options, examples, defaults | changes, longer * fewest_steps
        )

    anchored = _ANCHOR if taught > update and not large else {}
    longer = 2 if anchored else 1  # with no anchor, more steps would only risk more forgetting
    room = {"max_new_tokens": _THINKING_TOKENS} if options.thinking else {}
    return FokConfig(
        samples,
        states,
        getattr(options, "corrector", None) or ("self" if large else "rule"),
        config(OpSftConfig, "op_sft", update * samples, longer, **anchored),
        config(KdFtConfig, "kd_ft", taught * states),
        config(WarmUpConfig, "warm_up", taught),
        config(FgpoConfig, "fgpo", taught, **room),
    )
