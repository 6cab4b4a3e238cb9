"""How responses are graded and compared."""

from collections.abc import Callable
from dataclasses import dataclass

from selfknow.data.records import Record
from selfknow.engines.options import ClientOptions, ModelOptions
from selfknow.jobs.options import DataOptions, option


@dataclass(kw_only=True)
class GradeOptions(ClientOptions, DataOptions):
    grader: str | Callable[[Record], bool | None] | None = option(
        "grade with your function, given as package.module:name or file.py:name"
    )
    judge: str | None = option("grade with this language model")
    judge_endpoint: str | None = option(
        "the OpenAI-compatible server that runs the judge (default: load it here)"
    )
    settle: str | None = option(
        "an entailment model, which settles the answers that the rules reject but that come close"
    )
    regrade: bool = option("replace the labels that rows bring", False)


@dataclass(kw_only=True)
class EntailmentOptions(ModelOptions):
    nli_model: str = option("the entailment model", "facebook/bart-large-mnli")


@dataclass(kw_only=True)
class AgreementOptions(EntailmentOptions, ClientOptions):
    agreement: str = option("what compares them: match, nli or a language model", "match")
    agreement_endpoint: str | None = option("the server that runs it")
