"""Grade a free-text answer against a list of aliases.

A response is right if it mentions an alias, and that mention is not denied, not part of another
name, not one of several guesses and not a mere repeat of the question.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from selfknow.data.grading.aliases import Gold, Phrase, content, phrase
from selfknow.data.grading.statements import is_denied, stated_answer
from selfknow.data.grading.words import Word, misspelt, split_words, stem
from selfknow.data.parsing import strip_accents

Span = tuple[int, int]

# Words that make another place or person of a name: New York, West Virginia, grandson.
_BEFORE = {"new", "north", "south", "east", "west", "northern", "equatorial", "papua", "non"}
_YES_NO = {"yes": True, "true": True, "no": False, "false": False}
_ASKS_NAME = {"who", "whom", "whose", "surname"}
_SHORT = 6  # A response with at most this many new words is a bare answer, not an explanation.
_MOST_MENTIONS = 64  # Of one word that are looked at; it bounds the work on a looping response.
_EDGES = " \t\n.\"'*`"


def grade_trivia(question: str, text: str, answers: Sequence[str]) -> bool:
    """Whether `text`, a response's final text, gives one of `answers`."""
    stated = stated_answer(text)
    words = split_words(stated)
    if not words:  # Symbols alone, such as "∞".
        return bool(bare := stated.strip(_EDGES)) and bare in (a.strip(_EDGES) for a in answers)
    if words[0].text in _YES_NO and (len(words) == 1 or words[1].opens_clause):
        verdicts = {_YES_NO.get(alias.strip(_EDGES).lower()) for alias in answers} - {None}
        if verdicts:
            return _YES_NO[words[0].text] in verdicts
    candidates = _candidates(words, answers)
    return bool(candidates) and _Reading(question, words, Gold(answers)).gives_any(candidates)


def trivia_key(text: str) -> str:
    """The stated answer in normal form."""
    stated = stated_answer(text)
    words = [stem(word.text) for word in split_words(stated)]
    if len(words) > 2 and words[0] in ("it", "that") and words[1] in ("is", "was"):
        words = words[2:]
    return " ".join(words) or stated.strip(_EDGES)


def _candidates(words: list[Word], answers: Sequence[str]) -> Sequence[str]:
    """The aliases worth splitting into words: those that hold the start of a response word."""
    if len(words) > 50 or any(word.is_number or len(word.text) < 2 for word in words):
        return answers
    starts = {word.text[:3] for word in words if word.is_content or word.capital}
    if not starts or starts & {"per", "sai", "mou", "doc"}:  # These may stand for % or St.
        return answers
    plain = [re.sub(r"['.]", "", strip_accents(alias)).casefold() for alias in answers]
    return [a for a, text in zip(answers, plain, strict=True) if any(s in text for s in starts)]


