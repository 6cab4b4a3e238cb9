"""Turn the values that files hold into the types of a record's fields."""

import ast
import datetime
import json
import re
import reprlib
import warnings
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, TypeVar

from selfknow.chat.conversation import message_text
from selfknow.data.records import FORMAT_VERSION, TASKS, THINKING_ON, THOUGHT_CUT_OFF, canonical
from selfknow.errors import SelfKnowError

T = TypeVar("T")
_PLAIN = frozenset((str, list, int, bool, type(None)))
_MISSING = ("", "null", "none", "nan", "na", "n/a")
_LABELS: dict[str, bool | None] = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y", "correct", "right"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n", "incorrect", "wrong"), False),
    # What spreadsheets in other languages write for a boolean.
    **dict.fromkeys(("wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro"), True),
    **dict.fromkeys(("falsch", "faux", "falso", "onwaar"), False),
    **dict.fromkeys((*_MISSING, "-1", "-1.0", "-1,0", "ungraded")),
}
_TASK_ALIASES = {
    **dict.fromkeys(("gpqa", "science", "mmlu", "mmlu_pro", "multiple_choice", "mcq"), "choice"),
    **dict.fromkeys(("maths", "mathematics", "gsm8k"), "math"),
    **dict.fromkeys(("qa", "triviaqa"), "trivia"),
}
_SPEAKERS = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "bot", "model", "assistant"), "assistant"),
}
_GOLD_KEYS = ("value", "matched_wiki_entity_name", "aliases", "text")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_QUOTED}|\.\.\.)[\s,]*+)++\]", re.DOTALL)
_PRINTED_NEST = re.compile(r"\[?\{'|\[\[['\"]")


class BadValueError(SelfKnowError):
    """A value that its field cannot take."""

    def __init__(self, expected: str, value: Any) -> None:
        super().__init__(f"must be {expected}, not {reprlib.repr(value)}")


def plain(value: Any) -> Any:
    """Arrays as lists, their scalars as Python's, and NaN, a data frame's blank, as None."""
    if type(value) in _PLAIN:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    return None if isinstance(value, float) and value != value else value


def is_blank(value: Any) -> bool:
    """Whether a value is missing, as an empty cell is."""
    return plain(value) is None or (isinstance(value, str) and not value.strip())


def unpack(value: Any) -> Any:
    """The list or object that a cell holds as JSON, or as Python or NumPy prints it.

    Anything else comes back as it is.
    """
    value = plain(value)
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if not (nested := _PRINTED_NEST.match(text)) and not _PRINTED_LIST.fullmatch(text):
            return value
    try:
        with warnings.catch_warnings(action="ignore"):  # an unknown escape such as \p stays text
            if nested:
                return ast.literal_eval(_Arrays().visit(ast.parse(text, mode="eval")))
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text, re.DOTALL)]
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


class _Arrays(ast.NodeTransformer):
    """Reads ``array([…], dtype=…)``, which pandas leaves in a CSV file, as its list."""

    def visit_Call(self, node: ast.Call) -> Any:
        is_array = isinstance(node.func, ast.Name) and node.func.id == "array" and node.args
        return self.visit(node.args[0]) if is_array else node


def read_as(name: str, convert: Callable[[Any], T], value: Any) -> T:
    """Convert a value, which an error calls `name`."""
    try:
        return convert(value)
    except BadValueError as error:
        raise SelfKnowError(f"{name} {error}.") from None


