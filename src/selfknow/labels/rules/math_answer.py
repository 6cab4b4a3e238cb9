"""Find the answer in a worked solution."""

import re
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from selfknow.chat.replies import split_at_box
from selfknow.labels.rules.clock import MERIDIEM
from selfknow.labels.rules.math_values import SCALE, value_of
from selfknow.labels.rules.notation import (
    EXPONENT,
    NUMBER,
    in_e_notation,
    join_digits,
    plain_symbols,
    with_scale_words,
)
from selfknow.labels.rules.numerals import CARDINALS, with_fractions, with_mixed_numbers
from selfknow.labels.rules.statements import is_denied, own_claims, stated_after_box
from selfknow.labels.rules.units import UNIT, in_one_unit, split_unit
from selfknow.labels.rules.words import split_words, stem

_TAIL = 4000  # Characters at the end of a response in which an unboxed answer is looked for.
_MARKER = re.compile(
    r"^#### ?(?=\n?[-$\d])|^A: |<answer>"
    r"|\b(?i:answer)\b[* ]{0,4}(?:is\b(?! not\b)[* ]{0,4}:?|[:=])"
    r"|^[#* ]{0,6}(?i:(?:final )?answer)[* ]{0,4}$",
    re.MULTILINE,
)
_DISPLAY = re.compile(r"\\\[(?s:.){1,500}?\\\]|\$\$[^$]{1,500}\$\$|```[a-z]*+\n[^`]{1,500}```")
_FENCE = re.compile(r"```[a-z]*+|\\(?:begin|end)\{(?:equation|align|gather)(?:ed|\*)?\}|&(?==)")
_NOT_A_RESULT = re.compile(r"\b(?i:about|approx|roughly|around|nearly|rounded)|≈|% (?!of )[a-z]")
# A formula in plain text. "a" and "I" before a word are words, and "x" between numbers is "times".
_SYMBOL = r"""(?:π|\\pi\b|(?<![A-Za-z])(?:pi|xyz?|xz|yz|abc?|bc|ac)\b
    | (?<![A-Za-z'’])(?![aAI]\ [a-z]{2}|x\ ?[$\d])[A-Za-z](?![A-Za-z'’]|-[A-Za-z]{2}|\.[a-z]))"""
_GROUP = r"\((?:[^()A-Za-z\n]|pi|(?<![A-Za-z])[A-Za-z](?![A-Za-z])){1,60}+\)"
_FACTOR = rf"""(?:\d++(?:\.\d++)?(?:{EXPONENT}|\ (?=π|\\?pi\b))?
    | (?:sqrt|sin|cos|tan|log|ln|exp)?{_GROUP} | {_SYMBOL} | \^(?:\{{[^{{}}]{{1,20}}\}}|-?))"""
_FORMULA = re.compile(
    rf"""(?<![\w$.,/^\\{{])(?:(?<![\w)]\ )-|(?<=[a-z]{{2}}\ )-)?{_FACTOR}{{1,12}}+
    (?:\ ?(?:[-+*/=<>≤≥·]|[<>]=)\ ?-?{_FACTOR}{{1,12}}+){{0,30}}+(?![A-Za-z]|[,:]\d)
    (?P<unit>{UNIT})?""",
    re.VERBOSE,
)
_MATH = re.compile(
    rf"""\$\$(?P<a>[^$]{{1,500}})\$\$
    | \$(?P<b>[^\s$](?:[^$\n]{{0,300}}[^\s$])?)\$(?!\d)
    | \\[(\[](?P<c>(?s:.){{1,500}}?)\\[)\]]
    | (?P<d>-?\d{{0,9}}\\(?:[dt]?frac|sqrt)(?:\{{(?:[^{{}}]|\{{[^{{}}]*+\}})*+\}})++(?:\\pi\b)?)
    | (?P<root>-?(?:\d{{1,9}}\*?)?sqrt\([^()]{{1,80}}\)(?:/\d++)?)
    | (?P<point>(?<!\w)[(\[]-?[\d./]{{1,12}}+(?:,\ -?[\d./]{{1,12}}+){{1,3}}[)\]])
    | (?P<time>(?<![\w.])\d++(?:(?::\d++)++(?:{MERIDIEM})?|(?:\.\d\d)?{MERIDIEM})
        | \b(?:noon|midnight)\b)
    | (?P<e>(?:(?<![\w)])(?<![\d)]\ )-)?(?:[$€£]-?)?(?<![A-Za-z_])(?:\d++\ (?=\d++/\d))?{NUMBER}
        (?:{EXPONENT}|/\d++|(?:\^(?:-?\d++|\{{-?\d++\}}))++)?(?:\ ?%|{SCALE}++)?(?:{UNIT})?)""",
    re.VERBOSE,
)
_SIGN_WORD = re.compile(r"(?:\b[Nn]egative|(?:^|(?<=\bis )|(?<== ))[Mm]inus) (?=\$?\d)")
_ROOT_SIGN = re.compile(r"√(?:(\d++)|(?=\())")
_CHECK = re.compile(
    r"(?<=\s)\((?=(?:since|because|note|indeed)\b|[^()]*?(?:\bcheck|\bverif|✓))"
    r"(?:[^()]|\([^()]*+\))*+\)[\s.*]*+\Z",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"(?:not|n't|never) (?:be |equal (?:to )?)?\**\Z", re.IGNORECASE)
