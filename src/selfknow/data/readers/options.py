"""Find a multiple-choice row's options."""

import re
from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import count, takewhile
from string import ascii_lowercase
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from selfknow.data.column_names import canonical
from selfknow.data.readers import values
from selfknow.data.readers.columns import Columns, Origin
from selfknow.data.readers.error_values import is_error_value
from selfknow.data.readers.survey import Sample, Survey
from selfknow.data.readers.values import is_blank, plain, unpack
from selfknow.data.records import Record

_CLEAR_STEMS = (
    *("answer_option", "answer_choice", "option", "choice", "alternative", "ending"),
    *("mc_answer", "opt"),
)
_VAGUE_STEMS = ("answer", "ans", "sol", "op", "")  # "Answer 1" may be a system's response
OPTION_NAME = re.compile(
    rf"({'|'.join((*_CLEAR_STEMS, *_VAGUE_STEMS))})[_#.]*[(\[]?([a-z]|\d{{1,2}})[.)\]]?"
)
_NUMBER = re.compile(r"-?\d[\d.,]*")
POSITION = re.compile(r"(\d{1,2})(?:[.,]0)?")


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
        if match := OPTION_NAME.fullmatch(canonical(name)):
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
            letter_of = dict(zip(map(str, labels), LETTERS, strict=False))
            record["answers"] = letter_of.get(str(record["answers"]).strip(), record["answers"])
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
    while cells and is_blank(plain(cells[-1])):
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
            gold = first_gold(record)
            votes[bool(gold)].append(_shows_options(found, record, gold))
    counted = votes[True] or votes[False]
    return 2 * sum(counted) > len(counted)


def first_gold(record: Record) -> str:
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
    if as_position(gold, len(cells)) is not None:
        return True
    bare_letters = not found.numbered and len(canonical(found.names[0]).strip("(.)")) == 1
    computed = numbers and bool(_NUMBER.fullmatch(gold))
    return len(cells) > 2 and (cells.count(gold) == 1 or (bare_letters and not computed))


def as_position(gold: str, options: int) -> int | None:
    """The number, if it is a position among so many options, counting from 0 or from 1."""
    match = POSITION.fullmatch(gold)
    return int(match[1]) if match and int(match[1]) <= options else None


def option_texts(record: Record) -> list[str]:
    stored = unpack(record.get("choices"))
    if stored is None and (found := option_columns(tuple(record))):
        stored = [record[name] for name in found.names]
    try:
        return values.to_choices(labelled[1] if (labelled := _labelled(stored)) else stored)
    except values.BadValueError:
        return []
