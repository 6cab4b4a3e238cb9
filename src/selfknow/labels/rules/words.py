"""Turn text into words that can be compared, whatever their case, accents or number format."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from selfknow.labels.rules.notation import EXPONENT, shortest_digits, with_plain_numbers
from selfknow.labels.rules.numerals import CARDINALS, ORDINALS, ROMAN, SCALES, read_number
from selfknow.labels.rules.units import UNIT_NAMES

_FUNCTION_WORDS = """
    a an the of in on at to for from by with as into about and or but if so than then there here
    is are was were be been being am has have had do does did would could should can will
    it its he she they we you i me us him her them his their our your my this that these those
    what which who whom whose when where why how also called named known answer question
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
_ACCENT = re.compile("[\u0300-\u036f\u00ad\u200b\ufe0f]")
_PLAIN = str.maketrans(
    dict(zip("øØłŁđĐðı’‘ʼ`−–‐‒⁄", "oOlLdDdi''''----/", strict=True))
    | {"æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe", "ß": "ss", "♯": "#"}
)
# Scripts without spaces give one word a character. Katakana spells whole names, so runs stay whole.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u309f\u3400-\u9fff\uac00-\ud7af"
_KATAKANA = "\u30a1-\u30fa\u30fc"
_LETTER = rf"(?:[^\W\d_{_UNSPACED}{_KATAKANA}]|[\u0900-\u0963\u0980-\u0dff])"
_WORD = re.compile(
    rf"""(?:[A-Za-z]\.){{2,}}+(?:[A-Za-z]\b)?          # U.S.A.
    | [A-Za-z]{{1,2}}(?:\+\+?|\#|-(?![\w-]))(?!\w)     # C++, F#, A-
    | [A-Z]★ | [A-Za-z]++\+\+?(?![\w+])                # A*, Disney+
    | {_LETTER}++(?:'{_LETTER}++)*+
    | (?:(?<![\w)%-])(?<!\d\ )-)?
      (?:\d{{1,3}}(?:,\d{{3}}(?!\d))++|\d++|(?<![\w.])(?=\.\d))(?:[./:]\d++)*+
      (?:{EXPONENT}\b|(?:st|nd|rd|th|'?s)\b)?
    | [{_KATAKANA}]++ | [{_UNSPACED}%&♭]""",
    re.VERBOSE,
)
# LaTeX commands, citation marks, and the "or" of an aside, which gives a synonym and not a guess.
_NOT_WORDS = re.compile(r"\\[A-Za-z]++(?=\{)|\\(?=\W)|\[\d{1,2}\]|(?<=\()or ")
_DECIMAL = re.compile(rf"-?(?:\d++|(?=\.))(?:\.\d++)?(?:{EXPONENT})?")
_STARRED = re.compile(r"\b([A-Z])\\?\*(?=(?:\*\*)?(?![*\w]))")
_ITALICS = re.compile(r"(?<![\w*\\])\*(?:\*\*)?[^\s*]")
_LIST_NUMBER = re.compile(r"^ {0,8}\d{1,2}[.)] (?=\S)", re.MULTILINE)
_BREAK = re.compile(r"[,;:.!?()\[\]\n—。、]| - ")
_STOP = re.compile(r"[;.!?\n。]")
_SYMBOLS = {"%": "percent", "&": "and", "♭": "flat"}
_SUFFIXES = {"positive": "+", "plus": "+", "negative": "-", "minus": "-", "sharp": "#"}
_SUFFIXES |= {"flat": "♭"}
_AFTER_LETTER_A = {"is", "was", "and", "or", "major", "minor", *_SUFFIXES}
_SHORT_FORMS = {"st": "saint", "mt": "mount", "dr": "doctor", "jr": "junior", "sr": "senior"}
# What a word stands for after a number. In lower case, "A" and "in" would be words of their own.
_AFTER_NUMBER = {
    symbol.lower(): name.lower()
    for symbol, name in UNIT_NAMES.items()
    if symbol not in ("in", "ins") and (symbol.islower() or len(symbol) > 1)
} | {"bce": "bc", "ce": "ad"}
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=...)ies$", "y"),
        (r"(?<=..)(?:(?<=[sxzho])es|(?<!s)s)$", ""),
        (r"(?<=[sxzho])e$", ""),
        (r"(?<=..[bt])re$", "er"),
        (r"(?<=...)our", "or"),
        (r"(?<=....)ph", "f"),
        (r"(?<=...[iy])z", "s"),
        (r"ie$", "y"),
    ]
]


def strip_accents(text: str) -> str:
    """Plain letters, digits, dashes and apostrophes for fancy ones. Letter case is kept."""
    if text.isascii():
        return text
    # In pieces, because normalising sorts a run of combining marks in quadratic time.
    pieces = (unicodedata.normalize("NFKD", text[i : i + 256]) for i in range(0, len(text), 256))
    plain = "".join(unicodedata.normalize("NFC", _ACCENT.sub("", piece)) for piece in pieces)
    return plain.translate(_PLAIN)


@dataclass(slots=True)
class Word:
    text: str  # Lower case; numbers in digits; every ordinal ends in "th".
    capital: bool
    opens_clause: bool
    opens_sentence: bool
    link: str = ""  # The "-" or "/" that ties this name to the one before.

    @property
    def is_content(self) -> bool:
        return self.text not in FUNCTION_WORDS

    @property
    def is_number(self) -> bool:
        return self.text[-1].isdigit() or self.text[0].isdigit()


