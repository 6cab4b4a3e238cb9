"""Grade a math answer: plain numbers exactly, anything else through math-verify."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction

from selfknow.data.grading.math_process import MathError, equivalent
from selfknow.data.grading.numerals import CARDINALS, SCALES
from selfknow.data.grading.statements import is_denied, own_claims
from selfknow.data.grading.words import split_words
from selfknow.data.parsing import last_box

_LONGEST = 2000  # Characters in an expression that goes to math-verify.
_TAIL = 4000  # Characters at the end of a response in which an unboxed answer is looked for.
_MARKER = re.compile(
    r"^#### ?(?=[-$\d])|^A: |<answer>|\b(?i:answer)\b[* ]{0,4}(?:is\b(?! not\b)[* ]{0,4}:?|[:=])",
    re.MULTILINE,
)
_SCALE = rf"(?:\ (?:{'|'.join(SCALES)})\b(?!-))"
_NUMBER = r"(?:\d{1,3}(?:,\d{3}(?!\d))++|\d++|(?=\.\d))(?:\.\d++)?"
_MATH = re.compile(
    rf"""\$\$(?P<a>[^$]{{1,500}})\$\$
    | \$(?P<b>[^\s$](?:[^$\n]{{0,300}}[^\s$])?)\$(?!\d)
    | \\[(\[](?P<c>(?s:.){{1,500}}?)\\[)\]]
    | (?P<d>-?\\(?:[dt]?frac|sqrt)(?:\{{(?:[^{{}}]|\{{[^{{}}]*+\}})*+\}})++)
    | (?P<root>-?(?:\d{{1,9}}\*?)?sqrt\([^()]{{1,80}}\)(?:/\d++)?)
    | (?P<e>(?:(?<![\w)])(?<![\d)]\ )-)?[$€£]?(?<![A-Za-z_])(?:\d++\ (?=\d++/\d))?{_NUMBER}
        (?:e[-+]?\d++|/\d++|(?:\^-?\d++)++)?(?:\ ?%|{_SCALE}++)?)""",
    re.VERBOSE,
)
_SPACED_DIGITS = re.compile(r"(?<![\w.,/^])\d{1,3}(?:[ \u00a0\u2009\u202f]\d{3})++(?![\w/-])")
_SIGN_WORD = re.compile(r"(?:\b[Nn]egative|(?:^|(?<=\bis )|(?<== ))[Mm]inus) (?=\$?\d)")
_ROOT_SIGN = re.compile(r"√(?:(\d++)|(?=\())")
_CHECK = re.compile(
    r"(?<=\s)\((?=(?:since|because|note|indeed)\b|[^()]*?(?:\bcheck|\bverif|✓))"
    r"(?:[^()]|\([^()]*+\))*+\)[\s.*]*+\Z",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"(?:not|n't|never) (?:be |equal (?:to )?)?\**\Z", re.IGNORECASE)
_OR = re.compile(r"\**,? or (?:maybe |perhaps |possibly )?\**")
_DECIMAL_COMMA = re.compile(r"-?(?:\d++,\d\d?|0,\d++)")
_DECORATION = re.compile(
    r"\\(?:left|right|displaystyle)(?![a-z])|\\[,!;: ]|\\?\$|\*\*(?!\d)|[€£°]"
    r"|\^\{?\\circ\}?|\\[()\[\]]"
)
_TEXT = re.compile(r"\\(?:text(?:bf|rm)?|mbox|mathrm)\s*+\{([^{}]*+)\}")
_PLAIN = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<whole>\d++) (?=\d++/))?(?P<top>{_NUMBER}(?:e[-+]?\d{{1,2}})?)"
    rf"(?:/(?P<bottom>\d++))?(?P<scales>{_SCALE}*+)"
)
_FRACTION = re.compile(r"(-?)\\frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))")
_BARE = re.compile(
    r"(?:\\[A-Za-z]++|(?:sqrt|sin|cos|tan|log|pi)\b|[A-Za-z](?![A-Za-z])|[^A-Za-z\n])++"
)


def grade_math(
    question: str, text: str, answers: Sequence[str], cut_off: bool = False
) -> bool | None:
    """Whether the final text's answer equals a gold one; None if no gold can be parsed.

    Raises MathError if that cannot be decided in time.
    """
    answer = extract_answer(text, question, cut_off)
    verdicts = set()
    for gold in map(_gold_expression, answers):
        if _DECIMAL_COMMA.fullmatch(_tidy(gold)):  # "1,5" may be 1.5, or else a list.
            pointed = re.sub(r"(?<=\d)(?:,|\{,\})(?=\d)", ".", text)
            given = _value(extract_answer(pointed, question, cut_off))
            if given is not None and given == _value(_tidy(gold).replace(",", ".")):
                return True
        if gold == f"{answer}!" and gold in text:  # A factorial after all.
            return True
        verdicts.add(_equal(gold, answer) if answer else False)
        if True in verdicts:
            return True
    return False if False in verdicts else None


def math_key(text: str) -> str:
    """The answer as a reduced fraction if it is a plain number, else as tidied LaTeX."""
    answer = extract_answer(text)
    value = _value(answer)
    return _tidy(answer).replace(" ", "") if value is None else str(value)


def extract_answer(text: str, question: str = "", cut_off: bool = False) -> str:
    """The last box; else what follows "the answer is"; else the closing number or formula.

    A text that was cut off has no closing number: its last one is a step on the way.
    """
    if (box := last_box(text)) is not None:
        return box
    text = _in_symbols(_without_check(own_claims(text[-_TAIL:])))
    *before, after = _MARKER.split(text)
    line = after.strip().partition("\n")[0].removesuffix("</answer>").lstrip(" *").rstrip(" *.")
    if _value(line.rpartition("=")[2].rstrip("!")) is not None:
        line = line.rstrip("!*")  # An exclamation, not a factorial.
    if before or not (cut_off or "\n" in text.strip()):
        if line and _BARE.fullmatch(line) and not re.search(r"[.!] |\d \(|\$.*\$.*\$", line):
            return _right_side(line)
        if line.isalpha() and line.lower() not in CARDINALS:
            return line
    stated = re.split(r"\.\s", after.strip())[0]
    if before and (found := _expressions(stated)[0]):
        return found[-1] if "=" in line else found[0]
    if cut_off:
        return _last_number_word(stated) if before else ""
    return _closing_expression(text, question) or _last_number_word(text)


def _without_check(text: str) -> str:
    """Drop a closing "(Check: 12 + 3 = 15.)", if a number comes before it."""
    rest = _CHECK.sub("", text)
    return rest if re.search(r"\d", rest) else text


def _in_symbols(text: str) -> str:
    """One spelling for "negative 7", "1 000" and "√3"."""
    text = _SIGN_WORD.sub("-", _join_digits(text)).replace("−", "-")
    return _ROOT_SIGN.sub(lambda root: f"sqrt({root[1]})" if root[1] else "sqrt", text)


def _join_digits(text: str) -> str:
    return _SPACED_DIGITS.sub(lambda number: "".join(number[0].split()), text)


def _closing_expression(text: str, question: str) -> str:
    ruled_out: set[str] = set()
    for sentence in reversed(re.split(r"(?<=[.!?])\s+|\n\n", text)):
        found, denied = _expressions(sentence)
        if found := [expression for expression in found if expression not in ruled_out]:
            # "She has 5 left after 3 days": the 3 was given, so the answer is the 5.
            given = _expressions(_in_symbols(question[-_TAIL:]))[0] if "=" not in sentence else []
            return next((e for e in reversed(found) if e not in given), found[-1])
        ruled_out |= denied
    return ""


def _last_number_word(text: str) -> str:
    """The last number that is spelled out, and not denied."""
    words, in_digits = split_words(text), set(re.findall(r"\d+", text.replace(",", "")))
    for i, word in reversed(list(enumerate(words))):
        digits = word.text.removeprefix("-")
        if digits.isdigit() and digits not in in_digits and not is_denied(words, i, i + 1):
            hedged = i > 1 and words[i - 1].text == "or" and words[i - 2].is_number
            return "" if hedged else word.text
    return ""


def _expressions(text: str) -> tuple[list[str], set[str]]:
    """Those that the text asserts, where "5 or 6" is one, and those that it denies."""
    found: list[str] = []
    denied: set[str] = set()
    end, was_denied = 0, False
    for match in _MATH.finditer(text):
        expression = _right_side(match[match.lastgroup or 0].strip())
        is_alternative = bool(end and _OR.fullmatch(text, end, match.start()))
        if not is_alternative:
            was_denied = bool(_DENIAL.search(text, max(match.start() - 20, 0), match.start()))
        if was_denied:
            denied.add(expression)
        elif is_alternative and found and _are_rivals(found[-1].rpartition(" ")[2], expression):
            found[-1] += rf" \text{{ or }} {expression}"
        elif expression:
            found.append(expression)
        end = match.end()
    return found, denied


def _are_rivals(one: str, other: str) -> bool:
    """Different numbers in one notation. "1/2 or 50%" says one thing twice."""
    notations = {re.sub(r"[-\d,]", "", expression) for expression in (one, other)}
    values = {_value(expression.rstrip("%")) for expression in (one, other)}
    return len(notations) == 1 and len(values) == 2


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
    text = _join_digits(_tidy(latex))
    if fraction := _FRACTION.fullmatch(text.replace(" ", "")):
        sign, top, digit_top, bottom, digit_bottom = fraction.groups("")
        text = f"{sign}{top}{digit_top}/{bottom}{digit_bottom}".removeprefix("--")
    number = _PLAIN.fullmatch(text)
    if not number or not (divisor := int(number["bottom"] or 1)):
        return None
    value = int(number["whole"] or 0) + Fraction(number["top"].replace(",", "")) / divisor
    scale = math.prod(SCALES[word] for word in number["scales"].split())
    return value * scale * (-1 if number["sign"] == "-" else 1)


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