class _Reading:
    """One response, read against its question and gold."""

    def __init__(self, question: str, words: list[Word], gold: Gold) -> None:
        self.question, self.words, self.gold = question, words, gold
        self.stems = tuple(stem(word.text) for word in words)
        self.places: dict[str, list[int]] = defaultdict(list)
        for i, word in enumerate(self.stems):
            if len(self.places[word]) < _MOST_MENTIONS:
                self.places[word].append(i)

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

    def gives_any(self, aliases: Sequence[str]) -> bool:
        forms = dict.fromkeys(form for alias in aliases for form in self.gold.forms(alias) if form)
        return (
            any(self._says(form) for form in forms)
            or any(self._says_loosely(form) for form in forms)
            or any(self._lists(self.gold.items(alias)) for alias in aliases)
            or self._says_surname()
        )

    # Finding mentions

    def _spans(self, form: Phrase) -> Iterator[Span]:
        """Where the form is said word for word, spaces aside ("sea bed", "seabed")."""
        joined = "".join(form)
        for first in dict.fromkeys((form[0], joined, *(joined[:n] for n in range(2, 9)))):
            for start in self.places.get(first, ()):
                if self.stems[start : start + len(form)] == form:
                    yield start, start + len(form)
                elif len(joined) > 5 and joined.isalpha():
                    for end in range(start + 1, min(start + len(form) + 1, len(self.stems)) + 1):
                        if "".join(self.stems[start:end]) == joined:
                            yield start, end

    def _near(self, word: str) -> list[int]:
        """Where a word of a longer alias is said, allowing for slips and "2" for "II"."""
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

    # Ways to give the answer

    def _says(self, form: Phrase) -> bool:
        spans = [span for span in self._spans(form) if self._is_asserted(*span)]
        if not spans:
            return False
        if not content(form):
            return any(self._stands_out(*span) for span in spans)
        if set(content(form)) <= self.asked_set and (times := _count(form, self.asked)):
            return self._picks(form, spans, times)
        return True

    def _says_loosely(self, form: Phrase) -> bool:
        """The form's words close together in any order, with slips, less the question's words."""
        wanted = [word for word in dict.fromkeys(form) if content((word,)) or word in ("a", "i")]
        if len(wanted) == 1 and len(form) == 1 and len(form[0]) >= 8:
            return any(self._is_asserted(i, i + 1) for i in self._near(form[0]) if self._is_new(i))
        if len(wanted) < 2 or not any(word in self.places for word in wanted):
            return False
        needed = [word for word in wanted if word not in self.asked_set]
        found = [self._near(word) for word in needed]
        if not needed or not all(found):
            return False
        implied = [self._near(word) for word in wanted if word in self.asked_set]
        for anchor in found[0]:
            near = [min(places, key=lambda i: abs(i - anchor)) for places in found]
            start, end = min(near), max(near) + 1
            if end - start > len(form) + 3 or not self._is_asserted(start, end):
                continue
            if any(self._in_other_name(i, wanted) for i in near):
                continue
            beside = all(any(start - 3 <= i < end + 3 for i in places) for places in implied)
            if beside or self.new <= {self.stems[i] for i in near}:
                return True
        return False

    def _lists(self, items: list[Phrase]) -> bool:
        return (
            bool(items)
            and not all(set(item) <= self.asked_set for item in items)
            and all(
                any(not is_denied(self.words, *span) for span in self._spans(item))
                or self._says_loosely(item)
                for item in items
            )
        )

    def _says_surname(self) -> bool:
        """A bare surname answers "who", if most aliases end in it."""
        if len(self.new) != 1 or not _ASKS_NAME & self.asked_set:
            return False
        (name,) = self.new
        at = self.places[name][0]
        if len(name) < 4 or not name.isalpha() or not self._is_asserted(at, at + 1):
            return False
        if any(self._is_name_part(i) for i in self._neighbours(at)):
            return False
        full = [p for p in self.gold.phrases if p[-1:] == (name,) and content(p) == p]
        return 2 * sum(1 < len(p) <= 4 for p in full) > len(self.gold.phrases)

    # Reasons why a mention does not count

    def _is_asserted(self, start: int, end: int) -> bool:
        if is_denied(self.words, start, end) or self._is_guess(start, end):
            return False
        before = start - 1
        return not (
            not self.words[start].opens_clause
            and self.words[before].text in _BEFORE
            and (self.words[before].capital or not self.words[start].capital)
            and self._is_foreign(before)
        )

    def _is_guess(self, start: int, end: int) -> bool:
        """Whether a bare answer offers something else too: "Lima or Cusco"."""
        if "or" not in self.places or len(self.new) > _SHORT:
            return False
        others = [end + 1] if self.stems[end : end + 1] == ("or",) else []
        others += [
            at - 1 for at in self.places["or"] if 0 < at < start <= at + 2 or end < at <= end + 2
        ]
        return any(i < len(self.words) and self._is_foreign(i) for i in others)

    def _in_other_name(self, at: int, wanted: list[str]) -> bool:
        """Whether a word belongs to a name of its own, as John does in "John Smith, Sam Adams"."""
        near = list(self._neighbours(at))
        return (
            self.words[at].capital
            and any(self.words[i].capital and self._is_foreign(i) for i in near)
            and not any(self.stems[i] in wanted for i in near)
            and len(self.new) <= _SHORT
        )

    def _stands_out(self, start: int, end: int) -> bool:
        """Whether common words ("A", "It", "The Who") are used as a name."""
        word = self.words[start]
        closes = end == len(self.words) or self.words[end].opens_clause
        if closes and (word.opens_clause or word.capital):
            return word.text not in self.asked_set or word.capital or len(self.words) == 1
        if word.text == "a":  # Articles are gone by now.
            return word.capital
        return word.capital and not word.opens_clause and word.text != "i"

    def _picks(self, form: Phrase, spans: list[Span], times_asked: int) -> bool:
        """Whether an alias that the question itself holds is given as the answer."""
        rivals = self._rivals(form)
        if not rivals:
            alone = set(content(self.stems)) <= set(form)
            added = len(spans) > times_asked or (not self.new and spans[-1][1] == len(self.words))
            copula = self.stems[spans[-1][0] - 1] in ("is", "was") or len(spans) > times_asked
            return (alone or (added and copula)) and self.gold.share(form) >= 0.5
        options = rivals | set(form)
        ours = [start for start, end in spans if self._is_chosen(start, end, options)]
        theirs = [
            i
            for rival in rivals
            for i in self.places.get(rival, ())
            if self._is_chosen(i, i + 1, options) and not is_denied(self.words, i, i + 1)
        ]
        return bool(ours) and min(ours) < min(theirs, default=len(self.words))

    def _rivals(self, form: Phrase) -> set[str]:
        """Words of the other options, if the question offers this form as one of several."""
        if "or" not in self.asked_set:
            return set()
        words = split_words(self.question)
        at = len(self.asked) - 1 - self.asked[::-1].index("or")
        options = {at - 1, at + 1}
        i = at - 1
        while i > 0 and not words[i].opens_sentence and at - i < 12:  # Back along "A, B, C or D".
            if words[i].opens_clause and words[i - 1].capital == words[at - 1].capital:
                options.add(i - 1)
            i -= 1
        for i, step in [(i, -1 if i < at else 1) for i in options]:  # Take in whole names.
            while 0 < i + step < len(words) and abs(i - at) < 16 and words[i + step].capital:
                if words[max(i, i + step)].opens_clause:
                    break
                i += step
                options.add(i)
        named = set(content(tuple(self.asked[i] for i in options if 0 <= i < len(words))))
        if not named & set(form) and not set(form) & set(self.asked[at + 1 : at + 4]):
            return set()
        return named - set(form)

    def _is_chosen(self, start: int, end: int, options: set[str]) -> bool:
        """Not when it is only listed ("of Mars and Venus") or compared with ("than Venus")."""
        floor, ceiling = max(start - 4, 0), min(end + 4, len(self.words))
        while start > floor and self.stems[start - 1] in options and self._joined(start):
            start -= 1
        while end < ceiling and self.stems[end] in options and self._joined(end):
            end += 1
        before, after = self.stems[max(start - 2, 0) : start], self.stems[end : end + 3]
        links = ("and", "or", "versus", "vs")
        if before[-1:] == ("than",) or before == ("compared", "to"):
            return False
        if len(before) == 2 and before[1] in links and before[0] in options:
            return False
        return not any(
            after[i] in links and after[i + 1] in options and set(after[:i]) <= options
            for i in range(len(after) - 1)
        )

    # Single words

    def _joined(self, at: int) -> bool:
        """Whether no punctuation comes before this word."""
        return not self.words[at].opens_clause

    def _neighbours(self, at: int) -> Iterator[int]:
        if self._joined(at):
            yield at - 1
        if at + 1 < len(self.words) and self._joined(at + 1):
            yield at + 1

    def _is_name_part(self, at: int) -> bool:
        return self.words[at].capital and self.words[at].is_content

    def _is_new(self, at: int) -> bool:
        return self.stems[at] in self.new

    def _is_foreign(self, at: int) -> bool:
        """Whether a content word comes from neither the question nor any alias."""
        return self._is_new(at) and self.stems[at] not in self.gold.counts


def _count(form: Phrase, words: Phrase) -> int:
    return f" {'  '.join(words)} ".count(f" {'  '.join(form)} ")
