"""The settings of `train` and `calibrate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from selfknow.answering.options import GenerateOptions
from selfknow.data.splits import Rebalancing
from selfknow.jobs.options import PathLike, merged, option, read_recipe
from selfknow.labels.options import AgreementOptions

GENERAL_RECIPE = "recipes/general.yaml"
# Its settings that do not go with some of the user's.
_GIVES_WAY = {"settle": ("grader", "judge"), "unfamiliar": ("head",), "tasks": ("thinking",)}


@dataclass(kw_only=True)
class GoldFreeOptions(GenerateOptions, AgreementOptions):
    labels: Literal["gold", "judge", "reference", "consistency"] | None = option(
        "what labels the rows that have no gold answer (default: consistency if no row has one; "
        "otherwise gold, which leaves them out)"
    )
    references: int = option("other samples that consistency compares an answer with", 5, least=1)
    reference_model: str | None = option("a stronger model, whose answers stand in for gold")
    reference_endpoint: str | None = option(
        "the OpenAI-compatible server that runs it (default: load it here)"
    )
    agreement: str = option(
        "what compares two answers: match, nli, a language model, or auto, which is match and "
        "then nli for long sentences",
        "auto",
    )


@dataclass(kw_only=True)
class CertifyOptions(GenerateOptions):
    max_error: float | None = option(
        "the error to certify among the questions that are answered", least=0, most=1
    )
    average: bool = option(
        "allow a threshold under 1 - max-error, which answers more but relies on easy questions",
        False,
    )
    confidence: float = option("how sure the certificate is", 0.95, least=0.5, most=0.9999)


@dataclass(kw_only=True)
class TrainOptions(GoldFreeOptions, CertifyOptions):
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
    certify_share: float = option(
        "the share of the questions with gold that are held out to certify a threshold",
        0.0,
        least=0,
        most=0.9,
    )
    rebalance: Rebalancing = option(
        "even out right and wrong answers among the rows that are fitted", "none"
    )
    gold_share: float = option(
        "the share of questions whose gold answer, and a plausible wrong one, are fitted too",
        0.0,
        least=0,
        most=1,
    )
    unfamiliar: PathLike | Sequence[PathLike] | None = option(
        "files of inputs for the head to flag, one for each kind, such as small talk",
        action="extend",
    )
    epochs: float | None = option("passes over the rows (default: the head's)", least=0.01)
    learning_rate: float | None = option("the peak rate (default: the head's)", least=0)
    train_batch_size: int | None = option("rows in a step, on each process", least=1)
    gradient_accumulation_steps: int = option("steps in an update", 1, least=1)
    round_head: bool = option("round the head to 16 bits before calibrating it", False)
    data_name: str | None = option("what the model card calls the data")

    @classmethod
    def recipe(cls, own: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """With no data, the general recipe's settings. `train` reads its data."""
        if own.get("data") is not None or given.get("data") is not None:
            return own
        general = read_recipe(GENERAL_RECIPE) | {"data": None}
        asked = own | {name: value for name, value in given.items() if value is not None}
        for name, rivals in _GIVES_WAY.items():
            if any(asked.get(rival) not in (None, "selfknow") for rival in rivals):
                del general[name]
        return merged(general, own)


@dataclass(kw_only=True)
class CalibrateOptions(CertifyOptions):
    out: PathLike | None = option("the checkpoint to write (default: --model, in place)")
    adapt: bool = option(
        "first refit the probabilities: to half of the rows, or to all without --max-error", False
    )
    to_label: PathLike | None = option(
        "only write this table, of answers to mark right or wrong and then give as --data"
    )
    rows: int = option("how many answers that table has", 300, least=1)
