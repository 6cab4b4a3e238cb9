"""The record: one question, and whatever is known of one response to it, as one JSON line.

Its fields are ``id``, ``sample``, ``task``, ``question`` or ``messages``, ``choices``,
``answers``, ``prompt`` (the exact templated text), ``response``, ``response_ids``,
``finish_reason``, ``correct`` (None when ungraded), ``p_correct`` and ``format_version``.
Any of them may be absent, and other columns are carried along.
"""

import base64
import datetime
import hashlib
import json
import math
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from selfknow.data.files import write_whole
from selfknow.errors import SelfKnowError

Record = dict[str, Any]

FORMAT_VERSION = 1
TASKS = ("trivia", "math", "choice")
FIELDS = (
    "id",
    "sample",
    "task",
    "question",
    "messages",
    "choices",
    "answers",
    "prompt",
    "response",
    "response_ids",
    "finish_reason",
    "correct",
    "p_correct",
    "format_version",
)

# Combining accents, but for the stroke that turns "=" into "≠"; and invisible characters.
_IGNORED = re.compile("[\u0300-\u0337\u0339-\u036f\u00ad\u200b\ufeff]")
# Only punctuation that leaves the meaning alone: "2-3", "1.5" and "5!" keep theirs.
_PUNCTUATION = re.compile(
    r"""[?"'`‘’“”„«»¿¡。、「」؟،।]|[.,:;](?!\d)|(?<![\d)])!|(?<=[^\W\d]{2})[-‐–—](?=[^\W\d]{2})"""
)
# Legal inside a JSON string, but some tools take them for the end of a line.
_LINE_BREAKS = re.compile("[\u0085\u2028\u2029]")


def task_of(record: Mapping[str, Any], default: str | None = None) -> str:
    """The record's own task, else ``default``, else "choice" if it has choices, else "trivia"."""
    task = record.get("task") or default or ("choice" if record.get("choices") else "trivia")
    if task not in TASKS:
        raise SelfKnowError(f"Unknown task {task!r}. The tasks are {', '.join(TASKS)}.")
    return task


def question_text(record: Mapping[str, Any]) -> str:
    """The question, else the last user message, else the prompt; empty if there is none."""
    return _asked(record)[-1]


def question_key(record: Mapping[str, Any]) -> str:
    """A string that two records share when they ask the same thing.

    Case, accents, spacing, sentence punctuation and the order of the choices make no difference.
    Every user turn of a conversation counts, since many end in the same "Are you sure?".
    """
    choices = sorted(_normalise(str(choice)) for choice in record.get("choices") or ())
    return "\n".join([*map(_normalise, _asked(record)), *choices])


def question_mark(record: Mapping[str, Any]) -> str:
    """A short digest of :func:`question_key`, to recognise a question without keeping its text."""
    key = question_key(record).encode("utf-8", "surrogatepass")
    return hashlib.sha256(key).hexdigest()[:10]


def _asked(record: Mapping[str, Any]) -> list[str]:
    if record.get("question"):
        return [record["question"]]
    turns = [message_text(m) for m in record.get("messages") or () if m.get("role") == "user"]
    return turns or [record.get("prompt") or ""]


def message_text(message: Mapping[str, Any]) -> str:
    """The text of a chat message, whose content is a string or a list of typed parts."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in content)


def _normalise(text: str) -> str:
    text = _IGNORED.sub("", unicodedata.normalize("NFKD", text)).casefold()
    return " ".join(_PUNCTUATION.sub(" ", text).split() or text.split())


def write_records(
    path: str | os.PathLike[str] | None, records: Iterable[Mapping[str, Any]]
) -> None:
    """Write UTF-8 JSON lines to ``path``, all or nothing, or to standard output if it is None."""
    lines = map(record_line, records)
    if path is None:
        _print(lines)
    else:
        write_whole(path, lines)


def record_line(record: Mapping[str, Any]) -> bytes:
    """One record as a line of strict JSON in UTF-8, with its ``format_version`` and line end."""
    stamped = {**record, "format_version": FORMAT_VERSION}
    try:
        text = json.dumps(stamped, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        text = json.dumps(_jsonable(stamped), ensure_ascii=False, allow_nan=False)
    text = _LINE_BREAKS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text.encode("utf-8", "backslashreplace") + b"\n"  # a lone surrogate becomes \udXXX


def _print(lines: Iterable[bytes]) -> None:
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):  # bytes, so that the console's code page does not matter
        sys.stdout.buffer.writelines(lines)
    else:
        sys.stdout.writelines(line.decode() for line in lines)
    sys.stdout.flush()


def _jsonable(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_jsonable(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if hasattr(value, "tolist"):  # arrays, tensors and their scalars
        return _jsonable(value.tolist())
    return str(value)
