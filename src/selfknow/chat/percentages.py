"""Read the confidence that a model states when it is asked for a percentage."""

import re

PREFILL = "Confidence: "  # the space leaves a digit as the only likely next token
PREFILLED_TOKENS = 4

_SCALE = re.compile(r"\b0\s*%?\s*(?:to|and|-|–)\s*(?:100|1)\b(?!\.\d)\s*%?")
_NUMBER = re.compile(
    r"(?P<label>confidence\W{0,6}?)?(?<![\w.,])(?P<value>-?(?:\d+(?:\.\d+)?|\.\d+))"
    r"(?:\s*(?P<percent>%|percent)|\s*(?:/|out of)\s*(?P<whole>10{1,2})\b)?",
    re.IGNORECASE,
)


def read_confidence(text: str) -> float | None:
    """The probability that a reply states: its labelled number, its percentage, or its only one."""
    numbers = list(_NUMBER.finditer(_SCALE.sub(" ", text)))
    marked = [n for n in numbers if n["label"]][-1:] or [
        n for n in numbers if n["percent"] or n["whole"]
    ]
    if len(marked or numbers) != 1:
        return None
    [number] = marked or numbers
    value = float(number["value"])
    fraction = "." in number["value"] and value <= 1 and not number["percent"]
    value /= float(number["whole"] or (1 if fraction else 100))
    return value if 0 <= value <= 1 else None
