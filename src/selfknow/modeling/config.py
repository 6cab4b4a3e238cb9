"""The versioned `selfknow` block in a checkpoint's config.json. docs/formats.md describes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor

from selfknow.chat.prompts import TaskSettings, template_marks
from selfknow.chat.turns import TurnMarks
from selfknow.errors import SelfKnowError
from selfknow.heads.calibrator import NEAREST, Calibrator
from selfknow.modeling.fingerprint import first_difference

FORMAT_VERSION = 2
EXPORT_KEYS = ("auto_map", "custom_pipelines")  # they name files that only an export has


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter: the stage that trained it, and the backbone's precision at the time."""

    stage: str
    sha256: str
    dtype: str

    def __post_init__(self) -> None:
        if not self.stage.isidentifier():  # it names a folder
            raise ValueError(f"{self.stage!r} is no name for a stage")


@dataclass
class Backbone:
    """Whose weights the head reads.

    Attributes:
        fingerprint: Of the weights with every adapter merged, and `base_fingerprint` with none.
        bundled: Whether the weights are in the checkpoint's folder.
        adapters: Merged into the weights on loading, in order.
        merged: The adapters that the stored weights hold already.
    """

    id: str = ""
    revision: str | None = None
    fingerprint: dict[str, str] = field(default_factory=dict)
    bundled: bool = False
    adapters: list[Adapter] = field(default_factory=list)
    base_fingerprint: dict[str, str] = field(default_factory=dict)
    merged: list[Adapter] = field(default_factory=list)

    @property
    def changes(self) -> list[Adapter]:
        """Every adapter that has changed the published weights, in order."""
        return self.merged + self.adapters

    @property
    def stages(self) -> list[str]:
        return [adapter.stage for adapter in self.changes]

    @property
    def checksums(self) -> list[str]:
        return [adapter.sha256 for adapter in self.changes]

    @property
    def needs_float32(self) -> bool:
        """Whether an adapter was trained in it, and would be moved by a merge in 16 bits."""
        return any(adapter.dtype == "float32" for adapter in self.adapters)

    def difference(self, other: Backbone) -> str | None:
        """What tells the two weights apart, by more than their precision."""
        if self.checksums != other.checksums:
            return "their adapters"
        if self.changes:  # merging rounds, by more than fingerprints allow where values cancel
            if self.adapters and other.adapters and self.merged == other.merged:
                return first_difference(self.base_fingerprint, other.base_fingerprint)
            if self.adapters or other.adapters:
                return None
        return first_difference(self.fingerprint, other.fingerprint)


@dataclass
class Fok:
    """How a model that went through feeling-of-knowing training is asked.

    Attributes:
        feeling: The prompt after which the next token, Yes or No, gives J.
        judging: The prompt for a thought, a verdict and a response. Only FGPO sets it, and J is
            then read at that verdict.
    """

    feeling: TaskSettings
    judging: TaskSettings | None = None


@dataclass
class Tuned:
    """What `fok` or `rlmf`, the `method`, last did to the weights.

    Attributes:
        answering: Each task's prompt for a plain answer, under which labels were taken.
        stale_head: Whether the model had a correctness head before its weights changed.
        training: What each stage was given, and what it counted.
        results: What the run measured, for the model card.
    """

    method: str
    answering: dict[str, TaskSettings]
    stale_head: bool = False
    training: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Certificate:
    """With probability `confidence`, answers scored `threshold` or more err at most `max_error`.

    Attributes:
        tasks: The prompt and decoding of each task that it covers, by `Conversation.kind`.
            They are a copy, so that a later change to the checkpoint's own cannot inherit the
            guarantee.
        questions: How many held-out questions it rests on. Of them `answered` reached the
            threshold, and of those `wrong` were wrong.
        data: What those questions are called, and `grader` what judged the answers.
        familiar_up_to: The `unfamiliarity` past which nothing is answered. It is over 1 if the
            held-out questions were themselves unfamiliar to the head.
    """

    threshold: float
    max_error: float
    confidence: float
    tasks: dict[str, TaskSettings]
    questions: int
    answered: int
    wrong: int
    data: str = ""
    grader: str = ""
    familiar_up_to: float = 1.0

    def __post_init__(self) -> None:
        if not all(0 <= p <= 1 for p in (self.threshold, self.max_error, self.confidence)):
            raise ValueError("a certificate's threshold, max_error and confidence lie in 0 to 1")
        if not (self.answered and 0 <= self.wrong <= self.answered <= self.questions):
            raise ValueError("the certificate's counts do not add up")

    @property
    def uncertified_threshold(self) -> float:
        """For other questions, where an average over the held-out ones says nothing.

        From 1 - `max_error` up, a calibrated score bounds the error of each answer.
        """
        return max(self.threshold, round(1 - self.max_error, 10))