_OR = re.compile(r"\**,? or (?:maybe |perhaps |possibly )?\**")
_BARE = re.compile(
    r"(?:\\[A-Za-z]++|(?:sqrt|sin|cos|tan|log|pi)\b|[A-Za-z](?![A-Za-z])|[^A-Za-z\n])++"
)
_CLOSING_PHRASE = re.compile(
    r"\b(?:for|after|in|over|across|during|within|from|on|among|between|per|with|by|out of"
    r"|(?:in|ex)cluding|(?:each|all) of|(?:at|to|of)(?= the))"
    r"(?: (?:the|all|those|these|his|her|their|its|every|each|first|last|next"
    r"|whole|entire|remaining|other|day|week|month|year)){0,3} \Z"
)
_REASON = re.compile(r",? (?:because|since) (?!.{0,200}(?:=| so ))")
_CLAUSE_BREAK = re.compile(r"[,;:]\s|\n|\b(?:and(?! \$?\d)|but|so|then|now|leaving)\b")
_NO_NOUN = {"", "left", "remaining", "remain", "now", "total", "altogether", "all"}
_TIMES = re.compile(r"(?<=\d)x(?= (?:as|more|less|(?!over|after|under)[a-z]{3,9}er)\b)")
_WANTED = re.compile(r"\b[Hh]ow many (?:more |total )?([a-z]++)")


class _Mention(NamedTuple):
    text: str
    start: int
    end: int


def extract_answer(text: str, question: str = "", cut_off: bool = False) -> str:
    """The last box, unless a later sentence states another answer; else the stated or closing one.

    A text that was cut off has no closing number: its last one is a step on the way.
    """
    box, rest = split_at_box(text)
    if box is not None:
        return _lone_expression(stated_after_box(rest)) or box
    text = _without_check(own_claims(plain_symbols(text[-_TAIL:])))
    *before, after = _MARKER.split(text)
    after = _in_symbols(after.lstrip(" "))
    line = _first_line(after)
    if before or not (cut_off or "\n" in text.strip()):
        if line and _BARE.fullmatch(line) and not re.search(r"[.!] |\d \(|\$.*\$.*\$", line):
            return _right_side(line)
        if line.isalpha() and line.lower() not in CARDINALS:
            return line
    stated = re.split(r"\.\s", after.strip())[0]
    if before and (found := _mentions(stated)[0]):
        return (_after_equals(stated, found) if "=" in line else found)[0].text
    if cut_off:
        return _last_number_word(stated, question) if before else ""
    is_one_word = before and len(split_words(with_fractions(line, question))) == 1
    if is_one_word and (spelled := _last_number_word(line, question)):
        return spelled
    text = _in_symbols(text)
    return _closing_expression(text, question) or _last_number_word(text, question)


