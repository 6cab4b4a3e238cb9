"""One spelling for each way to write a number in digits: powers of ten, fractions, signs."""

import re
import unicodedata
from decimal import Decimal

from selfknow.labels.rules.numerals import SCALES

NUMBER = r"(?:\d{1,3}(?:,\d{3}(?!\d))++|\d++|(?=\.\d))(?:\.\d++)?"
EXPONENT = r"[eE][-+]?\d{1,4}(?!\d)"

_SUPERSCRIPT = re.compile("[⁺⁻]?[⁰¹²³⁴-⁹]++")
_VULGAR_FRACTION = re.compile(r"(\d?) ?([¼-¾⅐-⅞])")
# An em dash that touches the word before it is punctuation.
_DASH = re.compile(r"[−–‐‑‒﹣－]|(?<![\w.,*])—(?=[$€£]?\.?\d)")
_GAP = r"(?:[ ~]|\\[,;! ]){0,3}"
_POWER_OF_TEN = re.compile(
    rf"""(?<![\w.^/])(?<!\d,)(?<!\^-)
    (?:(?P<mantissa>{NUMBER}){_GAP}(?:\\times|\\cdot|[×xX*·⋅∙]|times){_GAP})?
    (?:10|\{{10\}})\ ?(?:\^|\*\*)\ ?
    (?:(?P<brace>\{{)|(?P<round>\())?\ ?(?P<power>[-+]?\d{{1,4}}+)
    (?(brace)\ ?\}})(?(round)\ ?\))(?![\^!]|\.\d)""",
    re.VERBOSE,
)
_UPRIGHT_EXPONENT = re.compile(r"(?<=\d)\\(?:text|mathrm)\{[eE]\}\{?([-+]?\d{1,4})\}?\Z")
_SPACED_DIGITS = re.compile(
    r"(?<![\w.,/^:])\d{1,3}(?:(?:[ \u00a0\u2009\u202f]|\\,|['’])\d{3})++(?![\w/:-])"
)
# A letter is a scale only in a sum of money. A dollar sign that another closes is LaTeX: "$5k$".
_SHORT_SCALE = re.compile(
    r"""((?:[€£]|\\\$|\$(?![^$\n]{1,80}+(?<![\s\\])\$(?!\.?\d)))\ ?[\d.,]{1,9}+)\ ?
      (?:\\text\{\ ?([kmb])\}|([kmb]|[mbt]n)\b)
    | (?<=\d)\ ?(bn)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "t": "trillion"}
_SCALE_WORD = re.compile(rf"(?<=\d) ?({'|'.join(SCALES)})s?\b", re.IGNORECASE)
_LONGEST_PLAIN = 30  # Zeros that a number may have before it is written with an exponent.
# A quick sign of a number that needs rewriting.
_NOTATION = re.compile(
    rf"[\^$€£\\{{²³¹⁰-⁻¼-¾⅐-⅞—]|\d(?:[\s'’]\d|\*| ?[*Bb][*Nn]| (?i:{'|'.join(SCALES)})s)"
)
# A raised number is a power after "10". Elsewhere it is part of a word, as in "km²".
_RAISED = re.compile(r"\^\{(-?\d++)\}")


def plain_symbols(text: str) -> str:
    """Write "10^{-3}" for "10⁻³", "1 1/2" for "1½", and "-" for a dash that may be a minus."""
    if text.isascii():
        return text
    text = _SUPERSCRIPT.sub(lambda raised: f"^{{{_compatible(raised[0])}}}", text)
    text = _VULGAR_FRACTION.sub(lambda m: f"{m[1]} {_compatible(m[2])}", text)
    return _DASH.sub("-", text)


def _compatible(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("⁄", "/")


def in_e_notation(text: str) -> str:
    """Write "7.3e21" for "7.3 x 10^21" and its like. Apply `plain_symbols` first."""
    text = _UPRIGHT_EXPONENT.sub(r"e\1", text) if "\\" in text else text
    if "^" not in text and "**" not in text:
        return text
    return _POWER_OF_TEN.sub(lambda m: f"{m['mantissa'] or 1}e{m['power']}", text)


def join_digits(text: str, cautious: bool = False) -> str:
    """Write "1500" for "1 500". If `cautious`, leave prose such as "on May 5 300 men"."""

    def joined(number: re.Match[str]) -> str:
        digits = re.sub(r"\D", "", number[0])
        doubtful = number[0].count(" ") == 1 and not digits.endswith("000")
        return number[0] if cautious and doubtful and len(text) > len(number[0]) + 1 else digits

    return _SPACED_DIGITS.sub(joined, text)


def with_scale_words(text: str) -> str:
    """Write "5 million" for "5 Millions", and "$5 million" for "$5M"."""
    text = _SHORT_SCALE.sub(
        lambda m: f"{m[1] or ''} {_SHORT_SCALES[m[m.lastindex or 0][0].casefold()]}", text
    )
    return _SCALE_WORD.sub(lambda m: f" {m[1].lower()}", text)


def shortest_digits(number: Decimal) -> str:
    """The same text for every spelling of one value, with no rounding."""
    if not number:
        return "0"
    if abs(number.adjusted()) > _LONGEST_PLAIN:
        mantissa, _, power = f"{number:e}".partition("e")
        return f"{mantissa.rstrip('0').rstrip('.')}e{int(power)}"
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def with_plain_numbers(text: str) -> str:
    """Every number of a text in prose in its one spelling."""
    if not _NOTATION.search(text):
        return text
    text = in_e_notation(plain_symbols(text.replace("{,}", ",")))
    return with_scale_words(_RAISED.sub(r"\1", join_digits(text, cautious=True)))
