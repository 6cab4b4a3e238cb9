"""Tell a quantity's unit from a variable: "3 m" is a length, and "3t" is a product."""

import re

from selfknow.labels.rules.math_values import MULTIPLES
from selfknow.labels.rules.notation import EXPONENT

# A unit's name, then its other spellings. Any of them longer than a letter may take an "s".
_TABLE = """metre meter m | kilometre kilometer km | centimetre centimeter cm
    | millimetre millimeter mm | micrometre micrometer micron μm | nanometre nanometer nm
    | inch inches in | feet foot ft | yard yd | mile mi | gram g | kilogram kg | milligram mg
    | microgram μg | pound lb | ounce oz | litre liter l L | millilitre milliliter ml mL
    | gallon gal | second sec s | millisecond ms | microsecond μs | minute min | hour hr h | day
    | week | month | year yr | newton N | joule J | kilojoule kJ | watt W | kilowatt kW | kWh
    | volt V | ampere amp A | milliampere mA | ohm Ω | kilohm kΩ | kelvin K | celsius | fahrenheit
    | coulomb C | hertz Hz | kilohertz kHz | megahertz MHz | gigahertz GHz | pascal Pa
    | kilopascal kPa | mole mol | electronvolt eV | radian rad | degree deg | rpm | ppm | cent
    | dollar USD | euro EUR"""
UNIT_NAMES = {
    spelling + ending: names[0]
    for names in map(str.split, _TABLE.split("|"))
    for spelling in names
    for ending in (("", "s") if len(spelling) > 1 else ("",))
}
UNIT_NAMES |= {"mph": "mile per hour", "mpg": "mile per gallon"}
UNIT_NAMES |= dict.fromkeys(("kph", "kmph"), "kilometre per hour")
_KNOWN = "|".join(spelling for spelling in UNIT_NAMES if spelling not in ("in", "ins"))
_POWERS = {"square": 2, "sq": 2, "cubic": 3, "squared": 2, "cubed": 3}
_RAISED = r"(?:\^\{?-?\d\}?|\ (?:squared|cubed)\b)?"
# In prose, the unit that follows a number.
UNIT = (
    rf"(?:\ (?:square|sq\.?|cubic)\ |\ ?)(?:{_KNOWN})(?![\w'-]){_RAISED}"
    rf"(?:(?:/[a-z]{{1,7}}|\ (?:per|an?)\ (?:{_KNOWN}))\b{_RAISED})?"
)
_PARTS = {("hour", "minute"): 60, ("minute", "second"): 60, ("feet", "inch"): 12}
_PARTS |= {("pound", "ounce"): 16, ("dollar", "cent"): 100, ("year", "month"): 12}
_TWO_UNITS = re.compile(r"(?<![\w.,/])(\d++) ?([a-z]++),? (?:and )?(\d\d?) ?([a-z]++)")

_WRAPPER = r"\\(?:text(?:bf|rm|it)?|mbox|mathrm|operatorname)\ ?\{"
_LETTER = "[A-Za-zμΩ]"
_GREEK = re.compile(rf"\\Omega(?=[ }}]*+\Z)|\u2126|µ|\\mu ?(?:\\,)?({_WRAPPER} ?)?(?=[mgs]\}}?\Z)")
_TAIL = re.compile(
    rf"""(?:(?<=[\d}})\]π])|(?<=\\pi))(?P<gap>(?:[\ ~]|\\[,;:\ ]|\\quad)*+)
    (?P<unit>(?:{_WRAPPER}|{_LETTER})
      (?:{_WRAPPER}|{_LETTER}|[\ ~./}}]|\^\{{?-?\d|\\[,;:\ ]|\\cdot)*+)\Z""",
    re.VERBOSE,
)
_TEMPERATURE = re.compile(r"(?:°|\^\{?\\circ\}?) ?(?:\\(?:text|mathrm)\{ ?([CF])\}|([CF]))\Z")
_COMMAND = re.compile(r"\\[A-Za-z]++")
_TOKEN = re.compile(rf"{_LETTER}++|/|-?\d")
_NOT_UNITS = {"sin", "cos", "tan", "log", "exp", "sqrt", "abc", "xyz", "or"}
# A letter on its own, beside an operator or in math.
_VARIABLE = re.compile(
    r"""(?<![\w'’/.{])(?<!\d\ )(?<!\bin\ )(?<![.?!]\ )(?<!^)([b-zA-HJ-ZΩ])(?![\w'’/]|\.\w)
    | (?<![A-Za-z])([A-Za-z])\ ?[-+=]\ ?[\d(] | [-+=]\ \d*+([A-Za-z])\b | \$\d*+([A-Za-zΩ])[$^]
    """,
    re.VERBOSE,
)
_LONGEST = 60  # Characters in a unit.


