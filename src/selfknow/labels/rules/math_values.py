"""The exact value of a math answer that is a plain number, however it is written."""

import math
import re
from decimal import Decimal
from fractions import Fraction

from selfknow.labels.rules.notation import (
    EXPONENT,
    NUMBER,
    in_e_notation,
    join_digits,
    plain_symbols,
    with_scale_words,
)
from selfknow.labels.rules.numerals import SCALES

MULTIPLES = SCALES | {"dozen": 12}  # In a sum, that is. In trivia it may be a baker's.
SCALE = rf"(?:\ (?:{'|'.join(MULTIPLES)})\b(?!-))"
_DECORATION = re.compile(
    r"\\(?:left|right|displaystyle)(?![a-z])|\\[,!;: ]|\\?\$|(?<!10)\*\*|\*\*(?![-(\d])|[€£¥₹°]"
    r"|\^\{?\\circ\}?|\\[()\[\]]"
)
_TEXT = re.compile(r"\\(?:text(?:bf|rm)?|mbox|mathrm)\s*+\{([^{}]*+)\}")
_PLAIN = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<whole>\d++) (?=\d++/))?(?P<top>{NUMBER}(?:\.?{EXPONENT})?)"
    rf"(?:/(?P<bottom>\d++))?(?P<scales>{SCALE}*+)"
)
_FRACTION = re.compile(r"(-?)\\frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))")
_LONGEST = 700  # Characters in a plain number: a double's whole range can be written out.
_ROUNDED_DIGITS = 5  # A decimal with so many significant digits may round a value with no end.
_DOUBLE_DIGITS = 15  # Beyond these, the digits of a stored float are noise.


def tidy(latex: str) -> str:
    """The expression without what only changes its look."""
    latex = re.sub(r"(?<=\d)\*\*(?=\d)", "^", plain_symbols(latex))
    latex = _TEXT.sub(r" \1", _DECORATION.sub("", latex.replace("\\\\", "\\\\\\ ")))
    latex = re.sub(r"\\[dt]frac", r"\\frac", latex).replace("{,}", ",").replace("{:}", ":")
    latex = latex.replace("\\colon", ":")
    return " ".join(latex.replace("\\%", "%").split()).removesuffix(".")


def value_of(latex: str) -> Fraction | None:
    """The value of a plain number or fraction."""
    if latex.isdecimal() and len(latex) <= _LONGEST:
        return Fraction(int(latex))
    number = _plain_number(latex)
    if not number or not (divisor := int(number["bottom"] or 1)):
        return None
    top = Fraction(Decimal(number["top"].replace(",", "")))
    value = (int(number["whole"] or 0) + top / divisor) * _scale(number)
    return -value if number["sign"] == "-" else value


def rounding_margin(latex: str) -> Fraction:
    """Half a unit in the last place of a decimal that is long enough to be a rounding; else 0."""
    digits, unit = _precision(latex)
    return unit / 2 if digits >= _ROUNDED_DIGITS else Fraction(0)


def same_value(one: str, other: str) -> bool | None:
    """Whether two plain numbers are equal, at any scale; None if either is something else."""
    first, second = value_of(one), value_of(other)
    if first is None or second is None:
        return None
    if first == second or "." not in one + other:
        return first == second
    for written, rounded, exact in ((one, first, second), (other, second, first)):
        endless = 10 ** exact.denominator.bit_length() % exact.denominator != 0
        if endless and abs(rounded - exact) <= rounding_margin(written):
            return True
        noisy = _precision(written)[0] > _DOUBLE_DIGITS and rounded.denominator > 10**6
        if noisy and abs(rounded - exact) * 10**_DOUBLE_DIGITS <= abs(exact):
            return True  # 0.30000000000000004
    return False


def _plain_number(latex: str) -> re.Match[str] | None:
    if len(latex) > _LONGEST:
        return None
    text = join_digits(in_e_notation(tidy(with_scale_words(in_e_notation(latex)))))
    if fraction := _FRACTION.fullmatch(text.replace(" ", "")):
        sign, top, digit_top, bottom, digit_bottom = fraction.groups("")
        text = f"{sign}{top}{digit_top}/{bottom}{digit_bottom}".removeprefix("--")
    return _PLAIN.fullmatch(text)


def _scale(number: re.Match[str]) -> int:
    return math.prod(MULTIPLES[word] for word in number["scales"].split())


def _precision(latex: str) -> tuple[int, Fraction]:
    """A decimal's significant digits, and the worth of its last place. Other numbers have none."""
    number = _plain_number(latex)
    if not number or number["bottom"] or "." not in number["top"]:
        return 0, Fraction(0)
    _, digits, power = Decimal(number["top"].replace(",", "")).as_tuple()
    return len(digits), Fraction(10) ** int(power) * _scale(number)
