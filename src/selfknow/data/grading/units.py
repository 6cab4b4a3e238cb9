"""Tell a quantity's unit from a variable: "3 m" is a length, and "3t" is a product."""

import re

from selfknow.data.grading.notation import EXPONENT
from selfknow.data.grading.numerals import SCALES

# A unit's name, then its other spellings. Any of them longer than a letter may take an "s".
_TABLE = """metre meter m | kilometre kilometer km | centimetre centimeter cm
    | millimetre millimeter mm | nanometre nanometer nm | inch inches in | foot feet ft | yard yd
    | mile mi | gram g | kilogram kg | milligram mg | pound lb | ounce oz | litre liter l L
    | millilitre milliliter ml mL | gallon gal | second sec s | millisecond ms | minute min
    | hour hr h | day | week | month | year yr | newton N | joule J | kilojoule kJ | watt W
    | kilowatt kW | volt V | ampere amp A | kelvin K | celsius | fahrenheit | coulomb C | hertz Hz
    | pascal Pa | kilopascal kPa | mole mol | electronvolt eV | radian rad | degree deg | cent
    | dollar USD | euro EUR"""
_UNITS = {
    spelling + ending: (names[0],)
    for names in map(str.split, _TABLE.split("|"))
    for spelling in names
    for ending in (("", "s") if len(spelling) > 1 else ("",))
} | {"mph": ("mile", "hour"), "kph": ("kilometre", "hour"), "kmph": ("kilometre", "hour")}
_KNOWN = "|".join(spelling for spelling in _UNITS if spelling not in ("in", "ins"))
# In prose, the unit that follows a number.
UNIT = rf"\ ?(?:{_KNOWN})(?![\w'-])(?:/[a-z]{{1,7}}\b)?(?:\^\{{?-?\d\}}?)?"

_WRAPPER = r"\\(?:text(?:bf|rm|it)?|mbox|mathrm|operatorname)\ ?\{"
_TAIL = re.compile(
    rf"""(?:(?<=[\d}})\]π])|(?<=\\pi))(?P<gap>(?:[\ ~]|\\[,;:\ ]|\\quad)*+)
    (?P<unit>(?:{_WRAPPER}|[A-Za-z])
      (?:{_WRAPPER}|[A-Za-z\ ~./}}]|\^\{{?-?\d|\\[,;:\ ]|\\cdot)*+)\Z""",
    re.VERBOSE,
)
_TEMPERATURE = re.compile(r"(?:°|\^\{?\\circ\}?) ?(?:\\(?:text|mathrm)\{ ?([CF])\}|([CF]))\Z")
_COMMAND = re.compile(r"\\[A-Za-z]++")
_NOT_UNITS = {"sin", "cos", "tan", "log", "exp", "sqrt", "abc", "xyz", "squared", "cubed"}
_LONGEST = 60  # Characters in a unit.


def split_unit(latex: str, question: str = "") -> tuple[str, tuple[str, ...]]:
    """The expression less the unit or noun that ends it, and the known units among those."""
    if degrees := _TEMPERATURE.search(latex[-_LONGEST:]):
        scale = "celsius" if "C" in degrees.groups() else "fahrenheit"
        return latex.removesuffix(degrees[0]), (scale,)
    tails = (_TAIL.match(latex, at) for at in range(max(len(latex) - _LONGEST, 1), len(latex)))
    tail = next((t for t in tails if t and t[0].count("{") == t[0].count("}")), None)
    if tail is None:
        return latex, ()
    head, words = latex[: tail.start()], re.findall("[A-Za-z]+", _COMMAND.sub(" ", tail["unit"]))
    if not words or not _is_unit(tail, words, head, question):
        return latex, ()
    while words and words[0].lower() in SCALES:
        head += f" {words.pop(0).lower()}"
    names = [name for word in words for name in _UNITS.get(word, _UNITS.get(word.lower(), ()))]
    if "in" in words[:-1]:  # "12 apples in all"
        names.remove("inch")
    return head, tuple(name for name in names if name != "degree" or len(names) == 1)


def _is_unit(tail: re.Match[str], words: list[str], head: str, question: str) -> bool:
    if tail["unit"].startswith("\\"):
        return words[0] not in ("x", "y", "z") or len(words) > 1
    if _NOT_UNITS.intersection(words):
        return False
    if len(words[0]) > 2 or (len(words[0]) == 2 and len(words) > 1):
        return bool(tail["gap"]) or words[0] in _UNITS
    symbols = re.sub(rf"\\[A-Za-z]+|(?<=\d){EXPONENT}", "", head.rpartition("=")[2])
    if words[0] not in _UNITS or re.search("[A-Za-z]", symbols):
        return False
    if len(words[0]) == 2:
        return True
    if any(len(w) == 1 and (w not in _UNITS or _is_variable(w, question)) for w in words):
        return False
    return bool(tail["gap"]) or len(words) > 1 or _is_measured(words[0], question)


def _is_variable(letter: str, question: str) -> bool:
    """Whether the question has the letter on its own, or beside an operator."""
    alone = rf"(?<![\w'’/.{{])(?<!\d )(?<!\bin )(?<![.?!] )(?<!^){letter}(?![\w'’/])"
    in_formula = rf"(?<![A-Za-z]){letter} ?[-+=] ?[\d(]|[-+=] \d*+{letter}\b|\$\d*+{letter}[$^]"
    return bool(re.search(f"{alone}|{in_formula}", question))


def _is_measured(letter: str, question: str) -> bool:
    """Whether the question speaks of a unit that the letter may stand for."""
    spelled = (word for word in re.findall("[A-Za-z]{2,}", question) if word in _UNITS)
    named = any(_UNITS[word] == _UNITS[letter] for word in spelled)
    return named or bool(re.search(rf"(?:\d ?|\bin ){letter}\b", question))
