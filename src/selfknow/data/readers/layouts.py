"""Recognise well-known layouts by their shape, and bring them to a record's.

Each function takes a record whose columns have been renamed, with ``origin``, the column that
each field came from. Those that can tell the task return it.
"""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

from selfknow.data.parsing import last_box
from selfknow.data.readers import values
from selfknow.data.readers.columns import canonical
from selfknow.data.readers.values import is_blank, plain, unpack
from selfknow.data.records import Record, message_text, question_text
from selfknow.errors import SelfKnowError

_GNOSIS_COLUMNS = frozenset(("pred_parsed", "two_step_applied", "correctness_label"))
_GSM8K_RESULT = re.compile(r"(?:^|\s)#### *(-?[\d,.]+)\Z")
_TEMPLATE_MARKER = re.compile(
    r"<[|｜][^<>\s]{1,40}[|｜]>|\[/?INST\]|<<SYS>>|<start_of_turn>|\A\s*+<(?:s|bos)>"
    r"|\n(?:### Response|(?:### )?Assistant|ASSISTANT):\s*+\Z"
)
_OPTION = re.compile(r"(?:(?:option|choice)_?)?\(?([a-z])[.)]?")
_NUMBER = re.compile(r"-?\d[\d.,]*")


def is_gnosis(record: Record, origin: Mapping[str, str]) -> bool:
    """Whether Gnosis wrote the row. Our own output may carry its columns, but has a response."""
    return origin.get("response") == "completion" and (
        origin.get("correct") == "correctness_label" or not _GNOSIS_COLUMNS.isdisjoint(record)
    )


def from_gnosis(record: Record, origin: Mapping[str, str]) -> str | None:
    """Undo what Gnosis means differently by ``prompt`` and by label 0, and find the task."""
    if origin.get("prompt") == "prompt":  # an untemplated copy of the question
        prompt = record.pop("prompt")
        if is_blank(record.get("question")):
            record["question"] = prompt
    gold, solution = unpack(record.get("answers")), plain(record.get("solution"))
    unparsed = "pred_parsed" in record and _label(record, "pred_parsed") is False
    no_gold = "solution" in record and is_blank(gold) and is_blank(solution)
    if (unparsed or no_gold) and _label(record, "correct") is False:
        record["correct"] = None

    if isinstance(gold, Mapping):
        return "trivia"
    task = None if is_blank(record.get("task")) else str(record["task"]).casefold()
    lettered = isinstance(gold, str) and len(gold) == 1 and gold in LETTERS and is_blank(solution)
    if task not in ("math", "trivia") and (task or lettered) and _split_options(record):
        return "choice"
    return None if is_blank(solution) else "math"


def _label(record: Record, column: str) -> bool | None:
    try:
        return values.to_label(record.get(column))
    except values.BadValueError as error:
        raise SelfKnowError(f"{column} {error}.") from None


def _split_options(record: Record) -> bool:
    """Take the choices out of a question rendered as a stem, a blank line and "A. text" lines."""
    if not isinstance(record.get("question"), str) or record.get("choices"):
        return False
    stem, found, rest = record["question"].rpartition("\n\nA. ")
    choices = []
    for letter in LETTERS[1:]:
        choice, more, rest = rest.partition(f"\n{letter}. ")
        choices.append(choice.strip())
        if not more:
            break
    if not found or len(choices) < 2:
        return False
    record.update(question=stem, choices=choices)
    return True


def from_worked_solution(record: Record, origin: Mapping[str, str]) -> str | None:
    """Gold in ``solution``, in a box or after GSM8K's "####"; DAPO's question in ``prompt``."""
    task = None
    if not is_blank(solution := plain(record.get("solution"))):
        bare = "question" not in record and "messages" not in record and "response" not in record
        if bare and "prompt" in record:
            record["question"] = record.pop("prompt")
        if bare or origin.get("question") == "problem" or "original_source" in record:
            task = "math"
        if is_blank(plain(record.get("answers"))):
            record["answers"] = solution
    gold = record.get("answers")
    if isinstance(gold, str) and isinstance(unpack(gold), str):
        if result := _GSM8K_RESULT.search(gold.rstrip()):
            record.setdefault("solution", gold)
            record["answers"], task = result[1].replace(",", ""), "math"
        elif box := last_box(gold):
            record["answers"] = box
    return task


