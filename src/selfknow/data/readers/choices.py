"""Bring a multiple-choice row's gold to a letter."""

import re
from string import ascii_uppercase as LETTERS
from typing import Any

from selfknow.data.column_names import canonical
from selfknow.data.readers import values
from selfknow.data.readers.options import (
    OPTION_NAME,
    POSITION,
    as_position,
    first_gold,
    option_texts,
)
from selfknow.data.readers.report import flag
from selfknow.data.readers.survey import Sample, Survey
from selfknow.data.readers.values import is_blank, plain
from selfknow.data.records import Record
from selfknow.errors import SelfKnowError

_LETTERED_TEXT = re.compile(r"\(?([A-Za-z])[.):] *(.+)", re.DOTALL)


def check_numbers(record: Record, column: Any, survey: Survey) -> None:
    """Refuse a gold that is one option's text and another's position, unless other rows tell."""
    choices = record["choices"]
    for gold in record.get("answers", ()):
        number, letter = as_position(gold, len(choices)), _by_text(gold, choices)
        if number is None or letter is None:
            continue
        places = choices[max(number - 1, 0) : number + 1]  # counting from 1, and from 0
        if set(places) != {choices[LETTERS.index(letter)]} and not survey.decide(
            "gold is text", _gold_is_text
        ):
            raise SelfKnowError(
                f"the answer {gold} could be an option's text or a position. For text, use "
                f"{flag('answer_text', column)}. {_counting(column)}"
            )


def _gold_is_text(sample: Sample) -> bool:
    """Whether some gold can only be an option's text, and none can only be a position."""
    shown = False
    for record, _ in sample:
        gold, choices = first_gold(record), option_texts(record)
        if gold and choices:
            is_text = _by_text(gold, choices) is not None
            is_position = as_position(gold, len(choices)) is not None
            if is_position and not is_text:
                return False
            shown |= is_text and not is_position and gold not in list(LETTERS[: len(choices)])
    return shown


def gold_letters(record: Record, column: Any, reading: str | None) -> list[str]:
    """Gold as letters, given as letters, the options' texts or positions.

    Args:
        record: One with ``choices``, whose ``answers`` are texts.
        column: The gold's column, for messages.
        reading: What the user has said that column holds.
    """
    choices, golds = record["choices"], record.get("answers", [])
    if reading == "answer_position":
        letters = [_at(gold, choices, reading, 1) for gold in golds]
    elif golds:
        letters = [_letter(gold, choices, column, reading) for gold in golds]
    else:
        index = plain(record.get("answer_index"))
        letters = [] if is_blank(index) else [_at(index, choices, "answer_index", 0)]
    return list(dict.fromkeys(letters))


def _at(position: Any, choices: list[str], field: str, first: int) -> str:
    try:
        return dict(enumerate(LETTERS[: len(choices)], first))[values.to_integer(position)]
    except (KeyError, values.BadValueError):
        raise SelfKnowError(
            f"{field} must be from {first} to {len(choices) - 1 + first}, not {position!r}."
        ) from None


def _counting(column: Any) -> str:
    return (
        f"If positions count from 0, use {flag('answer_index', column)}; "
        f"if from 1, use {flag('answer_position', column)}."
    )


def _letter(gold: str, choices: list[str], column: Any, reading: str | None) -> str:
    if letter := (reading == "answer_text" and _by_text(gold, choices)) or letter_of(gold, choices):
        return letter
    fault = (
        f"the answer {gold!r} is neither a letter from A to {LETTERS[len(choices) - 1]} nor one "
        "of the choices."
    )
    if gold.isdigit() or POSITION.fullmatch(gold):
        raise SelfKnowError(f"{fault} {_counting(column)}")
    if len(gold) == 1 and gold.upper() in LETTERS:
        raise SelfKnowError(fault)
    return gold


def letter_of(gold: str, choices: list[str]) -> str | None:
    """The option that "B", "Plum", "Option B" or "B) Plum" names."""
    letters = list(LETTERS[: len(choices)])
    if letter := gold if gold in letters else _by_text(gold, choices):
        return letter
    if (named := OPTION_NAME.fullmatch(canonical(gold))) and named[2].upper() in letters:
        return named[2].upper() if named[1] in ("", "option", "choice", "answer") else None
    if (both := _LETTERED_TEXT.fullmatch(gold)) and _by_text(both[2], choices) == both[1].upper():
        return both[1].upper()
    return None


def _by_text(gold: str, choices: list[str]) -> str | None:
    for same in (str.strip, lambda text: text.strip().casefold().removesuffix(".0")):
        for letter, choice in zip(LETTERS, choices, strict=False):
            if same(choice) == same(gold):
                return letter
    return None
