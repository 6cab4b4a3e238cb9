"""A map of hedging phrases to the confidence that each conveys, in twenty bins.

The ratings in phrases.json are model-labelled: no person rated them.
"""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from selfknow.errors import SelfKnowError
from selfknow.jobs.options import read_yaml

_BINS = 20


def _bin(confidence: float) -> int:
    """[0, 0.05], (0.05, 0.1] … (0.95, 1]."""
    return max(math.ceil(round(confidence * _BINS, 9)) - 1, 0)


def without_that(phrase: str) -> str:
    """A phrase, as it stands without a clause after it."""
    return phrase.removesuffix(" that")


class PhraseMap:
    """`source` is a JSON or YAML file, or a mapping, of phrases to confidences."""

    def __init__(self, source: Any = None) -> None:
        ratings = _read(Path(__file__).with_suffix(".json") if source is None else source)
        self._bins = defaultdict(list)
        for phrase, confidence in ratings.items():
            self._bins[_bin(confidence)].append(phrase)
        self._ratings = {
            without_that(phrase).casefold(): value for phrase, value in ratings.items()
        }
        longest_first = "|".join(map(re.escape, sorted(self._ratings, key=len, reverse=True)))
        self._any = re.compile(rf"(?<!\w)(?:{longest_first})(?!\w)")
        self._openings = [f"{phrase} " for phrase in ratings if phrase.endswith(" that")]

    def phrases(self, confidence: float) -> list[str]:
        """Those of its bin; if that has none, of the nearest, the more cautious of two."""
        wanted = _bin(confidence)
        return self._bins[min(self._bins, key=lambda index: (abs(index - wanted), index))]

    def decisiveness(self, sentence: str) -> float:
        """The rating of its most cautious phrase, and 1 if it has none."""
        plain = sentence.casefold().replace("’", "'").replace("i'm ", "i am ")
        return min((self._ratings[found] for found in self._any.findall(plain)), default=1.0)

    def unhedged(self, sentence: str) -> str:
        """Less an opening such as "I think that". A looser match could be part of the claim."""
        openings = (opening for opening in self._openings if sentence.startswith(opening))
        return sentence.removeprefix(max(openings, key=len, default=""))


def _read(source: Any) -> dict[str, float]:
    is_file = isinstance(source, str | os.PathLike)
    ratings = read_yaml(source, f"phrase map {source}") if is_file else source
    if not isinstance(ratings, Mapping) or not ratings:
        raise SelfKnowError(
            'A phrase map must map phrases to numbers, as in {"I think that": 0.6}.'
        )
    for phrase, value in ratings.items():
        rated = type(value) in (int, float) and 0 <= value <= 1
        if not (rated and isinstance(phrase, str) and phrase.strip()):
            raise SelfKnowError(
                f"The phrase map has {phrase!r}: {value!r}. Give each phrase a number from 0 to 1."
            )
    return {phrase.strip(): float(value) for phrase, value in ratings.items()}
