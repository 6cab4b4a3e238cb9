"""A response that recites its passage, or lists things from it, has not picked out the gold."""

import re

from selfknow.data.passages import sentences
from selfknow.labels.rules.aliases import Phrase, content
from selfknow.labels.rules.mentions import Reading
from selfknow.labels.rules.words import split_words

_LINKS = ("and", "or")
_FILLERS = {"perhap", "maybe", "possibly", "either", "also", "in", "at", "on", "by"}
_LONGEST_ITEM = 4  # Words.
_LONGEST_SENTENCE = 2000  # Characters of one that are looked at.
_MOST_SENTENCES = 32  # Of the passage that are looked at for one mention.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+")
_WHOLE = 0.8  # The share of a passage's words that makes a copy of it.
_MANY = 4  # Copied sentences that make a recital, however long the passage is.
_RUN = 3  # Words in a row by which copied text is known.


def is_among_candidates(reading: Reading, start: int, end: int, passage: str) -> bool:
    """Whether the mention is one item of a list: "Lyon, Paris or Berlin".

    It may be, if the passage has that list in the sentence which best matches the question.
    """
    others = _listed_with(reading, start, end)
    if not others:
        return False
    form = reading.stems[start:end]
    return not all(others <= listed for listed in _lists_in(passage, form, reading) or [set()])


def _lists_in(passage: str, form: Phrase, reading: Reading) -> list[set[str]]:
    """The words beside the form, in each of the sentences that best match the question."""
    found: list[tuple[int, set[str]]] = []
    start = form[0][:3] if form[0].isalpha() else ""
    for sentence in sentences(passage):
        if len(found) == _MOST_SENTENCES:
            break
        if sentence.isascii() and start not in sentence.casefold():
            continue
        source = Reading(reading.question, split_words(sentence[:_LONGEST_SENTENCE]), reading.gold)
        if spans := list(source.spans(form)):
            beside = {word for span in spans for word in _beside(source, *span)}
            found.append((len(set(content(source.stems)) & reading.asked_set), beside))
    best = max((overlap for overlap, _ in found), default=0)
    return [beside for overlap, beside in found if overlap == best]


def _beside(source: Reading, start: int, end: int) -> set[str]:
    """The words of the list that the passage has around a mention, whatever their kind."""
    words: set[str] = set()
    for at, step in ((start - 1, -1), (end, 1)):
        since_break = 0
        while 0 <= at < len(source.words) and since_break <= _LONGEST_ITEM + 1:
            is_break = source.at(at) in _LINKS or source.words[at + (step < 0)].opens_clause
            if not is_break and not words and since_break >= 2:
                break
            since_break = 0 if is_break else since_break + 1
            if is_break or words:
                words.add(source.at(at))
            at += step
    return words


def _listed_with(reading: Reading, start: int, end: int) -> set[str]:
    """A new word from each other item of the list that holds the mention."""
    mention = reading.words[start:end]
    kind = "number" if any(w.is_number for w in mention) else "name" if mention[-1].capital else ""
    others: list[str] = []
    links: set[str] = set()
    for edge, step in ((start - 1, -1), (end, 1)):
        at = edge
        if step > 0 and kind == "number" and reading.joined(at) and reading.at(at) not in _LINKS:
            at += 1  # Its unit.
        while len(others) < 12 and (item := _next_item(reading, at, step)):
            link, places, is_closed = item
            other = _other_item(reading, places, kind, is_closed, step)
            if other is None:
                break
            others.append(other)
            links.add(link)
            at = places[-1] + step
            if not is_closed or (link in _LINKS and step > 0):
                break
    is_list = len(others) > 1 or bool(links & {"and", "or", "line"})
    return set(others) if is_list else set()


def _next_item(reading: Reading, at: int, step: int) -> tuple[str, list[int], bool] | None:
    """What links the next item, where its words are, and whether it ends as a short item does."""
    words = reading.words
    while step < 0 and reading.at(at) in _FILLERS and reading.joined(at + 1):
        at -= 1
    if not 0 <= at < len(words):
        return None
    across = words[at + (step < 0)]
    if reading.at(at) in _LINKS:
        link, at = reading.at(at), at + step
    elif across.opens_clause:
        link = "line" if across.opens_sentence else ","
    else:
        return None
    places: list[int] = []
    while 0 <= at < len(words) and reading.at(at) not in _LINKS:
        if places and words[at + (step < 0)].opens_clause:
            break
        if len(places) == _LONGEST_ITEM:
            return None if link == "line" else (link, places, False)
        places.append(at)
        at += step
    is_stray = link == "line" and len(reading.new) > 3 * _LONGEST_ITEM
    return (link, places, True) if places and not is_stray else None


def _other_item(
    reading: Reading, places: list[int], kind: str, closed: bool, step: int
) -> str | None:
    """The item's new word, if it is the same kind of thing as the mention."""
    places = [i for i in places if reading.at(i) not in _FILLERS]
    if not places:
        return None
    if kind == "number":
        near = [i for i in places[: 1 if step > 0 else 2] if reading.words[i].is_number]
    elif kind == "name":
        near = [i for i in places[:1] if reading.is_name(i)]
    else:
        near = places if closed and all(reading.words[i].is_content for i in places) else []
    goes_on = step > 0 and any(reading.at(i) in ("is", "was", "are", "were") for i in places)
    new = [i for i in near if reading.is_foreign(i)]
    return reading.at(new[0]) if new and not goes_on else None


def without_recital(text: str, passage: str) -> str:
    """The response less the sentences that it copies, if those are most of the passage, or many.

    To quote the sentence that answers is no recital, even if the passage has no other.
    """
    said = sentences(text)
    if len(source := sentences(passage)) < 2 or len(text) < min(_WHOLE * len(passage), 200) / 2:
        return text
    runs = _runs(passage)
    copied = [_is_within(sentence, runs) for sentence in said]
    heard = _runs(text)
    recited = [sentence for sentence in source if _is_within(sentence, heard)]
    is_whole = len(recited) > 1 and sum(map(len, recited)) >= _WHOLE * sum(map(len, source))
    if not is_whole and len(set(recited)) < _MANY:
        return text
    if not is_whole and source[0] not in recited:  # It went to one sentence, and then read on.
        copied[0] = False
    return "\n".join(s for s, is_copy in zip(said, copied, strict=True) if not is_copy)


def _runs(text: str) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    return set(zip(*(words[i:] for i in range(_RUN)), strict=False))


def _is_within(sentence: str, runs: set[tuple[str, ...]]) -> bool:
    """Half is enough, so that "The passage says:" before a copy does not hide it."""
    own = _runs(sentence)
    return bool(own) and 2 * len(own & runs) >= len(own)
