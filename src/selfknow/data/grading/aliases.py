"""The forms in which a gold answer may be said."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from selfknow.data.grading.words import split_words, stem
from selfknow.data.parsing import FUNCTION_WORDS, strip_accents

Phrase = tuple[str, ...]

_BRACKETS = re.compile(r"\(([^()]*+)\)")
_TITLE = re.compile(
    r"^(?:sir|dame|professor|president|captain|general|dr|mr|he|she|they|it)\.? (?=\S+ \S)", re.I
)
_OWNER = re.compile(r"^(?:\w+ ){0,2}\w+'s (?=\"|\S+ \S)")
_AUTHOR = re.compile(r"(?<=\w) by (?:the )?[A-Z]")
_ITEMS = re.compile(r",|&|\band\b", re.IGNORECASE)
_FEW = 3  # Up to this many aliases were written by a person; more come from Wikipedia's redirects.


@lru_cache(maxsize=1 << 16)
def phrase(text: str) -> Phrase:
    return tuple(stem(word.text) for word in split_words(text))


def content(words: Phrase) -> Phrase:
    return tuple(word for word in words if word not in FUNCTION_WORDS)


class Gold:
    """A question's accepted answers."""

    def __init__(self, aliases: Sequence[str]) -> None:
        self.aliases = aliases

    @cached_property
    def phrases(self) -> list[Phrase]:
        return [phrase(_BRACKETS.sub(" ", alias)) for alias in self.aliases]

    @cached_property
    def counts(self) -> Counter[str]:
        """How many aliases hold each word."""
        return Counter(word for words in self.phrases for word in set(words))

    def share(self, words: Phrase) -> float:
        """The share of aliases that hold all these words: high for the answer's usual name."""
        return sum(set(words) <= set(alias) for alias in self.phrases) / len(self.aliases)

    def forms(self, alias: str) -> Iterator[Phrase]:
        """The alias, then the alias less parts that an answer may leave out."""
        yield phrase(alias)
        alias = strip_accents(alias)
        if asides := _BRACKETS.findall(alias):
            alias = _BRACKETS.sub(" ", alias).strip()
            # "Change (mathematics)" is a topic within the answer, not a name for it.
            if self.share(phrase(asides[0]) or ("",)) <= self.share(phrase(alias)):
                yield phrase(alias)
        if title := _TITLE.match(alias):
            yield phrase(alias[title.end() :])
        if len(self.aliases) <= _FEW:
            if owner := _OWNER.match(alias):
                yield phrase(alias[owner.end() :])
            if author := _AUTHOR.search(alias):
                if len(work := phrase(alias[: author.start()])) > 2:
                    yield work
            if " or " in alias and alias.count(" ") <= 4:
                yield from map(phrase, alias.split(" or "))

    def items(self, alias: str) -> list[Phrase]:
        """The members of an alias that is a list, such as "Chile and Argentina"; else none."""
        parts = [
            words for part in _ITEMS.split(_BRACKETS.sub(" ", alias)) if (words := phrase(part))
        ]
        is_list = len(parts) > 1 and all(content(part) for part in parts)
        return parts if is_list else []
