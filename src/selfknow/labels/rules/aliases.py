"""The forms in which a gold answer may be said."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from selfknow.labels.rules.units import UNIT_NAMES
from selfknow.labels.rules.words import FUNCTION_WORDS, Word, split_words, stem, strip_accents

Phrase = tuple[str, ...]

_BRACKETS = re.compile(r"\(([^()]*+)\)")
_TITLE = re.compile(
    r"^(?:sir|dame|professor|president|captain|general|dr|mr|he|she|they|it)\.? (?=\S+ \S)", re.I
)
_OWNER = re.compile(r"^(?:\w+ ){0,2}\w+'s (?=\"|\S+ \S)")
_AUTHOR = re.compile(r"(?<=\w) by (?:the )?[A-Z]")
_PLACE = re.compile(r"([^,]++), [A-Z]\w++")
_ITEMS = re.compile(r",|&|\band\b", re.IGNORECASE)
_ALSO = re.compile(r"\s*+(?:or|aka|a\.k\.a\.|also(?: known as| called)?|(?:also )?accept):? (.+)")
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
        self.is_short = len(aliases) <= _FEW

    @cached_property
    def phrases(self) -> list[Phrase]:
        return [phrase(_BRACKETS.sub(" ", alias)) for alias in self.aliases]

    @cached_property
    def vocabulary(self) -> set[str]:
        return {word for words in self.phrases for word in words}

    def share(self, words: Phrase) -> float:
        """The share of aliases that hold all these words: high for the answer's usual name."""
        return sum(map(set(words).issubset, self.phrases)) / len(self.aliases)

    def is_usual(self, words: Phrase) -> bool:
        """Whether words of an alias name the answer, and are not one of many stray redirects."""
        return self.is_short or self.share(words) >= 0.5

    def forms(self, alias: str) -> Iterator[Phrase]:
        """The alias, then the alias less parts that an answer may leave out."""
        yield phrase(alias)
        alias = strip_accents(alias)
        if asides := _BRACKETS.findall(alias):
            alias = _BRACKETS.sub(" ", alias).strip()
            # "Change (mathematics)" is a topic within the answer, not a name for it.
            # Nor is a lone "The City (band)" in a long list a reason to accept any "city".
            share = self.share(bare := phrase(alias))
            stray = len(bare) == 1 and not self.is_short and share * len(self.aliases) < 1.5
            if not stray and self.share(phrase(asides[0]) or ("",)) < share:
                yield bare
            yield from map(phrase, _other_names(alias, asides[0]))
        if alias.endswith("+") and alias[:-1].isalpha():
            yield phrase(alias[:-1] + " plus")
        if len(alias) > 1 and (alias in UNIT_NAMES or alias.lower() in UNIT_NAMES):
            yield phrase(f"1 {alias}")[1:]  # After a number, "Hz" is read as "hertz".
        if title := _TITLE.match(alias):
            yield phrase(alias[title.end() :])
        if self.is_short:
            if owner := _OWNER.match(alias):
                yield phrase(alias[owner.end() :])
            if (author := _AUTHOR.search(alias)) and alias.count(" ", 0, author.start()) > 1:
                yield phrase(alias[: author.start()])
            if (place := _PLACE.fullmatch(alias)) and self._all_start(place[1] + ","):
                yield phrase(place[1])
            if " or " in alias and alias.count(" ") <= 4 and len(set(self.phrases)) == 1:
                yield from map(phrase, alias.split(" or "))

    def _all_start(self, text: str) -> bool:
        """Whether several aliases differ only after `text`, as in "Bodega Bay, CA"."""
        return len(self.phrases) == len(set(self.phrases)) > 1 and all(
            alias.startswith(text) for alias in self.aliases
        )

    def descriptions(self) -> Iterator[list[Word]]:
        """The content words of each alias that describes the answer rather than naming it."""
        for alias in self.aliases if self.is_short else ():
            if alias.count(" ") >= 3 and not _ITEMS.search(alias):
                words = split_words(_BRACKETS.sub(" ", alias))
                yield [word for word in words if word.is_content]

    def items(self, alias: str) -> list[Phrase]:
        """The members of an alias that is a list, such as "Chile and Argentina"; else none."""
        parts = [
            words for part in _ITEMS.split(_BRACKETS.sub(" ", alias)) if (words := phrase(part))
        ]
        is_list = len(parts) > 1 and all(content(part) for part in parts)
        return parts if is_list else []


def _other_names(name: str, aside: str) -> Iterator[str]:
    """What an aside gives as another name: "(ADP)" or "(or Peking)", but not "(planet)"."""
    if also := _ALSO.fullmatch(aside):
        yield also[1]
    elif _abbreviates(aside, name) or _abbreviates(name, aside):
        yield aside


def _abbreviates(short: str, long: str) -> bool:
    """Whether capitals are letters of a longer name, in order and from its first."""
    short, long = short.strip().replace(".", ""), long.strip().lower().removeprefix("the ")
    if not 1 < len(short) < min(len(long), 10) or sum(map(str.isupper, short)) < 2:
        return False
    letters = iter(long)
    return short[0].lower() == long[0] and all(letter in letters for letter in short.lower())


def main_alias(answers: Sequence[str]) -> str:
    """The alias that most others contain, since lists of them are unordered and noisy."""
    padded = [f" {' '.join(phrase(alias))} " for alias in answers]

    def merit(i: int) -> tuple[bool, int, int, int]:
        contained = sum(padded[i] in other for other in padded)
        miscased = sum(not word.istitle() for word in answers[i].split())
        return bool(padded[i].strip()), contained, -miscased, -len(answers[i])

    return answers[max(range(len(answers)), key=merit)].strip() if answers else ""
