"""Every command's settings. A field is at once a flag, a recipe key and a Python keyword."""

import difflib
import os
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Self

from selfknow.data.records import TASKS
from selfknow.errors import SelfKnowError

SAVE_SECONDS = 300.0


def option(
    help: str,
    default: Any = None,
    *,
    kind: type | None = None,
    choices: tuple[str, ...] | None = None,
    least: float | None = None,
    most: float | None = None,
    many: bool = False,
    repeat: bool = False,
    flag: bool = True,
) -> Any:
    """Declare a setting. `kind` is checked if given, or implied by the default."""
    kind = kind or (None if default is None else type(default))
    details = {
        "kind": kind,
        "choices": choices,
        "least": least,
        "most": most,
        "many": many,
        "repeat": repeat,
        "flag": flag,
    }
    return field(default=default, metadata={"help": help, **details})


@dataclass(kw_only=True)
class Options:
    unused: ClassVar[tuple[str, ...]] = ()  # inherited, but of no effect in this command

    @classmethod
    def settings(cls) -> list[Field[Any]]:
        return [setting for setting in fields(cls) if setting.name not in cls.unused]

    @classmethod
    def build(cls, config: str | os.PathLike[str] | None = None, **given: Any) -> Self:
        """Take the recipe `config`, and over it whatever is given and not None."""
        names = [setting.name for setting in cls.settings()]
        _check_names(given, names, "Unknown setting")
        recipe = read_recipe(config) if config else {}
        values = {key: value for key, value in recipe.items() if key in names}
        for setting in cls.settings():
            if (value := given.get(setting.name)) is not None:
                keyed = setting.metadata["kind"] is Mapping
                values[setting.name] = _merged(values.get(setting.name), value) if keyed else value
        return cls(**values)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not None:
                setattr(self, setting.name, _checked(setting.name, value, setting.metadata))

    def required(self, name: str) -> Any:
        if getattr(self, name) is None:
            raise SelfKnowError(f"--{name} is required.")
        return getattr(self, name)