@dataclass
class SelfKnowConfig:
    """Everything in a checkpoint but weights and tokenizer.

    Attributes:
        head: The head's `kind`, its constructor's `settings` and the `signals` that it reads.
        tasks: The prompt and decoding of each task that the head was calibrated on.
        default_task: That of a question which names none.
        adaptation: What `calibrate --adapt` fitted. It moves every probability, last of all.
        baseline_calibrators: For the scores that come free with the head's, fitted on the same
            held-out rows.
        certificate: The threshold that `calibrate` certified for this head and calibrator.
        results: What training measured, for the model card.
        trained_on: A short hash of each question that the head has seen. Being long, it is stored
            in the head's file and not in the config.
    """

    backbone: Backbone = field(default_factory=Backbone)
    head: dict[str, Any] | None = None
    tasks: dict[str, TaskSettings] = field(default_factory=dict)
    default_task: str = "trivia"
    turns: TurnMarks = field(default_factory=TurnMarks)
    calibrator: Calibrator = field(default_factory=Calibrator)
    adaptation: Calibrator | None = None
    baseline_calibrators: dict[str, Calibrator] = field(default_factory=dict)
    certificate: Certificate | None = None
    results: dict[str, Any] = field(default_factory=dict)
    tuned: Tuned | None = None
    fok: Fok | None = None
    trained_on: frozenset[str] = field(default=frozenset(), repr=False)

    @property
    def released_by_gnosis(self) -> bool:
        """Whether the head is the Gnosis authors' own. Our training always stores `turns`."""
        return bool(self.head and self.head["kind"] == "gnosis" and self.turns == TurnMarks())

    @property
    def adapted_on(self) -> frozenset[str]:
        """As `trained_on`, for the questions that `calibrate --adapt` refitted on."""
        return frozenset(self.results.get("adapted", {}).get("questions", ()))

    @property
    def calibrators(self) -> list[Calibrator]:
        return [self.calibrator] + ([self.adaptation] if self.adaptation else [])

    def adapted(self, p: Tensor) -> Tensor:
        adaptation = self.adaptation
        return p if adaptation is None else adaptation(p.logit(NEAREST))

    def ask_as(self, tasks: dict[str, TaskSettings], used: list[str], tokenizer: Any) -> None:
        """Take these prompts. The default task is the most `used` of those that need no choices."""
        self.tasks, self.turns = tasks, template_marks(tokenizer, list(tasks.values()))
        free = (task for task in tasks if task != "choice")
        self.default_task = max(free, key=used.count, default="trivia")

    def without_head(self, backbone: Backbone) -> SelfKnowConfig:
        """The ways of asking, and nothing that was fitted or measured with a head."""
        return SelfKnowConfig(
            backbone,
            tasks=self.tasks,
            default_task=self.default_task,
            turns=self.turns,
            tuned=self.tuned,
            fok=self.fok,
        )

    def to_dict(self) -> dict[str, Any]:
        values = {name: value for name, value in asdict(self).items() if name != "trained_on"}
        return {"format_version": FORMAT_VERSION, **values}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], source: str) -> SelfKnowConfig:
        version = stored.get("format_version") if isinstance(stored, Mapping) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise SelfKnowError(
                f"{source} has checkpoint format version {version}, and this selfknow reads up to "
                f"version {FORMAT_VERSION}. Upgrade selfknow to a newer release."
            )
        try:
            values = dict(stored)
            if values.pop("format_version") not in range(1, FORMAT_VERSION + 1):
                raise ValueError(f"format_version is {version!r}")
            adapters = {
                key: [Adapter(**adapter) for adapter in values["backbone"].get(key, ())]
                for key in ("adapters", "merged")
            }
            values["backbone"] = Backbone(**{**values["backbone"], **adapters})
            if (fok := values.get("fok")) is not None:
                judging = fok["judging"] and TaskSettings().changed(**fok["judging"])
                values["fok"] = Fok(TaskSettings(**fok["feeling"]), judging)
            if (tuned := values.get("tuned")) is not None:
                values["tuned"] = Tuned(**{**tuned, "answering": _read_tasks(tuned["answering"])})
            values["tasks"] = _read_tasks(values["tasks"])
            values["turns"] = TurnMarks(**values["turns"])
            values["calibrator"] = Calibrator(**values["calibrator"])
            if values.get("adaptation") is not None:
                values["adaptation"] = Calibrator(**values["adaptation"])
            values["baseline_calibrators"] = {
                name: Calibrator(**v) for name, v in values["baseline_calibrators"].items()
            }
            if (certificate := values.get("certificate")) is not None:
                tasks = _read_tasks(certificate["tasks"])
                values["certificate"] = Certificate(**{**certificate, "tasks": tasks})
            return cls(**values)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise SelfKnowError(
                f"The selfknow block in the config.json of {source} is damaged ({error!r}). "
                "Restore the file, or train the head again."
            ) from error


def config_in(config: Mapping[str, Any], source: str) -> SelfKnowConfig | None:
    """The block of a stored config; a plain backbone's or a Gnosis checkpoint's has none."""
    return SelfKnowConfig.from_dict(config["selfknow"], source) if "selfknow" in config else None


def _read_tasks(stored: Mapping[str, Any]) -> dict[str, TaskSettings]:
    return {name: TaskSettings().changed(**settings) for name, settings in stored.items()}
