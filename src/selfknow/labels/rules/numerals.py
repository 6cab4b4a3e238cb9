"""Numbers written as English words or Roman numerals."""

import re
from collections.abc import Sequence

_CARDINALS = """zero one two three four five six seven eight nine ten eleven twelve thirteen
    fourteen fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy
    eighty ninety"""
_ORDINALS = """zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh
    twelfth thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth
    thirtieth fortieth fiftieth sixtieth seventieth eightieth ninetieth"""
_VALUES = [*range(20), *range(20, 100, 10)]
CARDINALS = dict(zip(_CARDINALS.split(), _VALUES, strict=True))
ORDINALS = dict(zip(_ORDINALS.split(), _VALUES, strict=True))
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
SCALES |= {"trillion": 10**12, "quadrillion": 10**15, "lakh": 10**5, "crore": 10**7}
_ROMAN_UNITS = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"]
ROMAN = {"X" * (n // 10) + _ROMAN_UNITS[n % 10]: n for n in range(1, 40)}
_LONGEST = 24  # Words in one number.
# What a whole is divided into, and how many of them make it.
PARTS = {name: n for name, n in ORDINALS.items() if 2 < n <= 10} | {"half": 2, "quarter": 4}
_CARDINAL = "|".join(CARDINALS)
_FRACTION = (
    rf"(?:(?:an?|one)[ -](?P<part>{'|'.join(PARTS)})"
    rf"|(?P<count>{_CARDINAL})[ -](?P<parts>{'|'.join(PARTS)})s)\b"
)
_SIMPLE_FRACTION = re.compile(rf"(?<![\w-])(?!an? (?!half)){_FRACTION}", re.IGNORECASE)
_MIXED_NUMBER = re.compile(
    rf"(?<![\w.,/-])(?P<whole>\d{{1,9}}|(?:(?:{_CARDINAL}|hundred)[ -]){{0,3}}(?:{_CARDINAL}))"
    rf"[ -]and[ -]{_FRACTION}",
    re.IGNORECASE,
)


def with_mixed_numbers(text: str) -> str:
    """Write "5/2" for "two and a half"."""
    return _MIXED_NUMBER.sub(_in_digits, text)


def with_fractions(text: str, question: str) -> str:
    """Write "2/3" for "two thirds" too, unless the question counts them: "How many quarters?"."""

    def written(fraction: re.Match[str]) -> str:
        is_counted = f"many {fraction['part'] or fraction['parts']}" in question
        return fraction[0] if is_counted else _in_digits(fraction)

    return _SIMPLE_FRACTION.sub(written, with_mixed_numbers(text))


def _in_digits(fraction: re.Match[str]) -> str:
    words = {name: word.casefold() for name, word in fraction.groupdict().items() if word}
    whole = words.get("whole", "0")
    if not whole.isdigit():
        whole = read_number(re.split("[ -]", whole), 0)[0]
    parts = PARTS.get(words.get("part") or words["parts"], 1)
    return f"{int(whole) * parts + CARDINALS.get(words.get('count', ''), 1)}/{parts}"


def read_number(words: Sequence[str], start: int) -> tuple[str, int]:
    """Read lower-case number words from `start`: the digits ("21", "21th") and where they end.

    The word at `start` must be in CARDINALS, ORDINALS or SCALES.
    """
    total = group = 0
    room = 100  # The next word must be worth less: "twenty one" is one number, "one two" is two.
    end = start
    for i in range(start, min(len(words), start + _LONGEST)):
        word = words[i]
        value = CARDINALS.get(word, ORDINALS.get(word))
        if word in SCALES:
            group, room = (group or 1) * SCALES[word], 100
            if word != "hundred":
                total, group = total + group, 0
        elif word == "and" and room == 100:
            continue
        elif value is not None and value < room:
            group, room = group + value, 10 if value >= 20 else 0
        elif word in CARDINALS and i == start + 1 and 10 < group <= 20 and CARDINALS[word] >= 10:
            group = group * 100 + CARDINALS[word]  # A year: "nineteen sixty six".
            room = 10 if CARDINALS[word] >= 20 else 0
        else:
            break
        end = i + 1
        if word in ORDINALS:
            return f"{total + group}th", end
    return str(total + group), end
