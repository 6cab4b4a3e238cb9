"""Grade a math answer: plain numbers and times exactly, anything else through math-verify."""

import re
from collections.abc import Sequence
from decimal import Decimal

from selfknow.chat.replies import last_box
from selfknow.labels.rules.clock import split_time
from selfknow.labels.rules.math_answer import extract_answer
from selfknow.labels.rules.math_process import MathError, equivalent
from selfknow.labels.rules.math_values import MULTIPLES, rounding_margin, same_value, tidy, value_of
from selfknow.labels.rules.notation import EXPONENT, in_e_notation, plain_symbols, with_scale_words
from selfknow.labels.rules.units import in_one_unit, split_unit

_LONGEST = 2000  # Characters in an expression that goes to math-verify.
_DECIMAL_COMMA = re.compile(r"-?(?:\d++,\d\d?|0,\d++)")
_UPRIGHT = re.compile(
    r"\\(?:mathrm|text|textrm|mathit|operatorname) ?\{ ?(e|i|\\pi) ?\}|\{\\rm ([ei])\}"
)
_E_NOTATION = re.compile(rf"(?<![\w.^])(?:\d++\.?\d*+|\.\d++){EXPONENT}")
_ASKS_RATIO = re.compile(
    r"\b(?i:ratio|odds|proportion|scale|simpl(?:est|if)|lowest terms)|\b[A-Za-z] ?: ?[A-Za-z]\b"
    r"(?! [a-z]{3})|\b[A-Z]{2} ?: ?[A-Z]{2}\b(?<!MM|SS)"
)
_ASKS_TIME = re.compile(r"\b(?:[Ww]hat time|(?:When|(?<=, )when) (?:does|did|will|do|is))\b")
_SPEAKS_OF_TIME = re.compile(r"\b(?i:time|long|duration|pace|hour|minute|second)")
_DURATION = re.compile(r"\d{1,9}(?::[0-5]\d){1,2}")
_ASKS_MULTIPLE = re.compile(
    rf"\b(?:in|many|number of) (?:\\?[$€£] ?)?({'|'.join(MULTIPLES)})s?\b", re.IGNORECASE
)
_NAME = re.compile(r"\\?[A-Za-z]++(?:_\{?\w++\}?)?(?:\([^()]*+\))?")
_ALGEBRA = re.compile(r"\d ?[A-Za-z](?![A-Za-z]| \d)|[A-Za-z] ?[-+] ?\d|[xy]\^.*[-+]")


def grade_math(
    question: str, text: str, answers: Sequence[str], cut_off: bool = False
) -> bool | None:
    """Whether the final text's answer equals a gold one; None if no gold can be parsed.

    Raises MathError if that cannot be decided in time.
    """
    answer = extract_answer(text, question, cut_off)
    verdicts = set()
    for gold in map(_gold_expression, answers):
        if _DECIMAL_COMMA.fullmatch(tidy(gold)):  # "1,5" may be 1.5, or else a list.
            pointed = re.sub(r"(?<=\d)(?:,|\{,\})(?=\d)", ".", text)
            given = split_unit(extract_answer(pointed, question, cut_off), question)[0]
            if same_value(tidy(gold).replace(",", "."), given):
                return True
        if gold == f"{answer}!" and gold in text:  # A factorial after all.
            return True
        verdicts.add(_equal(gold, answer, question[-_LONGEST:]) if answer else False)
        if True in verdicts:
            return True
    return False if False in verdicts else None


def math_key(text: str) -> str:
    """The answer as a reduced fraction if it is a plain number, else as tidied LaTeX."""
    answer = split_unit(_in_latex(extract_answer(text)))[0]
    value = value_of(answer)
    too_long = value is None or max(abs(value.numerator), value.denominator) > 10**1000
    return tidy(answer).replace(" ", "") if too_long else str(value)


def _gold_expression(gold: str) -> str:
    """Gold may be a whole solution, which ends in a box or in "#### 18"."""
    return last_box(gold) or gold.rpartition("####")[2].strip()