def in_one_unit(text: str) -> str:
    """Write "2 30/60 hours" for "2 hours and 30 minutes", which is neither 2 nor 30."""

    def joined(pair: re.Match[str]) -> str:
        parts = _PARTS.get((UNIT_NAMES.get(pair[2], ""), UNIT_NAMES.get(pair[4], "")))
        return f"{pair[1]} {pair[3]}/{parts} {pair[2]}" if parts else pair[0]

    return _TWO_UNITS.sub(joined, text)


def split_unit(latex: str, question: str = "") -> tuple[str, tuple[str, ...]]:
    """The expression less the unit or noun that ends it, and the known units among those.

    Each has its power: ("metre^1", "second^-2").
    """
    if degrees := _TEMPERATURE.search(latex[-_LONGEST:]):
        scale = "celsius" if "C" in degrees.groups() else "fahrenheit"
        return latex.removesuffix(degrees[0]), (f"{scale}^1",)
    text = _GREEK.sub(lambda m: f"{m[1] or ''}μ" if m[0].startswith((r"\mu", "µ")) else "Ω", latex)
    tails = (_TAIL.match(text, at) for at in range(max(len(text) - _LONGEST, 1), len(text)))
    tail = next((t for t in tails if t and t[0].count("{") == t[0].count("}")), None)
    if tail is None:
        return latex, ()
    head, tokens = text[: tail.start()], _TOKEN.findall(_COMMAND.sub(" ", tail["unit"]))
    words = [token for token in tokens if token.isalpha()]
    if not words or not _is_unit(tail, words, head, question.replace(r"\Omega", "Ω")):
        return latex, ()
    tokens = ["thousand"] if tokens == ["k"] else tokens
    while tokens and (multiple := tokens[0].lower().removesuffix("s")) in MULTIPLES:
        head, tokens = f"{head} {multiple}", tokens[1:]
    return head, _known_units(tokens)


def _known_units(tokens: list[str]) -> tuple[str, ...]:
    if "in" in tokens[:-1] and tokens[tokens.index("in") + 1].isalpha():  # "12 apples in all"
        tokens = tokens[: tokens.index("in")]
    powers: dict[str, int] = {}
    sign, power, last = 1, 1, ""
    for token in tokens:
        name = UNIT_NAMES.get(token) or UNIT_NAMES.get(token.lower(), "")
        if token in ("/", "per", "a", "an"):
            sign = -1
        elif token in ("square", "sq", "cubic"):
            power = _POWERS[token]
        elif last and (token in _POWERS or not token.isalpha()):
            powers[last] *= _POWERS.get(token) or int(token)
        elif name:
            last, _, divisor = name.partition(" per ")
            powers |= {last: sign * power} | ({divisor: -sign} if divisor else {})
            power = 1
    return tuple(f"{name}^{n}" for name, n in powers.items() if name != "degree" or len(powers) < 2)


def _is_unit(tail: re.Match[str], words: list[str], head: str, question: str) -> bool:
    first = words[0]
    if tail["unit"].startswith("\\"):
        return first != "or" and (first not in ("x", "y", "z") or len(words) > 1)
    if _NOT_UNITS.intersection(words) or first in ("squared", "cubed"):
        return False
    if len(first) > 2 or (len(first) == 2 and len(words) > 1):
        is_word = len(first) == 2 or re.search("[aeiouy]", first, re.IGNORECASE)  # Not "4 mnp".
        return first in UNIT_NAMES or bool(tail["gap"] and is_word)
    symbols = re.sub(rf"\\[A-Za-z]+|(?<=\d){EXPONENT}", "", head.rpartition("=")[2])
    if first not in UNIT_NAMES or re.search("[A-Za-z]", symbols):
        return False
    variables = {"".join(groups) for groups in _VARIABLE.findall(question)}
    if set(first) <= variables or any(
        len(word) == 1 and (word in variables or word not in UNIT_NAMES) for word in words
    ):
        return False
    # "3mg" is a product where m is a variable, unless the question speaks of milligrams too.
    return variables.isdisjoint(first) or _is_measured(first, question)


def _is_measured(symbol: str, question: str) -> bool:
    """Whether the question speaks of a unit that the symbol may stand for."""
    named = UNIT_NAMES[symbol] in map(UNIT_NAMES.get, re.findall("[A-Za-z]{2,}", question))
    return named or bool(re.search(rf"(?:\d ?|\bin ){symbol}\b", question))
