"""A name without its closing qualifier: "Franz Ferdinand" for "Franz Ferdinand of Austria"."""

import re

from selfknow.labels.rules.aliases import phrase
from selfknow.labels.rules.mentions import Reading
from selfknow.labels.rules.words import split_words

_OF_PLACE = re.compile(r"(\S++(?: \S++){1,4}?) of (?:the )?[A-Z][\w-]*+(?: [A-Z][\w-]*+){0,2}\.?")
_STYLE = re.compile(
    r"([^,]++), (?:the )?(?:\d\w{2,3} )?"
    r"(?:Duke|Duchess|Earl|Count|Countess|Baron|Marquess|Viscount|Lord|King|Queen|Prince|Princess"
    r"|Emperor|Empress|Archduke|Bishop|Archbishop|Tsar)\b[^,]*+"
)
_REGION = re.compile(r"([A-Z][^,]*+)(?:, [A-Z][\w.]*+(?: [A-Z][\w.]*+){0,2}){1,2}")
_SUFFIX = re.compile(r"(.{2,80}?),? (?:Inc|Ltd|LLC|PLC|plc|Corp|GmbH|Corporation|Limited|Jr)\.?")
_MAY_BE_QUALIFIED = re.compile(r",| (?:of |Inc|L[tLi]|PLC|plc|Corp|GmbH|Jr)")
_TITLES = """archduke archduchess king queen prince princess emperor empress tsar saint duke duchess
    count countess sultan lord lady"""
_OFFICES = """minister president secretary governor general bishop archbishop chancellor justice
    bank university college school institute academy museum church republic kingdom state party
    council society order court house department ministry board association union army battle
    treaty company league federation committee government parliament people mayor speaker chief
    director leader member head officer family assembly empire office library bureau"""
_TITLE_STEMS, _COMMON_STEMS = set(phrase(_TITLES)), set(phrase(f"{_TITLES} {_OFFICES}"))
_NOT_NAMES = _TITLE_STEMS | set(phrase("I I'm well yes sure probably likely perhaps maybe sir Dr"))
_ASKS_PLACE = {"where", "city", "town", "village", "capital", "birthplace"}


def says_unqualified(reading: Reading, alias: str) -> bool:
    """Whether the response gives the name, and no other that could qualify it."""
    qualified = len(alias) < 120 and _MAY_BE_QUALIFIED.search(alias)
    name = phrase(_name(alias.strip(), reading)) if qualified else ()
    if not name or set(name) <= reading.asked_set or not reading.gold.is_usual(name):
        return False
    return any(
        reading.is_asserted(start, end) and not _is_qualified(reading, start, end)
        for start, end in reading.spans(name)
    )


def _name(alias: str, reading: Reading) -> str:
    if match := _STYLE.fullmatch(alias) or _SUFFIX.fullmatch(alias):
        return match[1]
    if match := _OF_PLACE.fullmatch(alias):
        words, stems = split_words(match[1]), phrase(match[1])
        if len(words) < 2 or stems[-1] in _COMMON_STEMS:  # "Prime Minister of Canada"
            return ""
        is_person = reading.asks_name or stems[0] in _TITLE_STEMS or words[-1].is_number
        return match[1] if is_person and all(w.capital or w.is_number for w in words) else ""
    is_place = _ASKS_PLACE & reading.asked_set and not {"and", "two", "three"} & reading.asked_set
    is_place = is_place and not re.search(r"\b(?:cities|towns|countries)\b", reading.question)
    return match[1] if is_place and (match := _REGION.fullmatch(alias)) else ""


def _is_qualified(reading: Reading, start: int, end: int) -> bool:
    """As in "Portland, OR" and "Portland, a city in Oregon", where the gold has another place."""
    if reading.joined(end) and reading.words[end].is_number and reading.is_foreign(end):
        return True
    known = reading.asked_set | reading.gold.vocabulary | _NOT_NAMES
    is_cased = reading.words[start].capital  # Else any word may be a name: "portland, oregon".
    return any(
        (word.capital and not word.opens_sentence)
        or (word.is_content and not is_cased)
        or (reading.is_name(i) and (i == start - 1 or not reading.joined(i + 1)))  # "Oregon's"
        for i, word in enumerate(reading.words)
        if reading.at(i) not in known
    )
