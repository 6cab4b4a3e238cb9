"""The settings of `ask`, `score` and `generate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Literal

from selfknow.data.records import Task
from selfknow.engines.options import EngineOptions, ModelOptions, PromptOptions
from selfknow.jobs.options import DataOptions, Options, PathLike, option
from selfknow.labels.options import GradeOptions


@dataclass(kw_only=True)
class LoadOptions(ModelOptions):
    escalate_to: str | None = option(
        "a stronger model, which answers where p_correct is below the threshold"
    )
    escalate_endpoint: str | None = option(
        "the OpenAI-compatible server that runs it (default: load it here)"
    )


@dataclass(kw_only=True)
class DecideOptions(Options):
    threshold: float | None = option(
        "answer only at this p_correct or above, with no guarantee (default: the certified one)",
        least=0,
        most=1,
    )
    stop_below: float | None = option(
        "give up on an answer once its p_correct so far is below this", least=0, most=1
    )


@dataclass(kw_only=True)
class HedgeOptions(Options):
    hedge_map: PathLike | Mapping[str, float] | None = option(
        "your own phrases: a JSON or YAML file that maps each to a confidence"
    )
    hedge_model: str | None = option(
        "the language model that words the hedges (default: a template)"
    )
    hedge_endpoint: str | None = option("the server that runs it")
    hedge_style: str | None = option("the audience and tone that it writes for")
    hedge_mode: Literal["whole", "sentence", "polish"] | None = option(
        "it rewrites the whole answer (the default), each sentence, or each and then all"
    )


@dataclass(kw_only=True)
class SentenceOptions(Options):
    sentences: bool = option("give each sentence its own p_correct", False)


@dataclass(kw_only=True)
class AnswerOptions(SentenceOptions, HedgeOptions, DecideOptions, PromptOptions):
    hedge: bool = option("say the confidence in words; any --hedge-… flag implies it", False)
    best_of: int = option("write this many answers, and return the best", 1, least=1)
    sure_at: float | None = option(
        "with best_of, write no more answers once the best is this likely", least=0, most=1
    )
    select: Literal["score", "vote"] = option(
        "the best has the highest p_correct, or wins a vote weighted by p_correct", "score"
    )
    seed: int = option("seeds sampling", 0, least=0)

    @property
    def hedges(self) -> bool:
        return self.hedge or any(getattr(self, f.name) is not None for f in fields(HedgeOptions))


@dataclass(kw_only=True)
class AskOptions(AnswerOptions, LoadOptions):
    task: Task | None = option("default: the one that the head was mostly trained on")
    choices: Sequence[str] | None = option(
        "the options of a multiple-choice question", action="extend"
    )
    context: str | Sequence[str] | None = option(
        "a passage that the question is about; repeat it for more", action="append"
    )
    context_file: PathLike | Sequence[PathLike] | None = option(
        "a text file that holds one; repeat it for more", action="append"
    )


@dataclass(kw_only=True)
class ScoreOptions(ModelOptions, DataOptions):
    pass


@dataclass(kw_only=True)
class RescoreOptions(SentenceOptions, ScoreOptions):
    pass


@dataclass(kw_only=True)
class GenerateOptions(EngineOptions, ScoreOptions, GradeOptions):
    samples: int = option(
        "responses to each question; if decoding is greedy, all but the first use temperature 0.7",
        1,
        least=1,
    )
    vary: float = option(
        "the share of plain questions that are put as applications do: under other system "
        "prompts, after other turns, or with the wrong passage",
        0.0,
        least=0,
        most=1,
    )
    thinking_share: float = option(
        "the share of questions that are asked with thinking on, for a head that knows both ways",
        0.0,
        least=0,
        most=1,
    )
