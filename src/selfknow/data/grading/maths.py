"""Grade a math answer: plain numbers exactly, anything else through math-verify."""

import re
from collections.abc import Sequence
from fractions import Fraction

from selfknow.data.grading.math_process import MathError, equivalent
from selfknow.data.grading.numerals import CARDINALS
from selfknow.data.grading.statements import after_retractions
from selfknow.data.grading.words import split_words
from selfknow.data.parsing import last_box

_LONGEST = 2000  # Characters in an expression that goes to math-verify.
_TAIL = 4000  # Characters at the end of a response in which an unboxed answer is looked for.
_MARKER = re.compile(
    r"^#### ?(?=[-$\d])|^A: |<answer>|\b(?i:answer)\b[* ]{0,4}(?:is\b[* ]{0,4}:?|[:=])", re.M
)
_NUMBER = r"(?:\d{1,3}(?:,\d{3}(?!\d))++|\d++|(?=\.\d))(?:\.\d++)?"
_MATH = re.compile(
    rf"""\$\$(?P<a>[^$]{{1,500}})\$\$
    | \$(?P<b>[^\s$](?:[^$\n]{{0,300}}[^\s$])?)\$(?!\d)
    | \\[(\[](?P<c>(?s:.){{1,500}}?)\\[)\]]
    | (?P<d>-?\\(?:[dt]?frac|sqrt)(?:\{{(?:[^{{}}]|\{{[^{{}}]*+\}})*+\}})++)
    | (?P<e>(?:(?<![\w)])(?<![\d)]\ )-)?[$€£]?(?<![A-Za-z_])(?:\d++\ (?=\d++/\d))?{_NUMBER}
        (?:e[-+]?\d++|/\d++|(?:\^-?\d++)++)?(?:\ ?%|\ (?:million|billion)\b)?)""",
    re.VERBOSE,
)
_DECORATION = re.compile(
    r"\\(?:left|right|displaystyle)(?![a-z])|\\[,!;: ]|\\?\$|\*\*(?!\d)|[€£°]"
    r"|\^\{?\\circ\}?|\\[()\[\]]"
)
_TEXT = re.compile(r"\\(?:text(?:bf|rm)?|mbox|mathrm)\s*+\{([^{}]*+)\}")
_PLAIN = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<whole>\d++) (?=\d++/))?(?P<top>{_NUMBER}(?:e[-+]?\d{{1,2}})?)"
    r"(?:/(?P<bottom>\d++))?(?: (?P<scale>million|billion))?"
)
_FRACTION = re.compile(r"(-?)\\frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))")
_SCALES = {None: 1, "million": 10**6, "billion": 10**9}
_BARE = re.compile(
    r"(?:\\[A-Za-z]++|(?:sqrt|sin|cos|tan|log|pi)\b|[A-Za-z](?![A-Za-z])|[^A-Za-z\n])++"
)


def grade_math(question: str, text: str, answers: Sequence[str]) -> bool | None:
    """Whether the final text's answer equals a gold one; None if no gold can be parsed.

    Raises MathError if that cannot be decided in time.
    """
    answer = extract_answer(text, question)
    verdicts = set()
    for gold in answers:
        verdicts.add(_equal(_gold_expression(gold), answer) if answer else False)
        if True in verdicts:
            return True
    return False if False in verdicts else None


def math_key(text: str) -> str:
    """The answer as a reduced fraction if it is a plain number, else as tidied LaTeX."""
    answer = extract_answer(text)
    value = _value(answer)
    return _tidy(answer).replace(" ", "") if value is None else str(value)