def to_text(value: Any) -> str:
    """Text that a tokenizer will accept."""
    if not isinstance(value, str):
        raise BadValueError("text", value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise BadValueError("whole Unicode characters", value[error.start]) from None
    return value


def to_label(value: Any) -> bool | None:
    """True, False, or None for ungraded."""
    word = str(plain(value)).strip().casefold()
    if word not in _LABELS:
        raise BadValueError("true or false, yes or no, 1 or 0, or empty or -1 for ungraded", value)
    return _LABELS[word]


def to_task(value: Any) -> str:
    """One of ``TASKS``, also from other names for them, such as Gnosis's."""
    name = canonical(str(value))
    name = _TASK_ALIASES.get(name, name)
    if name not in TASKS:
        raise BadValueError(f"a known task ({', '.join(TASKS)})", value)
    return name


def to_integer(value: Any) -> int:
    """A whole number of at least 0, also from "3" and "3.0"."""
    if type(value) is int and value >= 0:
        return value
    if not (match := re.fullmatch(r"(\d{1,18})(?:[.,]0)?", str(value).strip())):
        raise BadValueError("a whole number", value)
    return int(match[1])


def to_answers(value: Any, number_lists: bool = False) -> list[str]:
    """Every accepted answer, once each.

    The text "[0, 1]" is one answer, an interval, unless ``number_lists`` is set.
    """
    packed = unpack(value)
    if isinstance(value, str) and not (
        (isinstance(packed, dict) and any(key in _GOLD_KEYS for key in _keys(packed)))
        or (isinstance(packed, list) and (number_lists or _has_text(packed)))
    ):
        packed = value
    if isinstance(packed, Mapping):
        items = _struct_answers(packed)
    else:
        items = list(packed) if isinstance(packed, list | tuple) else [packed]
        items = [item["text"] if _is_span(item) else item for item in items]
    texts = [item.strip() if type(item) is str else _scalar_text(item) for item in items]
    return list(dict.fromkeys(filter(None, texts)))


def _has_text(items: list[Any]) -> bool:
    return not items or any(isinstance(item, str) or _is_span(item) for item in items)


def _is_span(item: Any) -> bool:
    """Whether it is like SQuAD's {"text": …, "answer_start": …}."""
    return isinstance(item, Mapping) and "text" in item


def _keys(struct: Mapping[Any, Any]) -> list[str]:
    return [str(key).casefold().removeprefix("normalized").lstrip("_") for key in struct]


def _struct_answers(struct: Mapping[Any, Any]) -> list[Any]:
    """TriviaQA's value and aliases, with the value first. Its test split has only "<unk>"."""
    found = [
        pair for pair in zip(_keys(struct), struct.values(), strict=True) if pair[0] in _GOLD_KEYS
    ]
    if not found:
        raise BadValueError("text, a number, a list, or an object with value or aliases", struct)
    items: list[Any] = []
    for key, value in sorted(found, key=lambda pair: _GOLD_KEYS.index(pair[0])):
        value = unpack(value) if key == "aliases" else plain(value)
        items += value if isinstance(value, list | tuple) else [value]
    return [item for item in items if item != "<unk>"]


def _scalar_text(value: Any) -> str:
    value = plain(value)
    if value is None:
        return ""
    if isinstance(value, float):  # written out in full: 142.0 is "142", and 1e-05 is "0.00001"
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    if not isinstance(value, str | int | Decimal | datetime.date | datetime.time):
        raise BadValueError("text or a number, or a flat list of them", value)
    return str(value).strip()


def to_choices(value: Any) -> list[str]:
    """The options' texts, in order."""
    items = unpack(value)
    if not isinstance(items, list | tuple):
        raise BadValueError('a list, such as ["Rome", "Milan"]', value)
    if len(items) > 26:
        raise BadValueError("at most 26 options, one for each letter", len(items))
    return [to_text(item if type(item) is str else _scalar_text(item)) for item in items]


def to_messages(value: Any) -> list[dict[str, Any]]:
    """A conversation, also in ShareGPT's form."""
    messages = unpack(value)
    if isinstance(messages, list | tuple):
        messages = [_from_sharegpt(message) for message in messages]
    if not isinstance(messages, list | tuple) or not all(map(_is_message, messages)):
        raise BadValueError('a list of {"role": …, "content": …} objects', value)
    for message in messages:
        to_text(message_text(message))
    return [dict(message) for message in messages]


def _from_sharegpt(turn: Any) -> Any:
    if not isinstance(turn, Mapping) or "role" in turn or not {"from", "value"} <= turn.keys():
        return turn
    speaker = str(turn["from"]).casefold()
    rest = {key: item for key, item in turn.items() if key not in ("from", "value")}
    return {"role": _SPEAKERS.get(speaker, speaker), "content": turn["value"], **rest}


def _is_message(message: Any) -> bool:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        return False
    content = message.get("content")
    if isinstance(content, list):
        return all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content)
    return isinstance(content, str) or (content is None and message["role"] == "assistant")


def _to_response(value: Any) -> str:
    return _scalar_text(value) if type(value) in (int, float, Decimal) else to_text(value)


def _to_token_ids(value: Any) -> list[int]:
    ids = unpack(value)
    if not isinstance(ids, list | tuple) or not all(type(i) is int and i >= 0 for i in ids):
        raise BadValueError("a list of token ids", value)
    return list(ids)


def _to_probability(value: Any) -> float | None:
    if isinstance(value, str) and value.strip().casefold() in _MISSING:
        return None
    number, percent, rest = str(value).replace(",", ".").partition("%")
    try:
        if not rest.strip() and 0 <= (p := float(number.strip() + "e-2" * len(percent))) <= 1:
            return p
    except ValueError:
        pass
    raise BadValueError("a number from 0 to 1", value)


def _to_id(value: Any) -> str | int:
    return value if isinstance(value, str | int) else _scalar_text(value)


def check_version(value: Any) -> None:
    """Refuse a record that a later release wrote, since its fields may mean something else."""
    if (version := read_as("format_version", to_integer, value)) > FORMAT_VERSION:
        raise SelfKnowError(
            f"the record has format_version {version}, and this release of selfknow reads up to "
            f"{FORMAT_VERSION}. Upgrade selfknow."
        )


CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "id": _to_id,
    "sample": to_integer,
    "task": to_task,
    "question": to_text,
    "messages": to_messages,
    "choices": to_choices,
    "answerable": to_label,
    "prompt": to_text,
    "response": _to_response,
    "response_ids": _to_token_ids,
    "finish_reason": to_text,
    THINKING_ON: to_label,
    THOUGHT_CUT_OFF: to_label,
    "correct": to_label,
    "p_correct": _to_probability,
    "format_version": to_integer,
}
