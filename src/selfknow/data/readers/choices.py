"""Find a multiple-choice row's options, and bring its gold to a letter."""

import re
from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import count, takewhile
from string import ascii_lowercase
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from selfknow.data.readers import values
from selfknow.data.readers.columns import Columns, Origin
from selfknow.data.readers.report import flag
from selfknow.data.readers.survey import Sample, Survey
from selfknow.data.readers.values import is_blank, plain, unpack
from selfknow.data.records import Record, canonical, is_error_value
from selfknow.errors import SelfKnowError

_CLEAR_STEMS = (
    *("answer_option", "answer_choice", "option", "choice", "alternative", "ending"),
    *("mc_answer", "opt"),
)
_VAGUE_STEMS = ("answer", "ans", "sol", "op", "")  # "Answer 1" may be a system's response
_OPTION_NAME = re.compile(
    rf"({'|'.join((*_CLEAR_STEMS, *_VAGUE_STEMS))})[_#.]*[(\[]?([a-z]|\d{{1,2}})[.)\]]?"
)
_NUMBER = re.compile(r"-?\d[\d.,]*")
_POSITION = re.compile(r"(\d{1,2})(?:[.,]0)?")
_LETTERED_TEXT = re.compile(r"\(?([A-Za-z])[.):] *(.+)", re.DOTALL)


class OptionColumns(NamedTuple):
    """Columns named alike but for a letter from A on, or a number from 0 or 1 on."""

    names: tuple[Any, ...]
    clear: bool  # whether the names alone show that they are options
    numbered: bool


@lru_cache(maxsize=64)
def option_columns(names: tuple[Any, ...]) -> OptionColumns | None:
    """Such as "A", "(A)", "Option A", "choice_a", "choice0" or "Option 1"."""
    labels: dict[str, dict[str, Any]] = {}
    for name in names:
        if match := _OPTION_NAME.fullmatch(canonical(name)):
            labels.setdefault(match[1], {}).setdefault(match[2].lstrip("0") or "0", name)
    for stem in (*_CLEAR_STEMS, *_VAGUE_STEMS):
        found = labels.get(stem, {})
        for order in (ascii_lowercase, map(str, count(0)), map(str, count(1))):
            if len(run := list(takewhile(found.__contains__, order))) > 1:
                columns = tuple(found[label] for label in run)
                return OptionColumns(columns, stem in _CLEAR_STEMS, run[0].isdigit())
    return None


def find_options(record: Record, origin: Origin, columns: Columns, survey: Survey) -> None:
    """Options in columns of their own, or with labels: as ARC has them, or as an object."""
    choices = unpack(record.get("choices"))
    if choices is None and "choices" not in columns.mapping:
        if found := _options_in(record, columns, survey):
            _take_columns(found, record, origin)
    elif labelled := _labelled(choices):
        labels, record["choices"] = labelled
        if isinstance(labels, list) and "answers" in record and not columns.reading:
            letters = dict(zip(map(str, labels), LETTERS, strict=False))
            record["answers"] = letters.get(str(record["answers"]).strip(), record["answers"])
    elif (  # MMLU, whose answer counts from 0
        record.keys() == {"question", "subject", "choices", "answers"}
        and origin.get("answers") == "answer"
        and type(plain(record["answers"])) is int
        and not columns.reading
    ):
        record["answer_index"], origin["answer_index"] = record.pop("answers"), "answer"


def _options_in(record: Record, columns: Columns, survey: Survey) -> OptionColumns | None:
    found = option_columns(tuple(record))
    counted = columns.reading == "answer_position" or columns.mapping.get("answer_index")
    if not found or found.clear or counted:
        return found
    first = found.names[0]
    return found if survey.decide(("options", first), partial(_are_options, first)) else None


def _labelled(choices: Any) -> tuple[Any, Any] | None:
    """The labels and the texts."""
    if isinstance(choices, Mapping):
        if "text" in choices:
            return unpack(choices.get("label")), choices["text"]
        return list(choices), list(choices.values())
    objects = choices if isinstance(choices, list) else []
    if objects and all(isinstance(item, Mapping) and "text" in item for item in objects):
        return [item.get("label") for item in objects], [item["text"] for item in objects]
    return None


