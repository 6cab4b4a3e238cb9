"""A name without its closing qualifier: "Franz Ferdinand" for "Franz Ferdinand of Austria"."""

import re

from selfknow.data.grading.aliases import phrase
from selfknow.data.grading.reading import Reading
from selfknow.data.grading.words import split_words

_OF_PLACE = re.compile(r"(\S++(?: \S++){1,4}?) of (?:the )?[A-Z][\w-]*+(?: [A-Z][\w-]*+){0,2}\.?")
_STYLE = re.compile(
    r"([^,]++), (?:the )?(?:\d\w{2,3} )?"
    r"(?:Duke|Duchess|Earl|Count|Countess|Baron|Marquess|Viscount|Lord|King|Queen|Prince|Princess"
    r"|Emperor|Empress|Archduke|Bishop|Archbishop|Tsar)\b[^,]*+"
)
_REGION = re.compile(r"([A-Z][^,]*+)(?:, [A-Z][\w.]*+(?: [A-Z][\w.]*+){0,2}){1,2}")
_COMPANY = re.compile(r"(.{2,80}?),? (?:Inc|Ltd|LLC|PLC|plc|Corp|GmbH|Corporation|Limited)\.?")
_MAY_BE_QUALIFIED = re.compile(r",| (?:of |Inc|L[tLi]|PLC|plc|Corp|GmbH)")
_TITLES = """archduke archduchess king queen prince princess emperor empress tsar saint duke duchess
    count countess sultan lord lady"""
_OFFICES = """minister president secretary governor general bishop archbishop chancellor justice
    bank university college school institute academy museum church republic kingdom state party
    council society order court house department ministry board association union army battle
    treaty company league federation committee government parliament people mayor speaker chief
    director leader member head officer family assembly empire office library bureau"""
_TITLE_STEMS, _COMMON_STEMS = set(phrase(_TITLES)), set(phrase(f"{_TITLES} {_OFFICES}"))
_ASKS_PLACE = {"where", "city", "town", "village", "capital", "birthplace"}
_FEW = 6  # In a longer list of aliases, the name must be one that most of them hold.


def says_unqualified(reading: Reading, alias: str) -> bool:
    """Whether the response gives the name, and puts no other qualifier after it."""
    qualified = len(alias) < 120 and _MAY_BE_QUALIFIED.search(alias)
    name = phrase(_name(alias.strip(), reading)) if qualified else ()
    if not name or set(name) <= reading.asked_set:
        return False
    if len(reading.gold.aliases) > _FEW and reading.gold.share(name) < 0.5:
        return False
    return any(
        reading.is_asserted(start, end) and not _is_qualified(reading, end)
        for start, end in reading.spans(name)
    )


def _name(alias: str, reading: Reading) -> str:
    if match := _STYLE.fullmatch(alias) or _COMPANY.fullmatch(alias):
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


def _is_qualified(reading: Reading, end: int) -> bool:
    """As in "Henry IV of England" and "Paris, Texas", where the gold has another place."""
    at = end + (reading.at(end) in ("of", "in"))
    if not reading.is_foreign(at) or reading.words[at].opens_sentence:
        return False
    return reading.is_name(at) or (at == end and reading.joined(at) and reading.words[at].is_number)
