"""Find phrases in a response, and tell the mentions that assert them from those that do not."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

from selfknow.labels.rules.aliases import Gold, Phrase, content, phrase
from selfknow.labels.rules.numerals import PARTS
from selfknow.labels.rules.statements import is_denied
from selfknow.labels.rules.words import Word, misspelt, stem

Span = tuple[int, int]

# Words that make another place of a name: New York, West Virginia.
_BEFORE = {"new", "north", "south", "east", "west", "equatorial", "papua", "non"}
_MAYBE = {"perhap", "maybe", "possibly", "probably", "it", "is", "was", "in"}
_TITLES = "sir lord king queen president general captain saint doctor mr mrs pope emperor prince"
_TITLE_STEMS = set(phrase(_TITLES))
_ASKS_NAME = {"who", "whom", "whose", "surname", "president", "author"}
_ASKS_COUNTRY = {"country", "nation", "republic"}
_PARTS = set(phrase(", ".join(f"{part}, {part}s" for part in PARTS)))
_SHORT = 8  # A response with at most this many new words is an answer with no explanation.
_MOST_MENTIONS = 32  # Of one word that are looked at; it bounds the work on a looping response.


class Reading:
    """One response, read against its question and gold."""

    def __init__(self, question: str, words: list[Word], gold: Gold) -> None:
        self.question, self.words, self.gold = question, words, gold
        self.vetoes: list[Callable[[int, int], bool]] = []  # Further reasons to refuse a mention.
        self.stems = tuple(stem(word.text) for word in words)
        self.places: dict[str, list[int]] = {}
        for i, word in enumerate(self.stems):
            if len(places := self.places.setdefault(word, [])) < _MOST_MENTIONS:
                places.append(i)

    @cached_property
    def asked(self) -> Phrase:
        return phrase(self.question)

    @cached_property
    def asked_set(self) -> set[str]:
        return set(self.asked)

    @cached_property
    def new(self) -> set[str]:
        """The content words that the response adds to the question."""
        return set(content(self.stems)) - self.asked_set

    @property
    def asks_name(self) -> bool:
        return bool(_ASKS_NAME & self.asked_set)

    def spans(self, form: Phrase) -> Iterator[Span]:
        """Where the form is said word for word, spaces aside ("sea bed", "seabed")."""
        joined = "".join(form)
        for first in dict.fromkeys((form[0], joined, *(joined[:n] for n in range(2, 9)))):
            for start in self.places.get(first, ()):
                if self.stems[start : start + len(form)] == form:
                    yield start, start + len(form)
                elif 5 < len(joined) < 40 and joined.isalpha():
                    for end in range(start + 1, min(start + len(form) + 1, len(self.stems)) + 1):
                        if "".join(self.stems[start:end]) == joined:
                            yield start, end

    def near(self, word: str) -> list[int]:
        """Where a word is said, allowing for slips, and for "2" in place of "II"."""
        if word in self.places:
            return self.places[word]
        if word[0].isdigit():
            return self.places.get(word[:-2] if word.endswith("th") else word + "th", [])
        similar = self._by_initial.get(word[0], ())
        return [i for other in similar if misspelt(word, other) for i in self.places[other]]

    @cached_property
    def _by_initial(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = defaultdict(list)
        for word in self.places:
            if word not in self.asked_set:
                groups[word[0]].append(word)
        return groups

    def is_asserted(self, start: int, end: int) -> bool:
        """Whether a mention is not denied, not one guess of several and not a namesake."""
        return not (
            is_denied(self.words, start, end)
            or self._is_guess(start, end)
            or self._is_catalogue
            or self._is_slashed(start, end)
            or self._is_in_fraction(start, end)
            or self._is_other_era(end)
            or self._is_other_place(start)
            or self._is_other_country(start, end)
            or self._is_namesake(start, end)
            or any(veto(start, end) for veto in self.vetoes)
        )

    def _is_guess(self, start: int, end: int) -> bool:
        """Whether a short answer offers something else too: "Lima or Cusco"."""
        if "or" not in self.places or len(self.new) > _SHORT:
            return False
        others = []
        for at in self.places["or"]:
            after = next((i for i in range(at + 1, at + 4) if self.at(i) not in _MAYBE), at + 1)
            if at == end:
                others.append(after)
            elif at < start <= after + 1 or (end < at <= end + 4 and not self.joined(end)):
                others.append(at - 1)
        named = self.words[start].capital or self.words[start].is_number
        return any(
            len(self.new) <= 2 or (named and (self.words[i].capital or self.words[i].is_number))
            for i in others
            if self.is_foreign(i)
        )

    def _is_slashed(self, start: int, end: int) -> bool:
        """Whether the whole answer is two names with a slash between: "Lima/Cusco"."""
        return self._is_tied(start, end, "/") and len(self.new) <= end - start + 2

    def _is_other_country(self, start: int, end: int) -> bool:
        """Guinea-Bissau is not Guinea. Only for countries, as Mercedes-Benz is Mercedes."""
        return self._is_tied(start, end, "-") and bool(_ASKS_COUNTRY & self.asked_set)

    def _is_tied(self, start: int, end: int, link: str) -> bool:
        return (self.words[start].link == link and self.is_foreign(start - 1)) or (
            end < len(self.words) and self.words[end].link == link and self.is_foreign(end)
        )

    def _is_in_fraction(self, start: int, end: int) -> bool:
        """Whether a whole number only starts a fraction: "one third", "three and a half"."""
        if end - start > 1 or not self.stems[start].isdigit() or not self.joined(end):
            return False
        if self.at(end) == "and":
            return self.at(end + 1) in ("half", "quarter") and self.is_foreign(end + 1)
        part = self.at(end)
        agrees = self.at(start) == "1" or self.words[end].text.endswith("s")
        return part in _PARTS and agrees and self.is_foreign(end)

    def _is_other_era(self, end: int) -> bool:
        """1066 BC is not 1066, unless the question or an alias speaks of that era."""
        return self.at(end) == "bc" and self.stems[end - 1].isdigit() and self.is_foreign(end)

    @cached_property
    def _is_catalogue(self) -> bool:
        """Whether the response only lists several other things too: "Red, orange, white"."""
        starts = [i for i, word in enumerate(self.words) if word.opens_clause]
        return (
            len(starts) >= 3
            and len(self.words) <= 1.5 * len(starts)
            and sum(self.is_foreign(i) and not self.words[i].is_number for i in starts) >= 2
            and "where" not in self.asked_set
        )

    def _is_other_place(self, start: int) -> bool:
        if not self.joined(start) or not self.is_foreign(start - 1):
            return False
        if self.stems[start - 1 : start + 1] == ("northern", "ireland"):
            return True
        before = self.words[start - 1]
        return before.text in _BEFORE and (before.capital or not self.words[start].capital)

    def _is_namesake(self, start: int, end: int) -> bool:
        """Andrew Johnson for "Johnson" beside "Lyndon Johnson"; likewise Henry V for Henry VII."""
        said = self.stems[start:end]
        if self.joined(end) and self.stems[end].endswith("th") and self.words[end].is_number:
            numbers = {p[-1] for p in self.gold.phrases if p[:-1] == said and p[-1][0].isdigit()}
            if numbers and not {self.stems[end], self.stems[end][:-2]} & numbers:
                return True
        if len(said) > 1 or not self.joined(start) or not self.is_name(start - 1):
            return False
        given = self.stems[start - 1]
        if given in _TITLE_STEMS or not self.asks_name or not self.is_foreign(start - 1):
            return False
        full = [p for p in self.gold.phrases if len(p) > 1 and p[-1:] == said and content(p) == p]
        return 2 * len(full) >= len(self.gold.phrases) and all(p[0][0] != given[0] for p in full)

    def in_other_name(self, at: int, wanted: list[str]) -> bool:
        """Whether a word belongs to a name of its own, as John does in "John Smith, Sam Adams"."""
        near = self.neighbours(at)
        return (
            self.words[at].capital
            and any(self.is_name(i) and self.is_foreign(i) for i in near)
            and not any(
                word == self.at(i) or misspelt(word, self.at(i)) for i in near for word in wanted
            )
            and len(self.new) <= _SHORT
        )

    def stands_out(self, start: int, end: int) -> bool:
        """Whether common words ("A", "It", "The Who") are used as a name."""
        word = self.words[start]
        if not self.joined(end):
            return word.opens_clause or word.capital or self.at(start - 1) in ("is", "was")
        if word.text == "a":  # Articles are gone by now.
            return word.capital
        return word.capital and not word.opens_clause and word.text != "i"

    def at(self, i: int) -> str:
        return self.stems[i] if 0 <= i < len(self.stems) else ""

    def joined(self, i: int) -> bool:
        """Whether this word follows another with no punctuation between."""
        return 0 < i < len(self.words) and not self.words[i].opens_clause

    def neighbours(self, i: int) -> list[int]:
        return [j for j in (i - 1, i + 1) if self.joined(max(i, j))]

    def is_name(self, i: int) -> bool:
        return self.words[i].capital and self.words[i].is_content

    def is_foreign(self, i: int) -> bool:
        """Whether a content word comes from neither the question nor any alias."""
        return self.at(i) in self.new and self.at(i) not in self.gold.vocabulary
