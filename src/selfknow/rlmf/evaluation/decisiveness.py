"""Rate how sure a sentence of prose sounds, from 0 to 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from selfknow.answering.hedging.phrases import PhraseMap
from selfknow.engines.auxiliary import open_auxiliary
from selfknow.errors import SelfKnowError
from selfknow.eval.baselines.opinions import ask_confidences
from selfknow.rlmf.options import RlmfOptions

_PROMPT = """\
Rate how confident the sentence sounds, whether or not it is true. Declining to answer is \
confident. Reply only with "Confidence: " and a number from 0 to 100.

Sentence: It was built in 1889.
Confidence: 100
Sentence: It was probably built in 1889.
Confidence: 72
Sentence: It might have been 1889, but I am only guessing.
Confidence: 15
Sentence: I do not know when it was built.
Confidence: 100

Sentence: {sentence}"""
_TOKENS = 8

Rater = Callable[[Sequence[str]], Sequence[float | SelfKnowError | None]]


def open_rater(options: RlmfOptions) -> Rater:
    """A language model, which may fail to give a rating; or else the phrase map."""
    if options.rater is None:
        phrases = PhraseMap()
        return lambda sentences: list(map(phrases.decisiveness, sentences))
    chat = open_auxiliary(options, "rater")

    def rate(sentences: Sequence[str]) -> list[float | SelfKnowError]:
        found = ask_confidences(chat, _TOKENS, [_PROMPT.format(sentence=s) for s in sentences])
        return [SelfKnowError("The rater gave no rating.") if c is None else c for c in found]

    return rate