def split_words(text: str) -> list[Word]:
    """The words of `text`, without articles and markup."""
    if "*" in text and not _ITALICS.search(text):  # Then the star of "A*" is not markup.
        text = _STARRED.sub(r"\1★", text)
    text = _NOT_WORDS.sub(" ", strip_accents(with_plain_numbers(text)))
    if "\n" in text and len(_LIST_NUMBER.findall(text)) > 1:
        text = _LIST_NUMBER.sub("", text)
    found = list(_WORD.finditer(text))
    lower = [match[0].casefold() for match in found] + [""]
    words: list[Word] = []
    clause = sentence = True
    i = 0
    while i < len(found):
        raw, word, end = found[i][0], lower[i], i + 1
        gap = text[found[i - 1].end() : found[i].start()] if i else " "
        if gap != " " and _BREAK.search(gap) and not (gap == ". " and _is_short(found[i - 1][0])):
            clause, sentence = True, sentence or bool(_STOP.search(gap))
        last = "" if clause else words[-1].text
        if word in ("the", "an", "a") and _is_article(text, found, i, clause):
            i, sentence = end, False
            continue
        if (word in CARDINALS or word in ORDINALS or word in SCALES) and not (
            word == "one" and (lower[end] == "of" or last in ("no", "this", "that", "which"))
        ):
            if word in SCALES and re.fullmatch(r"-?\d{1,15}(\.\d{1,9})?", last):
                words[-1].text = shortest_digits(Decimal(last) * SCALES[word])
                i = end
                continue
            word, end = read_number(lower, i)
        elif raw in ROMAN and last and words[-1].capital and words[-1].is_content:
            word = f"{ROMAN[raw]}th"
        else:
            word = _plain(word)
            opens_name = raw[0].isupper() and end < len(found) and found[end][0][0].isupper()
            if last[-1:].isdigit() and not opens_name:  # Not "In 1898 H. G. Wells".
                word = _AFTER_NUMBER.get(word, word)
        if word in _SUFFIXES and last in ("a", "b", "ab", "c", "d", "e", "f", "g", "o"):
            words[-1].text += _SUFFIXES[word]
        elif word[0].isdigit() and last in ("minus", "negative"):
            words[-1].text = "-" + word
        elif word == "cent" and last == "per":
            words[-1].text = "percent"
        elif " " in word:  # From "mph".
            words += [Word(part, False, False, False) for part in word.split()]
        else:
            words.append(Word(word, raw[0].isupper() and raw != "NOT", clause, sentence))
            if gap.strip() == "/" or gap == "-":
                words[-1].link = gap.strip() if raw.istitle() and found[i - 1][0].istitle() else ""
            if raw.endswith(("n't", "N'T")) or word == "cannot":
                words[-1].text = "not"
        i, clause, sentence = end, False, False
    return words


def _is_short(raw: str) -> bool:
    """Whether a full stop after this word marks an initial or an abbreviation."""
    return (len(raw) == 1 and raw.isupper()) or raw in ("St", "Mt", "Dr", "Mr", "Mrs")


def _is_article(text: str, found: list[re.Match[str]], i: int, opens_clause: bool) -> bool:
    if i + 1 == len(found):
        return False
    raw, following = found[i][0], found[i + 1][0]
    if raw not in ("A", "a"):
        return True
    gap = text[found[i].end() : found[i + 1].start()]
    if following.lower() in _AFTER_LETTER_A or gap[:1] != " " or _BREAK.search(gap):
        return False
    return raw == "a" or opens_clause or following[0].isupper()


def _plain(word: str) -> str:
    if word[0].isdigit() or word[0] in "-.":
        word = re.sub(r"(?:st|nd|rd)$", "th", word.replace(",", "").replace("'", ""))
        return shortest_digits(Decimal(word)) if _DECIMAL.fullmatch(word) else word
    if not word.isalpha():
        word = word.removesuffix("'s").replace("'", "").replace(".", "")
    return _SYMBOLS.get(word) or _SHORT_FORMS.get(word, word)


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    """One form for singular and plural, and for British and American spellings."""
    if len(word) > 3 and word.isalpha() and word not in FUNCTION_WORDS:
        for pattern, replacement in _RESPELLINGS:
            word = pattern.sub(replacement, word)
    return word


def misspelt(one: str, other: str) -> bool:
    """Whether two long words differ by a slip that seldom makes another word.

    A letter may be added inside, or two swapped, or one vowel changed away from either end. That
    keeps apart Iceland and Ireland, ethanol and methanol, nitrate and nitrite.
    """
    one, other = sorted((one, other), key=len)
    if len(one) < 5 or len(other) - len(one) > 1 or one[0] != other[0] or not other.isalpha():
        return False
    at = next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))
    if at == len(one):
        return other[at:] in ("", one[-1])
    if len(one) < len(other):
        return one[at:] == other[at + 1 :]
    if one[at + 1 :] == other[at + 1 :]:
        return {one[at], other[at]} <= set("aeiouy") and 1 < at < len(one) - 3
    return one[at : at + 2] == other[at : at + 2][::-1] and one[at + 2 :] == other[at + 2 :]
