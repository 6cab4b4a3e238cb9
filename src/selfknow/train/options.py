"""The settings of `train` and `calibrate`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from selfknow.answering.options import GenerateOptions
from selfknow.data.splits import Rebalancing
from selfknow.jobs.options import PathLike, option


@dataclass(kw_only=True)
class TrainOptions(GenerateOptions):
    head: Literal["selfknow", "gnosis", "gnosis-hidden"] = option(
        "the architecture: ours, Gnosis's, or Gnosis's hidden branch alone", "selfknow"
    )
    head_settings: Mapping[str, Any] | None = option("passed to the head's constructor")
    cache: Literal["head", "all", "none"] = option(
        "signals to keep on disk: the head's, those of every layer, or none, which runs the "
        "frozen backbone in the training loop",
        "head",
    )
    calibration_share: float = option("the share of questions held out to calibrate", 0.15, least=0)
    rebalance: Rebalancing = option(
        "even out right and wrong answers among the rows that are fitted", "none"
    )
    gold_share: float = option(
        "the share of questions whose gold answer, and a plausible wrong one, are fitted too",
        0.0,
        least=0,
        most=1,
    )
    unfamiliar: PathLike | None = option(
        "a file of inputs for the head to flag, such as small talk, in a `question` column"
    )
    epochs: float | None = option("passes over the rows (default: the head's)", least=0.01)
    learning_rate: float | None = option("the peak rate (default: the head's)", least=0)
    train_batch_size: int | None = option("rows in a step, on each process", least=1)
    gradient_accumulation_steps: int = option("steps in an update", 1, least=1)
    round_head: bool = option("round the head to 16 bits before calibrating it", False)
    data_name: str | None = option("what the model card calls the data")


@dataclass(kw_only=True)
class CalibrateOptions(GenerateOptions):
    out: PathLike | None = option("the checkpoint to write (default: --model, in place)")
    max_error: float | None = option(
        "the error to certify among the questions that are answered", least=0, most=1
    )
    average: bool = option(
        "allow a threshold under 1 - max-error, which answers more but relies on easy questions",
        False,
    )
    confidence: float = option("how sure the certificate is", 0.95, least=0.5, most=0.9999)