def _lone_expression(stated: str) -> str:
    """The one exact expression that a statement gives, but not the "100%" of "100% correct"."""
    line = re.split(r"\.\s", _first_line(_in_symbols(stated)))[0]
    found = _mentions(line)[0]
    opens = len(found) == 1 and not line[: found[0].start].strip("$\\([ ")
    is_alone = opens and len(line[found[0].end :].strip("$\\)] ").split()) <= 1  # Or with a noun.
    return found[0].text if is_alone and not _NOT_A_RESULT.search(line) else ""


def _first_line(text: str) -> str:
    """The first line that holds anything, where displayed math counts as one line."""
    text = text.lstrip(" *:\n\r")
    if display := _DISPLAY.match(text):
        text = " ".join(display[0].split())
    line = _FENCE.sub("", text).strip().partition("\n")[0]
    line = line.removesuffix("</answer>").lstrip(" *").rstrip(" *.\r")
    if value_of(line.rpartition("=")[2].rstrip("!")) is not None:
        line = line.rstrip("!*")  # An exclamation, not a factorial.
    return line


def _without_check(text: str) -> str:
    """Drop a closing "(Check: 12 + 3 = 15.)", if a number comes before it."""
    rest = _CHECK.sub("", text)
    return rest if re.search(r"\d", rest) else text


def _in_symbols(text: str) -> str:
    """One spelling for "negative 7", "1 000", "7 x 10^3", "$5k", "2 and a half" and "√3"."""
    text = _SIGN_WORD.sub("-", join_digits(in_e_notation(plain_symbols(text))))
    text = in_one_unit(with_mixed_numbers(with_scale_words(_TIMES.sub(" times", text))))
    return _ROOT_SIGN.sub(lambda root: f"sqrt({root[1]})" if root[1] else "sqrt", text)


def _closing_expression(text: str, question: str) -> str:
    ruled_out: set[str] = set()
    for sentence in reversed(re.split(r"(?<=[.!?])\s+|\n\n", text)):
        found, denied = _mentions(sentence)
        if found := [mention for mention in found if mention.text not in ruled_out]:
            return _result(sentence, found, question[-_TAIL:]).text
        ruled_out |= denied
    return ""


def _result(sentence: str, found: list[_Mention], question: str) -> _Mention:
    """The last number of a sentence, but for those that only qualify an earlier one."""
    if len(found) == 1:
        return found[0]
    first = found[0]
    outside = [m for m in found if m is first or not _in_parentheses(sentence, m, first)]
    reason = _REASON.search(sentence, max(first.end, sentence.rfind("\n")))
    if reason and any(reason.start() - 30 < m.end <= reason.start() for m in outside):
        outside = [m for m in outside if m.end <= reason.start()]
    found = _after_equals(sentence, outside)
    result = found[0] if "=" in sentence else None
    wanted = {stem(noun) for noun in _WANTED.findall(question)}
    if counted := [m for m in found if _noun(sentence, m) in wanted]:
        bare = [m for m in found if m.start > counted[-1].start and _noun(sentence, m) in _NO_NOUN]
        found = counted + bare
    # "She has 5 left after 3 days": the 3 stands in a closing phrase.
    main = [m for m in found if not _CLOSING_PHRASE.search(sentence, max(m.start - 50, 0), m.start)]
    found = main or found
    # Numbers of one clause are tied, and there the question's own yield.
    last = found[-1].start
    tied = [m for m in found if not _CLAUSE_BREAK.search(sentence, m.end, last + 2)]
    if len(tied) == 1:
        return tied[0]
    given = _given_values(question)
    new = [m for m in tied if m is result or _quantity(m.text) not in given]
    return (new or tied)[-1]


def _in_parentheses(sentence: str, mention: _Mention, first: _Mention) -> bool:
    """Whether it lies in an aside that follows the sentence's first number."""
    opened = sentence.rfind(" (", first.end, mention.start + 1)
    is_aside = opened >= 0 and not sentence[:opened].rstrip().endswith(tuple("+-*/=x"))
    return is_aside and ")" not in sentence[opened : mention.start]