def extract_answer(text: str, question: str = "") -> str:
    """The last box; else what follows "the answer is"; else the closing number or formula."""
    if (box := last_box(text)) is not None:
        return box
    text = after_retractions(text[-_TAIL:]).replace("−", "-")
    *before, after = _MARKER.split(text)
    line = after.strip().partition("\n")[0].removesuffix("</answer>").lstrip(" *").rstrip(" *.")
    if before or "\n" not in text.strip():
        if line and _BARE.fullmatch(line) and not re.search(r"\. |\d \(|\$.*\$.*\$", line):
            return _right_side(line)
        if line.isalpha() and line.lower() not in CARDINALS:
            return line
    if before and (found := _expressions(re.split(r"\.\s", after.strip())[0])):
        return found[-1] if "=" in line else found[0]
    sentences = re.split(r"(?<=[.!?])\s+|\n\n", text)
    for sentence in reversed(sentences):
        if found := _expressions(sentence):
            # "She has 5 left after 3 days": the 3 was given, so the answer is the 5.
            given = set(_expressions(question[-_TAIL:])) if "=" not in sentence else set()
            return next((e for e in reversed(found) if e not in given), found[-1])
    return next((word.text for word in reversed(split_words(text)) if word.text.isdigit()), "")


def _expressions(text: str) -> list[str]:
    found = []
    for match in _MATH.finditer(text):
        denied = text.endswith(("not ", "n't "), 0, match.start())
        if not denied and (expression := match[match.lastgroup or 0].strip()):
            found.append(_right_side(expression))
    return found


def _right_side(expression: str) -> str:
    """The result of a sum that is worked out ("2 + 3 = 5"). Other equations stay whole."""
    left, _, right = expression.rpartition("=")
    worked = left and not re.search(r"[A-Za-wyz<>]|x(?! \d)", re.sub(r"\\[a-z]+", "", left))
    return right.strip() if worked else expression


def _gold_expression(gold: str) -> str:
    """Gold may be a whole solution, which ends in a box or in "#### 18"."""
    return last_box(gold) or gold.rpartition("####")[2].strip()


def _tidy(latex: str) -> str:
    latex = _TEXT.sub(r" \1", _DECORATION.sub("", latex.replace("\\\\", "\\\\\\ ")))
    latex = re.sub(r"\\[dt]frac", r"\\frac", latex).replace("{,}", ",").replace("−", "-")
    return " ".join(latex.replace("\\%", "%").split()).removesuffix(".")


def _value(latex: str) -> Fraction | None:
    """The value of a plain number or fraction."""
    if len(latex) > 200:
        return None
    text = _tidy(latex)
    if fraction := _FRACTION.fullmatch(text.replace(" ", "")):
        sign, top, digit_top, bottom, digit_bottom = fraction.groups("")
        text = f"{sign}{top}{digit_top}/{bottom}{digit_bottom}".removeprefix("--")
    number = _PLAIN.fullmatch(text)
    if not number or not (divisor := int(number["bottom"] or 1)):
        return None
    value = int(number["whole"] or 0) + Fraction(number["top"].replace(",", "")) / divisor
    return value * _SCALES[number["scale"]] * (-1 if number["sign"] == "-" else 1)


def _equal(gold: str, answer: str) -> bool | None:
    plain_gold, plain_answer = _tidy(gold), _tidy(answer)
    if answer in (gold, last_box(f"\\boxed{{{gold}}}")):
        return True
    expected, given = _value(gold), _value(answer)
    if expected is not None and given is not None:
        # Only a decimal that stands for a fraction may be rounded, to six places.
        rounded = any(10**30 % value.denominator for value in (expected, given))
        rounded = rounded and "." in plain_gold + plain_answer
        return expected == given or (rounded and round(expected, 6) == round(given, 6) != 0)
    if re.fullmatch(r"[A-Za-z]{4,}|[Yy]es|[Nn]o|[Oo]dd|\([A-Z]\)", plain_gold):
        # As a product of letters, "east" would equal "seat".
        return plain_gold.strip("()").lower() == plain_answer.strip("()").lower()
    if max(len(gold), len(answer)) > _LONGEST:
        raise MathError(f"an expression is longer than {_LONGEST:,} characters")
    return equivalent(_for_parser(gold), _for_parser(answer))


def _for_parser(latex: str) -> str:
    if (value := _value(latex)) is not None and "." not in latex:
        return str(value)
    latex = re.sub(r"\\?\$|(?<!\\)\\[()\[\]]|\*\*(?!\d)", "", latex)
    latex = re.sub(r"(?<!\\)sqrt\(([^()]*+)\)", r"\\sqrt{\1}", latex)
    return re.sub(r"(?<![\\A-Za-z])pi\b|π", r"\\pi ", latex)