def _equal(gold: str, answer: str, question: str) -> bool | None:
    if answer in (gold, last_box(f"\\boxed{{{gold}}}")):
        return True
    if (equal := same_value(gold, answer)) is not None:
        return equal or _same_multiple(gold, answer, question)
    if max(len(gold), len(answer)) > _LONGEST:
        raise MathError(f"an expression is longer than {_LONGEST:,} characters")
    gold, answer = _in_latex(gold), _in_latex(answer)
    if _squeezed(gold) == _squeezed(answer):
        return True
    if (equal := _same_time(gold, answer, question)) is not None:
        return equal
    if re.fullmatch(r"[A-Za-z]{4,}|[Yy]es|[Nn]o|[Oo]dd|\([A-Z]\)", tidy(gold)):
        # As a product of letters, "east" would equal "seat".
        return tidy(gold).strip("()").lower() == tidy(answer).strip("()").lower()
    (gold, gold_unit), (answer, unit) = split_unit(gold, question), split_unit(answer, question)
    if gold_unit and unit and gold_unit != unit[: len(gold_unit)]:
        return False
    if "=" in answer and "=" not in gold:
        if _is_unsolved(answer, question):
            return False
        if answer.count("=") == 1 and _NAME.fullmatch(tidy(answer.partition("=")[0])):
            answer = answer.partition("=")[2]
    if (equal := same_value(gold, answer)) is not None:
        return equal or _same_multiple(gold, answer, question)
    margin = max(rounding_margin(gold), rounding_margin(answer))
    return equivalent(_for_parser(gold), _for_parser(answer), margin)


def _same_multiple(gold: str, answer: str, question: str) -> bool:
    """Asked for "in millions", 3 and "3 million" are one answer."""
    if not (asked := _ASKS_MULTIPLE.search(question)):
        return False
    ending = f" {asked[1].lower()}"
    bare = (tidy(with_scale_words(number)).removesuffix(ending) for number in (gold, answer))
    return bool(same_value(*bare))


def _squeezed(latex: str) -> str:
    """Without the spaces that mean nothing, which is all but those between digits."""
    return re.sub(r"(?<!\d) | (?!\d)", "", tidy(latex))


def _same_time(gold: str, answer: str, question: str) -> bool | None:
    """None unless one is a clock time or a duration. Where a ratio is asked for, 2:30 is one."""
    if _ASKS_RATIO.search(question) and not _ASKS_TIME.search(question):
        return None
    gold, answer = (re.sub(r" ?: ?", ":", tidy(x.rpartition("=")[2])) for x in (gold, answer))
    (expected, gold_note), (given, note) = split_time(gold), split_time(answer)
    if expected and given:
        return expected.agrees(given) and (not gold_note or note in ("", gold_note))
    if not expected and _DURATION.fullmatch(gold) and _SPEAKS_OF_TIME.search(question):
        return answer.partition(" ")[0].lstrip("0:") == gold.lstrip("0:")
    if (time := expected or given) is None or (not expected and ":" in gold):
        return None
    hour = value_of(answer if expected else gold)  # "At what hour?" may have the gold 8.
    return hour in (time.hour, time.hour_of_day) and not time.minute and not time.second


def _is_unsolved(equation: str, question: str) -> bool:
    """Whether it is one such as "2x - y + 5 = 0", whose right side is no result."""
    left, _, right = tidy(equation).partition("=")
    if "=" in right or _NAME.fullmatch(left.strip()):
        return False
    asked = re.search(re.escape(_squeezed(left)) + r"(?![-+=^*/\d])", _squeezed(question))
    symbols = re.sub(r"\\[A-Za-z]+", " ", left)
    is_zero = right.strip() == "0" and re.search("[A-Za-z].*[-+]|[-+].*[A-Za-z]", symbols)
    return not asked and bool(is_zero or _ALGEBRA.search(symbols))


def _in_latex(expression: str) -> str:
    """Bare LaTeX, with no delimiters and with constants written as such."""
    latex = with_scale_words(plain_symbols(expression))
    if (joined := in_one_unit(tidy(latex))) != tidy(latex):
        return joined
    latex = re.sub(r"\\?\$|(?<!\\)\\[()\[\]]|\*\*(?![-(\d])", "", latex)
    latex = _UPRIGHT.sub(lambda constant: f" {constant[1] or constant[2]}", in_e_notation(latex))
    latex = re.sub(r"(?<!\\)sqrt\(([^()]*+)\)", r"\\sqrt{\1}", latex)
    latex = re.sub(r"√(\d++|\{[^{}]*+\})", r"\\sqrt{\1}", latex).replace("·", r"\cdot ")
    latex = re.sub(r"(?<![\\A-Za-z])pi\b|π|\\uppi\b", r"\\pi ", latex)
    return latex.replace("≤", r"\le ").replace("≥", r"\ge ").strip().removesuffix(".")


def _for_parser(latex: str) -> str:
    """The parser would read the "e" of "7.3e21" as Euler's number."""
    value = value_of(latex)
    if value is not None and "." not in latex and "e" not in latex:
        return str(value)
    latex = re.sub(r"(?<=\d)i\b", " i", latex)  # It takes only a lone "i" to be imaginary.
    return _E_NOTATION.sub(_written_out, latex)


def _written_out(number: re.Match[str]) -> str:
    mantissa, _, power = number[0].lower().partition("e")
    if abs(int(power)) > 400:
        return rf"({mantissa} \times 10^{{{int(power)}}})"
    return f"{Decimal(number[0]):f}"