def _after_equals(sentence: str, found: list[_Mention]) -> list[_Mention]:
    """Those from the result of the last sum onwards."""
    at = sentence.rfind("=", 0, found[-1].end)
    return [mention for mention in found if mention.end > at]


def _given_values(question: str) -> set[Fraction | str]:
    given = {_quantity(mention.text) for mention in _mentions(_in_symbols(question))[0]}
    for word in split_words(question):
        with suppress(ValueError):
            given.add(Fraction(int(word.text)))
    return given


def _quantity(expression: str) -> Fraction | str:
    value = value_of(split_unit(expression)[0])
    return expression if value is None else value


def _noun(sentence: str, mention: _Mention) -> str:
    """What the number counts."""
    words = re.findall(r"\b(?!more\b)[a-z]{3,}", sentence[mention.start : mention.end + 20])
    return stem(words[0]) if words else ""


def _last_number_word(text: str, question: str) -> str:
    """The last number that is spelled out, and not denied."""
    words = split_words(with_fractions(text, question))
    in_digits = set(re.findall(r"\d++(?:/\d++)?", text.replace(",", "")))
    for i, word in reversed(list(enumerate(words))):
        digits = word.text.removeprefix("-")
        is_spelled = digits.replace("/", "", 1).isdigit() and digits not in in_digits
        if is_spelled and not is_denied(words, i, i + 1):
            hedged = i > 1 and words[i - 1].text == "or" and words[i - 2].is_number
            return "" if hedged else word.text
    return ""


def _mentions(text: str) -> tuple[list[_Mention], set[str]]:
    """The expressions that the text asserts, where "5 or 6" is one, and those that it denies."""
    found: list[_Mention] = []
    denied: set[str] = set()
    last, end, was_denied = "", 0, False
    for written, start, stop in _expressions(text):
        expression = _right_side(written.strip())
        is_alternative = bool(end and _OR.fullmatch(text, end, start))
        if not is_alternative:
            was_denied = bool(_DENIAL.search(text, max(start - 20, 0), start))
        if was_denied:
            denied.add(expression)
        elif is_alternative and found and _are_two_guesses(last, expression):
            either = rf"{found[-1].text} \text{{ or }} {expression}"
            found[-1] = _Mention(either, found[-1].start, stop)
        elif expression:
            found.append(_Mention(expression, start, stop))
        last, end = expression, stop
    return found, denied


def _expressions(text: str) -> list[_Mention]:
    """Delimited math, numbers, and plain formulas that hold a variable or pi."""
    found = [_Mention(m[m.lastgroup or 0], m.start(), m.end()) for m in _MATH.finditer(text)]
    found += [
        _Mention(match[0], match.start(), match.end())
        for match in _FORMULA.finditer(text)
        if _is_symbolic(match[0].removesuffix(match["unit"] or ""))
    ]
    kept: list[_Mention] = []
    for mention in sorted(found, key=lambda mention: (mention.start, -mention.end)):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    return kept


def _is_symbolic(formula: str) -> bool:
    """Not a sum of numbers, a lone letter, or a sum that began before it, as in "... x = 5"."""
    if re.search("π|pi", formula):
        return True
    letters = re.search("[A-Za-z]", re.sub(rf"(?<=\d){EXPONENT}|sqrt", "", formula))
    return bool(letters and re.search(r"[\d+=^]", formula))


def _are_two_guesses(one: str, other: str) -> bool:
    """Different numbers in one notation. "1/2 or 50%" says one thing twice."""
    (one, unit), (other, other_unit) = split_unit(one), split_unit(other)
    notations = {re.sub(r"[-\d,]", "", expression) for expression in (one, other)}
    values = {_quantity(expression.rstrip("%")) for expression in (one, other)}
    return len(notations) == 1 and len(values) == 2 and unit in ((), other_unit)


def _right_side(expression: str) -> str:
    """The result of a sum that is worked out ("2 + 3 = 5"). Other equations stay whole."""
    left, _, right = expression.rpartition("=")
    symbols = re.sub(rf"\\[a-z]+|(?<=\d){EXPONENT}", "", left)
    worked = left and not re.search(r"[A-Za-wyz<>]|x(?! \d)", symbols)
    return right.strip() if worked else expression