@dataclass(kw_only=True)
class ModelOptions(Options):
    model: Any = option("a checkpoint folder or Hub id (default: the starter model)")
    revision: str | None = option("the model's Hub branch, tag or commit", kind=str)
    dtype: str | None = option(
        "the backbone's precision (default: float32 on a CPU, as stored on a GPU)",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    device: str | None = option(
        "cpu, cuda, cuda:1, or auto to spread over GPUs (default: a GPU if there is one)", kind=str
    )
    attn_implementation: str | None = option(
        "sdpa, eager or flash_attention_2 (default: flash attention if installed)", kind=str
    )
    batch_size: int = option("the most rows in one pass of the backbone", 64, least=1)


@dataclass(kw_only=True)
class DataOptions(Options):
    data: Any = option("a file, a folder of shards or a Hub data set; several are mixed", many=True)
    out: Any = option("where to write")
    work_dir: Any = option("where finished rows are kept for a resume (default: OUT.work)")
    task: str | None = option("the task of rows that name none", choices=TASKS)
    columns: Any = option("map fields to columns, as in question=Frage,answers=Antwort")
    encoding: str | None = option("the text encoding of the data", kind=str)
    limit: int | None = option("read only this many rows", kind=int, least=1)
    seed: int = option("seeds sampling, splits and training", 0, least=0, most=2**32 - 1)


@dataclass(kw_only=True)
class GradeOptions(DataOptions):
    grader: str | Callable[..., Any] | None = option(
        "grade with your function, given as package.module:name or file.py:name"
    )
    judge: str | None = option("grade with this language model", kind=str)
    judge_endpoint: str | None = option(
        "the OpenAI-compatible server that runs the judge (default: load it here)", kind=str
    )
    regrade: bool = option("replace the labels that rows bring", False)
    concurrency: int = option("requests in flight to a server", 16, least=1)


@dataclass(kw_only=True)
class PromptOptions(Options):
    """These override the checkpoint's prompt and decoding, or the task's defaults."""

    system_prompt: str | None = option("replace the whole prompt by this system turn", kind=str)
    thinking: bool | None = option("let the model think before it answers", kind=bool)
    max_new_tokens: int | None = option("the budget for a response", kind=int, least=1)
    answer_tokens: int | None = option(
        "if the budget ends mid-thought, close the thought and allow this many more",
        kind=int,
        least=0,
    )
    temperature: float | None = option("0 is greedy", kind=float, least=0)
    top_p: float | None = option("sample from this much of the mass", kind=float, least=0)
    top_k: int | None = option("sample from this many tokens", kind=int, least=0)
    tasks: Mapping[str, Mapping[str, Any]] | None = option(
        "prompt and decoding, task by task", kind=Mapping, flag=False
    )


@dataclass(kw_only=True)
class LoadOptions(ModelOptions):
    escalate_to: str | None = option(
        "a stronger model, which answers where p_correct is below the threshold", kind=str
    )
    escalate_endpoint: str | None = option(
        "the OpenAI-compatible server that runs it (default: load it here)", kind=str
    )


@dataclass(kw_only=True)
class DecideOptions(Options):
    threshold: float | None = option(
        "answer only at this p_correct or above, with no guarantee (default: the certified one)",
        kind=float,
        least=0,
        most=1,
    )
    stop_below: float | None = option(
        "give up on an answer once its p_correct so far is below this", kind=float, least=0, most=1
    )


@dataclass(kw_only=True)
class HedgeOptions(Options):
    hedge_map: Any = option("your own phrases: a JSON or YAML file that maps each to a confidence")
    hedge_model: str | None = option(
        "the language model that words the hedges (default: a template)", kind=str
    )
    hedge_endpoint: str | None = option("the server that runs it", kind=str)
    hedge_style: str | None = option("the audience and tone that it writes for", kind=str)
    hedge_mode: str | None = option(
        "it rewrites the whole answer (the default), each sentence, or each and then all",
        choices=("whole", "sentence", "polish"),
    )


@dataclass(kw_only=True)
class AnswerOptions(HedgeOptions, DecideOptions, PromptOptions):
    hedge: bool = option("say the confidence in words; any --hedge-… flag implies it", False)
    best_of: int = option("write this many answers, and return the best", 1, least=1)
    select: str = option(
        "the best has the highest p_correct, or wins a vote weighted by p_correct",
        "score",
        choices=("score", "vote"),
    )
    seed: int = option("seeds sampling", 0, least=0)

    @property
    def hedges(self) -> bool:
        return self.hedge or any(getattr(self, f.name) is not None for f in fields(HedgeOptions))


@dataclass(kw_only=True)
class AskOptions(AnswerOptions, LoadOptions):
    task: str | None = option("default: the one that the head was mostly trained on", choices=TASKS)
    choices: Any = option("the options of a multiple-choice question", many=True)
    context: Any = option("a passage that the question is about; repeat it for more", repeat=True)
    context_file: Any = option("a text file that holds one; repeat it for more", repeat=True)


@dataclass(kw_only=True)
class ServeOptions(DecideOptions, LoadOptions):
    host: str = option("the address to listen on", "127.0.0.1")
    port: int = option("the port to listen on", 8000, least=0, most=65535)
    api_key: str | None = option(
        "require this bearer token (default: $SELFKNOW_API_KEY, if set)", kind=str
    )
    max_queue: int = option("requests that may wait; more get status 429", 256, least=1)


@dataclass(kw_only=True)
class ScoreOptions(ModelOptions, DataOptions):
    pass


@dataclass(kw_only=True)
class GenerateOptions(PromptOptions, ScoreOptions, GradeOptions):
    samples: int = option(
        "responses to each question; if decoding is greedy, all but the first use temperature 0.7",
        1,
        least=1,
    )
    endpoint: str | None = option(
        "generate on this OpenAI-compatible server, such as http://localhost:8000/v1", kind=str
    )
    endpoint_model: str | None = option(
        "the model's name on that server (default: the backbone's id)", kind=str
    )


@dataclass(kw_only=True)
class TrainOptions(GenerateOptions):
    head: str = option(
        "the architecture: ours, Gnosis's, or Gnosis's hidden branch alone",
        "selfknow",
        choices=("selfknow", "gnosis", "gnosis-hidden"),
    )
    head_settings: Mapping[str, Any] | None = option(
        "passed to the head's constructor", kind=Mapping, flag=False
    )
    cache: str = option(
        "signals to keep on disk: the head's, those of every layer, or none, which runs the "
        "frozen backbone in the training loop",
        "head",
        choices=("head", "all", "none"),
    )
    calibration_share: float = option("the share of questions held out to calibrate", 0.15, least=0)
    rebalance: str = option(
        "even out right and wrong answers among the rows that are fitted",
        "none",
        choices=("none", "downsample", "upsample"),
    )
    gold_share: float = option(
        "the share of questions whose gold answer, and a plausible wrong one, are fitted too",
        0.0,
        least=0,
        most=1,
    )
    epochs: float | None = option(
        "passes over the rows (default: the head's)", kind=float, least=0.01
    )
    learning_rate: float | None = option("the peak rate (default: the head's)", kind=float, least=0)
    train_batch_size: int | None = option("rows in a step, on each process", kind=int, least=1)
    gradient_accumulation_steps: int = option("steps in an update", 1, least=1)
    round_head: bool = option("round the head to 16 bits before calibrating it", False)
    data_name: str | None = option("what the model card calls the data", kind=str)


@dataclass(kw_only=True)
class EntailmentOptions(ModelOptions):
    nli_model: str = option("the entailment model", "facebook/bart-large-mnli")


@dataclass(kw_only=True)
class ConsistencyOptions(EntailmentOptions):
    baseline_samples: int = option("sampled answers for the consistency baselines", 10, least=2)


@dataclass(kw_only=True)
class EvaluateOptions(ConsistencyOptions, GenerateOptions):
    baselines: Any = option("more baselines, comma-separated, or all; see docs/baselines.md")
    fit_data: Any = option(
        "other questions or records, on which to fit the probe and calibrate baselines", many=True
    )
    reward_model: str | None = option("the model for the reward baseline", kind=str)
    judge_baseline: str | None = option("the model for the judge baseline", kind=str)
    judge_baseline_endpoint: str | None = option("the server that runs it", kind=str)
    escalation_data: Any = option(
        "a stronger model's graded records, to plot accuracy against the share escalated", many=True
    )


@dataclass(kw_only=True)
class CalibrateOptions(GenerateOptions):
    out: Any = option("the checkpoint to write (default: --model, in place)")
    max_error: float | None = option(
        "the error to certify among the questions that are answered", kind=float, least=0, most=1
    )
    confidence: float = option("how sure the certificate is", 0.95, least=0.5, most=0.9999)


def _stage(name: str) -> Any:
    return option(f"the settings of {name}", kind=Mapping, flag=False)


@dataclass(kw_only=True)
class TuningOptions(PromptOptions, ScoreOptions, GradeOptions):
    """What the commands that train adapters share."""

    unused: ClassVar[tuple[str, ...]] = ("regrade", "answer_tokens")
    max_steps: int | None = option("stop each training after this many steps", kind=int, least=1)
    max_length: int | None = option("the most tokens in a training example", kind=int, least=2)
    save_seconds: float = option("the time between saves while training", SAVE_SECONDS, least=0)
    data_name: str | None = option("what the model card calls the data", kind=str)


@dataclass(kw_only=True)
class HeldOutOptions(TuningOptions):
    held_out: Any = option("questions to test on, which no stage has seen", many=True)
    held_out_limit: int | None = option("use only this many of them", kind=int, least=1)
    baselines: Any = option("baselines, comma-separated, or all")


@dataclass(kw_only=True)
class FokOptions(TuningOptions):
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
    op_sft: Mapping[str, Any] | None = _stage("OP-SFT, and of plain SFT")
    kd_ft: Mapping[str, Any] | None = _stage("KΔ-FT")
    warm_up: Mapping[str, Any] | None = _stage("FGPO's warm-up")
    fgpo: Mapping[str, Any] | None = _stage("FGPO")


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


@dataclass(kw_only=True)
class RlmfOptions(EntailmentOptions, TuningOptions):
    unused = (*TuningOptions.unused, "thinking")
    sft_data: Any = option("the questions for the warm-up (default: --data)", many=True)
    sft_limit: int | None = option("use only this many of them", kind=int, least=1)
    references: int | None = option(
        "samples that give a response its consistency (default: 10, or 20 from 3B parameters)",
        kind=int,
        least=1,
    )
    agreement: str = option("what compares them: match, nli or a language model", "match")
    agreement_endpoint: str | None = option("the server that runs it", kind=str)
    rater: str | None = option(
        "the language model that rates how sure prose sounds (default: the phrase map)", kind=str
    )
    rater_endpoint: str | None = option("the server that runs it", kind=str)
    keep: int | None = option("choose this many of --data for GRPO", kind=int, least=1)
    selection: str | None = option(
        "how to choose them (default: metacognitive)", choices=("metacognitive", "active", "random")
    )
    rated_answers: int = option("answers whose self-ratings are averaged", 1, least=1)
    sft: Mapping[str, Any] | None = _stage("the warm-up")
    grpo: Mapping[str, Any] | None = _stage("GRPO")


@dataclass(kw_only=True)
class RlmfEvaluateOptions(HeldOutOptions, RlmfOptions):
    pass


@dataclass(kw_only=True)
class RlmfHedgeOptions(HedgeOptions, DataOptions):
    unused = ("work_dir",)


@dataclass(kw_only=True)
class PackOptions(Options):
    model: Any = option("a checkpoint folder or Hub id (default: the starter model)")
    revision: str | None = option("the model's Hub branch, tag or commit", kind=str)
    light: bool = option(
        "hold only the head and adapters, and name the backbone in place of copying it", False
    )
    metrics: Any = option("what `selfknow evaluate` wrote, for the model card")


@dataclass(kw_only=True)
class ExportOptions(PackOptions):
    out: Any = option("the folder to write")


@dataclass(kw_only=True)
class PushOptions(PackOptions):
    out: str | None = option("the Hub repository to write, as owner/name", kind=str)
    private: bool = option("make a new repository private", False)


def read_recipe(path: str | os.PathLike[str]) -> dict[str, Any]:
    import yaml

    file = Path(path).expanduser()
    if not file.exists() and file.parts[:1] == ("recipes",):  # one that ships in the package
        file = Path(__file__).parent / file
    try:
        recipe = yaml.safe_load(file.read_bytes())
    except OSError as error:
        raise SelfKnowError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise SelfKnowError(f"The recipe {path} is not valid YAML: {error}") from error
    if not isinstance(recipe, dict):
        raise SelfKnowError(f"The recipe {path} must map settings to values.")
    recipe = {str(key).replace("-", "_"): value for key, value in recipe.items()}
    # One recipe serves several commands, so a key is wrong only if no command knows it.
    commands = (
        TrainOptions,
        EvaluateOptions,
        CalibrateOptions,
        PushOptions,
        AskOptions,
        ServeOptions,
        FokRunOptions,
        RlmfEvaluateOptions,
    )
    known = [f.name for options in commands for f in fields(options)]
    _check_names(recipe, known, f"The recipe {path} has the unknown setting")
    return {key: value for key, value in recipe.items() if value is not None}


def _merged(below: Any, above: Any) -> Any:
    if not isinstance(below, Mapping) or not isinstance(above, Mapping):
        return above
    return {**below, **{key: _merged(below.get(key), value) for key, value in above.items()}}


def _check_names(given: Mapping[str, Any], known: list[str], complaint: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise SelfKnowError(f"{complaint} {name!r}." + "".join(f" Try {c!r}." for c in close))


def _checked(name: str, value: Any, rules: Mapping[str, Any]) -> Any:
    kind, choices, least = rules["kind"], rules["choices"], rules["least"]
    if kind is float and isinstance(value, int | str):
        try:
            value = float(value)  # YAML reads 1e-4 as text
        except ValueError:
            raise SelfKnowError(f"{name} must be a number, not {value!r}.") from None
    if isinstance(value, os.PathLike) and kind is str:
        value = os.fspath(value)
    if choices:
        value = str(value).removeprefix("torch.")
        if value not in choices:
            raise SelfKnowError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    if kind and not isinstance(value, kind):
        raise SelfKnowError(f"{name} must be of type {kind.__name__}, not {value!r}.")
    if least is not None and not value >= least:
        raise SelfKnowError(f"{name} must be at least {least}, not {value}.")
    if rules["most"] is not None and value > rules["most"]:
        raise SelfKnowError(f"{name} must be at most {rules['most']}, not {value}.")
    return value
