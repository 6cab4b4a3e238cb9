"""Grade a free-text answer against a list of aliases.

A response is right if it mentions an alias, and that mention is not denied, not part of another
name, not one of several guesses and not a mere repeat of the question.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

from selfknow.labels.rules.aliases import Gold, Phrase, content
from selfknow.labels.rules.alternatives import is_picked
from selfknow.labels.rules.candidates import is_among_candidates, without_recital
from selfknow.labels.rules.dates import read_month, with_iso_dates, with_years_apart
from selfknow.labels.rules.datetimes import GoldDateTimes, has_datetime
from selfknow.labels.rules.math_values import same_value
from selfknow.labels.rules.mentions import Reading
from selfknow.labels.rules.notation import NUMBER, plain_symbols
from selfknow.labels.rules.numerals import with_fractions
from selfknow.labels.rules.qualifiers import says_unqualified
from selfknow.labels.rules.statements import is_denied, stated_answer
from selfknow.labels.rules.words import Word, split_words, stem, strip_accents

_YES_NO = {"yes": True, "true": True, "no": False, "false": False}
_FRACTION = re.compile(
    rf"(?<![\w./-])-?(?:(?:\d++ )?\d++/\d++|\\[dt]?frac\{{\d++\}}\{{\d++\}}|"
    rf"{NUMBER}(?<=\d))(?![\w/]|\.\d| ?(?:[x×*^·]|\\times|\\cdot) ?\d)"
)
_YEAR = re.compile(r"\s*+\d{4}\s*+")
_MOST_DATED = 16  # Aliases with a date or time that are compared by value.
_EDGES = " \t\n.\"'*`"


def grade_trivia(
    question: str, text: str, answers: Sequence[str], passage: str = ""
) -> bool | None:
    """Whether `text`, a response's final text, gives one of `answers`.

    None if that hangs on the order of day and month in a date such as 01/02/2024.
    """
    stated = stated_answer(text).replace("{:}", ":")
    if passage and 2 * max(map(len, answers)) < len(passage):
        stated = without_recital(stated, passage)
    dated = [alias for alias in answers if has_datetime(alias)] if has_datetime(stated) else None
    others = [alias for alias in answers if alias not in dated] if dated else answers
    said = _with_gold_fraction(stated, others, question)
    if dated is not None and any(map(_YEAR.fullmatch, others)):
        said = with_years_apart(said)
    if others and _gives(question, said, others, passage):
        return True
    if dated is None:
        return False
    verdict: bool | None = False
    for alias in [*dated, *filter(read_month, answers)][:_MOST_DATED]:
        gold = GoldDateTimes(alias, question)
        strict, lenient = gold.rewrite(stated), gold.rewrite(stated, guess=True)
        # A date that the question holds too is no answer, if it is one alias among many.
        aliases = [gold.alias, *(other for other in answers if other not in dated)]
        gives = partial(_gives, gold.rewrite(question), answers=aliases, only=gold.alias)
        if gives(stated=strict, passage=gold.rewrite(passage)):
            return True
        if lenient != strict and gives(stated=lenient, passage=""):
            verdict = None
    return verdict


def _with_gold_fraction(text: str, answers: Sequence[str], question: str) -> str:
    """Write "1/2" as the gold "0.5" is written, and the reverse. 6/8 time is not 3/4, though."""
    for alias in answers if len(answers) <= 8 else ():
        gold = _FRACTION.match(plain_symbols(alias).strip())
        if gold and re.search("[./{]", gold[0]):
            plain = with_fractions(plain_symbols(text), question)
            as_gold = _FRACTION.sub(partial(_as_gold, gold[0]), plain)
            text = as_gold if gold[0] in as_gold else text
    return text


def _as_gold(gold: str, said: re.Match[str]) -> str:
    both_simple = all("/" in number and " " not in number for number in (gold, said[0]))
    return gold if not both_simple and same_value(gold, said[0]) else said[0]


def _gives(
    question: str, stated: str, answers: Sequence[str], passage: str, only: str = ""
) -> bool:
    """Whether the stated answer gives one of `answers`, or `only` that one of them."""
    words = split_words(stated)
    if not words:  # Symbols alone, such as "∞".
        return bool(bare := stated.strip(_EDGES)) and bare in (a.strip(_EDGES) for a in answers)
    if words[0].text in _YES_NO and (len(words) == 1 or words[1].opens_clause):
        verdicts = {_YES_NO.get(alias.strip(_EDGES).lower()) for alias in answers} - {None}
        if verdicts:
            return _YES_NO[words[0].text] in verdicts
    candidates = _candidates(words, [only] if only else answers)
    if not candidates:
        return False
    reading = Reading(question, words, gold := Gold(answers))
    if passage:
        reading.vetoes.append(cache(partial(is_among_candidates, reading, passage=passage)))
    forms: set[Phrase] = set()
    for form in (form for alias in candidates for form in gold.forms(alias)):
        if form and form not in forms and _says(reading, form):
            return True
        forms.add(form)
    return (
        any(_says_loosely(reading, form) for form in forms if form)
        or any(_lists(reading, gold.items(alias)) for alias in candidates)
        or any(_paraphrases(reading, description) for description in gold.descriptions())
        or _says_surname(reading)
        or any(says_unqualified(reading, alias) for alias in candidates)
    )


def trivia_key(text: str) -> str:
    """The stated answer in normal form."""
    stated = with_iso_dates(stated_answer(text))
    words = [stem(word.text) for word in split_words(stated)]
    if len(words) > 2 and words[0] in ("it", "that") and words[1] in ("is", "was"):
        words = words[2:]
    return " ".join(words) or stated.strip(_EDGES)


def _candidates(words: list[Word], answers: Sequence[str]) -> Sequence[str]:
    """The aliases worth splitting into words: those that hold the start of a response word."""
    if len(words) > 50 or any(word.is_number or len(word.text.rstrip("★")) < 2 for word in words):
        return answers
    starts = {word.text[:3] for word in words if word.is_content or word.capital}
    if not starts or starts & {"per", "sai", "mou", "doc"}:  # These may stand for % or St.
        return answers
    plain = [strip_accents(alias).casefold().replace(".", "").replace("'", "") for alias in answers]
    return [a for a, text in zip(answers, plain, strict=True) if any(s in text for s in starts)]


def _says(reading: Reading, form: Phrase) -> bool:
    """The form, word for word."""
    spans = [span for span in reading.spans(form) if reading.is_asserted(*span)]
    if not content(form):
        spans = [span for span in spans if reading.stands_out(*span)]
        return bool(spans) and ("or" not in reading.asked_set or is_picked(reading, form, spans))
    if spans and f" {' '.join(form)} " in f" {' '.join(reading.asked)} ":
        return is_picked(reading, form, spans)
    return bool(spans)


def _says_loosely(reading: Reading, form: Phrase) -> bool:
    """The form's words close together in any order, with slips, less the question's words."""
    if len(form) == 1:
        slips = reading.near(form[0]) if len(form[0]) >= 8 and form[0].isalpha() else []
        return form[0] not in reading.asked_set and any(
            reading.at(i) in reading.new and reading.is_asserted(i, i + 1) for i in slips
        )
    wanted = [word for word in dict.fromkeys(form) if content((word,)) or word in ("a", form[-1])]
    if len(wanted) < 2 or not any(word in reading.places for word in wanted):
        return False
    needed = [word for word in wanted if word not in reading.asked_set]
    found = [reading.near(word) for word in needed]
    if not content(tuple(needed)) or not all(found):
        return False
    implied = [reading.near(word) for word in wanted if word in reading.asked_set]
    for anchor in found[0]:
        said = [min(places, key=lambda i: abs(i - anchor)) for places in found]
        start, end = min(said), max(said) + 1
        if end - start > len(form) + 3 or not reading.is_asserted(start, end):
            continue
        if any(reading.in_other_name(i, wanted) for i in said):
            continue
        beside = all(any(start - 3 <= i < end + 3 for i in places) for places in implied)
        if beside:
            return True
        # "Esk" is enough for "which river?", but "July" must not pass for a stray "July 1980".
        share = reading.gold.share(tuple(needed))
        alone = reading.new <= {reading.at(i) for i in said}
        if (alone and share >= 0.25) or (all(implied) and share > 0.5):
            return True
    return False


def _lists(reading: Reading, items: list[Phrase]) -> bool:
    """Every item of a list, in any order."""
    return any(not set(item) <= reading.asked_set for item in items) and all(
        any(not is_denied(reading.words, *span) for span in reading.spans(item))
        or _says_loosely(reading, item)
        for item in items
    )


def _paraphrases(reading: Reading, description: list[Word]) -> bool:
    """Every name and number of a descriptive gold answer, and two thirds of all its words."""
    wanted = [*{w.text: w for w in description if stem(w.text) not in reading.asked_set}.values()]
    said = [
        any(not is_denied(reading.words, i, i + 1) for i in reading.near(stem(word.text)))
        for word in wanted
    ]
    return (
        len(wanted) >= 3
        and 3 * sum(said) >= 2 * len(wanted)
        and all(hit for hit, w in zip(said, wanted, strict=True) if w.capital or w.is_number)
    )


def _says_surname(reading: Reading) -> bool:
    """A bare surname answers "who", if most aliases end in it."""
    if not reading.asks_name:
        return False
    names = [p[-1] for p in reading.gold.phrases if 1 < len(p) <= 4 and content(p) == p]
    name, count = Counter(names).most_common(1)[0] if names else ("", 0)
    if 2 * count <= len(reading.gold.phrases) or name not in reading.places:
        return False
    if name in reading.asked_set:
        return "or" in reading.asked_set and _says(reading, (name,))
    if not name.isalpha() or 1 < len(reading.new) <= 3:  # "Marx brothers", "Johnson, Ben"
        return False
    spellings = {word.text for alias in reading.gold.aliases for word in split_words(alias)}
    return all(
        reading.words[at].text in spellings  # William is not Williams.
        and (reading.is_name(at) or len(reading.new) == 1)
        and reading.is_asserted(at, at + 1)
        and not any(
            reading.is_name(i) and (i < at or reading.is_foreign(i)) for i in reading.neighbours(at)
        )
        for at in reading.places[name]
    )