def from_labelled_options(record: Record, origin: Mapping[str, str]) -> None:
    """Options as ARC's text and label lists, as an object, or in columns named A, B, C, …"""
    choices = unpack(record.get("choices"))
    if choices is None and _are_options(names := _lettered(tuple(record)), record):
        cells = [record.pop(name) for name in names]
        while cells and is_blank(plain(cells[-1])):
            cells.pop()
        record["choices"] = cells
    elif isinstance(choices, Mapping):
        if "text" in choices:
            labels, texts = unpack(choices.get("label")), choices["text"]
        else:
            labels, texts = list(choices), list(choices.values())
        record["choices"] = texts
        if isinstance(labels, list) and "answers" in record:
            letter_of = dict(zip(map(str, labels), LETTERS, strict=False))
            key = str(record.get("answers")).strip()
            record["answers"] = letter_of.get(key, record.get("answers"))
    elif (  # MMLU, whose answer counts from 0
        record.keys() == {"question", "subject", "choices", "answers"}
        and origin.get("answers") == "answer"
        and type(plain(record["answers"])) is int
    ):
        record["answer_index"] = record.pop("answers")


@lru_cache(maxsize=64)
def _lettered(names: tuple[Any, ...]) -> tuple[str, ...]:
    """The columns named for the letters from A on: "A", "a", "(A)", "Option A" or "choice_a"."""
    found: dict[str, str] = {}
    for name in names:
        if match := _OPTION.fullmatch(canonical(name)):
            found.setdefault(match[1].upper(), name)
    return tuple(found[letter] for letter in takewhile(found.__contains__, LETTERS))


def _are_options(names: tuple[str, ...], record: Record) -> bool:
    if len(names) < 2:
        return False
    if canonical(names[0]).startswith(("option", "choice")):
        return True
    stored = unpack(record.get("answers"))
    gold = str(stored[0] if isinstance(stored, list) and stored else stored).strip()
    if len(names) == 2:  # they may be two systems' responses
        return gold.upper() in ("A", "B")
    cells = [str(record[name]).strip() for name in names]
    operands = names[0] == "a" and all(map(_NUMBER.fullmatch, [gold, *cells]))
    return not operands or gold in cells


def from_plain_prompt(record: Record) -> None:
    """A ``prompt`` that no chat template wrote is the question, or a copy of it."""
    if "prompt" not in record:
        return
    text = unicodedata.normalize("NFC", record["prompt"].strip())
    if "question" in record or "messages" in record:
        asked = question_text({**record, "prompt": None})
        if text == unicodedata.normalize("NFC", asked.strip()):
            del record["prompt"]
    elif not _TEMPLATE_MARKER.search(text):
        del record["prompt"]
        record["question"] = text


def from_conversation(record: Record) -> None:
    """A conversation's closing assistant turn is the response, if there is no other."""
    messages = record.get("messages")
    if messages and "response" not in record and messages[-1]["role"] == "assistant":
        record["response"] = message_text(messages.pop())


def gold_letters(record: Record) -> list[str]:
    """Multiple-choice gold as letters, given as letters, the options' text or ``answer_index``."""
    choices: list[str] = record["choices"]
    letters = list(LETTERS[: len(choices)])
    if record.get("answers"):
        return list(dict.fromkeys(_letter(gold, choices, letters) for gold in record["answers"]))
    index: Any = plain(record.get("answer_index"))
    if is_blank(index):
        return []
    try:
        return [letters[values.to_integer(index)]]
    except (IndexError, values.BadValueError):
        raise SelfKnowError(
            f"answer_index must be from 0 to {len(choices) - 1}, not {index!r}."
        ) from None


def check_numeric_gold(stored: Any, choices: list[str]) -> None:
    """Refuse gold, stored as a number, that is one option's text and another's position."""
    texts = [choice.strip() for choice in choices]
    for gold in stored if isinstance(stored, list | tuple) else [stored]:
        if type(gold) not in (int, float) or gold not in range(len(texts) + 1):
            continue
        number = int(gold)
        places = texts[max(number - 1, 0) : number + 1]  # counting from 1, and from 0
        if str(number) in texts and set(places) != {str(number)}:
            raise SelfKnowError(
                f"the answer {number} could be an option's text or a position. Give a letter, or "
                f'the text in quotes, "{number}". For positions that count from 0, use --columns '
                "answer_index=COLUMN."
            )


def _letter(gold: str, choices: list[str], letters: list[str]) -> str:
    if gold in letters:
        return gold
    for same in (str.strip, lambda text: text.strip().casefold()):
        for letter, choice in zip(letters, choices, strict=True):
            if same(choice) == same(gold):
                return letter
    if (named := _OPTION.fullmatch(canonical(gold))) and named[1].upper() in letters:
        return named[1].upper()
    if gold.isdigit() or (len(gold) == 1 and gold.upper() in LETTERS):
        raise SelfKnowError(
            f"the answer {gold!r} is neither a letter from A to {letters[-1]} nor one of the "
            "choices. For positions that count from 0, use --columns answer_index=COLUMN."
        )
    return gold