def _take_columns(found: OptionColumns, record: Record, origin: Origin) -> None:
    cells = [record.pop(name) for name in found.names]
    while cells and is_blank(cells[-1]):
        cells.pop()
    record["choices"], origin["choices"] = cells, " ".join(map(canonical, found.names))
    gold = record.get("answers")
    if isinstance(gold, str) and found.numbered:
        named = [canonical(name).replace("_", "") for name in found.names]
        if not gold.strip().isdigit() and (name := canonical(gold).replace("_", "")) in named:
            record["answers"] = LETTERS[named.index(name) % len(LETTERS)]


def _are_options(first: Any, sample: Sample) -> bool:
    """Whether vaguely named columns are options, and not operands or several systems' answers.

    Most rows that have a gold must show it, or most of all rows if none has.
    """
    votes: dict[bool, list[bool]] = {True: [], False: []}
    for record, _ in sample:
        if (found := option_columns(tuple(record))) and found.names[0] == first:
            gold = _first_gold(record)
            votes[bool(gold)].append(_shows_options(found, record, gold))
    counted = votes[True] or votes[False]
    return 2 * sum(counted) > len(counted)


def _first_gold(record: Record) -> str:
    stored = unpack(record.get("answers", record.get("answer_index")))
    gold = stored[0] if isinstance(stored, list) and stored else stored
    return "" if gold is None or gold == [] or is_error_value(gold) else str(gold).strip()


def _shows_options(found: OptionColumns, record: Record, gold: str) -> bool:
    cells = [str(record[name]).strip() for name in found.names]
    if gold.upper() in list(LETTERS[: len(cells)]):
        return True
    if numbers := all(map(_NUMBER.fullmatch, cells)):
        words = re.findall(r"[^\W\d]+", str(record.get("question")).casefold())
        if set(map(canonical, found.names)) <= set(words):  # "What is A - B?"
            return False
    if _as_position(gold, len(cells)) is not None:
        return True
    bare_letters = not found.numbered and len(canonical(found.names[0]).strip("(.)")) == 1
    computed = numbers and bool(_NUMBER.fullmatch(gold))
    return len(cells) > 2 and (cells.count(gold) == 1 or (bare_letters and not computed))


def _as_position(gold: str, options: int) -> int | None:
    """The number, if it is a position among so many options, counting from 0 or from 1."""
    match = _POSITION.fullmatch(gold)
    return int(match[1]) if match and int(match[1]) <= options else None


def _option_texts(record: Record) -> list[str]:
    stored = unpack(record.get("choices"))
    if stored is None and (found := option_columns(tuple(record))):
        stored = [record[name] for name in found.names]
    try:
        return values.to_choices(labelled[1] if (labelled := _labelled(stored)) else stored)
    except values.BadValueError:
        return []


def check_numbers(record: Record, column: Any, survey: Survey) -> None:
    """Refuse a gold that is one option's text and another's position, unless other rows tell."""
    choices = record["choices"]
    for gold in record.get("answers", ()):
        number, letter = _as_position(gold, len(choices)), _by_text(gold, choices)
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
        gold, choices = _first_gold(record), _option_texts(record)
        if gold and choices:
            is_text = _by_text(gold, choices) is not None
            is_position = _as_position(gold, len(choices)) is not None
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
    if gold.isdigit() or _POSITION.fullmatch(gold):
        raise SelfKnowError(f"{fault} {_counting(column)}")
    if len(gold) == 1 and gold.upper() in LETTERS:
        raise SelfKnowError(fault)
    return gold


def letter_of(gold: str, choices: list[str]) -> str | None:
    """The option that "B", "Plum", "Option B" or "B) Plum" names."""
    letters = list(LETTERS[: len(choices)])
    if letter := gold if gold in letters else _by_text(gold, choices):
        return letter
    if (named := _OPTION_NAME.fullmatch(canonical(gold))) and named[2].upper() in letters:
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
