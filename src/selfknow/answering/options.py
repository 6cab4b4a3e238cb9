"""The settings of `ask`, `score` and `generate`."""

from dataclasses import dataclass, fields
from typing import Any

from selfknow.data.records import TASKS
from selfknow.engines.options import EngineOptions, ModelOptions, PromptOptions
from selfknow.jobs.options import DataOptions, Options, option
from selfknow.labels.options import GradeOptions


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
class ScoreOptions(ModelOptions, DataOptions):
    pass


@dataclass(kw_only=True)
class GenerateOptions(EngineOptions, ScoreOptions, GradeOptions):
    samples: int = option(
        "responses to each question; if decoding is greedy, all but the first use temperature 0.7",
        1,
        least=1,
    )
