"""The options of a multiple-choice question, and which of them a text spells out."""

import re
from collections.abc import Sequence
from fractions import Fraction
from string import ascii_uppercase

from selfknow.labels.rules.aliases import phrase
from selfknow.labels.rules.dates import with_iso_dates
from selfknow.labels.rules.math_values import tidy, value_of
from selfknow.labels.rules.notation import plain_symbols
from selfknow.labels.rules.units import split_unit
from selfknow.labels.rules.words import strip_accents

OPTION_LINE = re.compile(r"^ *\(?([A-Z])[.):] +(.+)$", re.MULTILINE)
_TIGHT_LINE = re.compile(r"^ *\(?([A-Z])(?:\) *|[.:] +)(.+)$", re.MULTILINE)
_INLINE_LABEL = re.compile(r"(?<!\S)\(?([A-Z])\) ?")
_OWN_LABEL = re.compile(
    r"\s*+(?i:option )?(?:[(\[]?([A-Za-z]|\d\d?) ?[)\]]|([A-Za-z])(?:[.:]| -(?= )))\s*+(?=\S)"
)
_MARKUP = re.compile(r"\\(?:text\w*+|math\w*+|boxed)|\\(?=\W)|[*`${}\"“”]|</answer>")
_CURRENCY = re.compile(r"\A(?:Rs|USD|INR)\b\.? ?:?|\ARs(?=\d)", re.IGNORECASE)


def lettered(choices: Sequence[str]) -> dict[str, str]:
    return dict(zip(ascii_uppercase, choices, strict=False))


def option_texts(choices: Sequence[str] | None, question: str = "") -> list[str]:
    """The choices, else those written into the question, less the labels that they bring."""
    texts = [str(choice) for choice in choices or _listed(question)]
    for _ in range(2):  # Some sets have "A)A) 36".
        labels = [m for text in texts if (m := _OWN_LABEL.match(text))]
        found = [(label[1] or label[2]).upper() for label in labels]
        in_order = (list(ascii_uppercase[: len(texts)]), [str(n + 1) for n in range(len(texts))])
        if len(texts) > 1 and found in in_order:
            texts = [text[label.end() :] for text, label in zip(texts, labels, strict=True)]
    return texts


def _listed(question: str) -> list[str]:
    """One a line, or in a row, as in "(A) 36 (B) 42"."""
    pieces = _INLINE_LABEL.split(question)
    in_a_row = [
        (x, text.partition("\n")[0].strip(" ,;"))
        for x, text in zip(pieces[1::2], pieces[2::2], strict=True)
    ]
    for options in (_TIGHT_LINE.findall(question), in_a_row):
        if len(options) > 1 and ascii_uppercase.startswith("".join(x for x, _ in options)):
            return [option for _, option in options]
    return []


def without_markup(text: str) -> str:
    return _MARKUP.sub("", strip_accents(text))


def option_by_text(text: str, choices: Sequence[str]) -> str:
    """The letter of the option whose whole text, or value, this is. Of twins, the first."""
    for form in (str.strip, _squeezed, wording, _quantity):
        if not (said := form(text)):
            continue
        same = {x: c for x, c in lettered(choices).items() if form(c) == said}
        if same:
            return min(same) if len({c.strip() for c in same.values()}) == 1 else ""
    if (said := _quantity(text)) and not said[1]:  # "42" for "42 km"
        values = {x: _quantity(c) for x, c in lettered(choices).items()}
        letters = [x for x, quantity in values.items() if quantity and quantity[0] == said[0]]
        return letters[0] if len(letters) == 1 else ""
    return ""


def _squeezed(text: str) -> str:
    return "".join(without_markup(plain_symbols(text)).split()).casefold().rstrip(".")


def wording(text: str) -> str:
    """Words alone, unless symbols carry meaning, as in "x < 2"."""
    if re.search(r"[<>=^+\\√π]", text) or len(text) > 2000:
        return ""
    return " ".join(phrase(with_iso_dates(text)))


def _quantity(text: str) -> tuple[Fraction, tuple[str, ...]] | None:
    """The value and unit of a text that is one number."""
    if len(text) > 60 or not re.search(r"\d", text):
        return None
    plain = _CURRENCY.sub("", tidy(text.strip(" *."))).strip()
    number, unit = split_unit(plain.removesuffix("%"))
    value = value_of(number)
    is_bare = unit or plain[len(number) :].count(" ") <= 1  # Not "5 of the 7", or "2 is wrong".
    return (
        (value, ("%",) if plain.endswith("%") else unit) if value is not None and is_bare else None
    )
