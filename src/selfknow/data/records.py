"""The record: one question, and whatever is known of one response to it, as one JSON line.

Its fields are ``id``, ``sample``, ``task``, ``question`` or ``messages``, ``context`` (a
passage, or a list of them), ``choices``, ``answerable``, ``answers``, ``prompt`` (the exact
templated text), ``response``, ``response_ids``, ``finish_reason``, ``correct`` (None when
ungraded), ``p_correct`` and ``format_version``. Any of them may be absent, and other columns are
carried along.
"""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, get_args

from selfknow.chat.conversation import join_passages, message_text
from selfknow.errors import SelfKnowError

Record = dict[str, Any]

FORMAT_VERSION = 1
SOURCE = "data_source"  # the column by which `evaluate` tells data sets apart
UNFAMILIARITY = "unfamiliarity"  # that of `Head.unfamiliarity`, written beside `p_correct`
SENTENCE_SCORES = "sentence_scores"  # each sentence's `start`, `end` and `p_correct`
THINKING_ON = "thinking_on"  # set by `--thinking-share`, on the rows that are asked so
THOUGHT_CUT_OFF = "thought_cut_off"  # true if the budget ended the thought, and an answer followed
VARIED_FROM = "varied_from"  # the `question_mark` that a row had before `--vary` changed it
Task = Literal["trivia", "math", "choice"]
TASKS: tuple[str, ...] = get_args(Task)
FIELDS = (
    "id",
    "sample",
    "task",
    "question",
    "messages",
    "context",
    "choices",
    "answerable",
    "answers",
    "prompt",
    "response",
    "response_ids",
    "finish_reason",
    "correct",
    "p_correct",
    "format_version",
)

_ERROR_VALUE = re.compile(
    r"#(?:N/[ABD]|NV|GETTING_DATA|#{2,}|[¡¿]?(?:DIV/0|N/A|NULL|NULO|NUL|VALUE|VALOR|VALEUR|VALORE"
    r"|WERT|REF|RIF|BEZUG|NAME|NOM|NOME|NOMBRE|NUM|ZAHL|SPILL|CALC|ERROR|FIELD|BLOCKED|CONNECT|BUSY"
    r"|UNKNOWN|EXTERNAL|PYTHON)[!?])|Err:\d{3}",
    re.IGNORECASE,
)
# Combining accents, but for the stroke that turns "=" into "≠"; and invisible characters.
_IGNORED = re.compile("[\u0300-\u0337\u0339-\u036f\u00ad\u200b\ufeff]")
# Only punctuation that leaves the meaning alone: "2-3", "1.5" and "5!" keep theirs.
_PUNCTUATION = re.compile(
    r"""[?"'`‘’“”„«»¿¡。、「」؟،।]|[.,:;](?!\d)|(?<![\d)])!|(?<=[^\W\d]{2})[-‐–—](?=[^\W\d]{2})"""
)


def task_of(record: Mapping[str, Any], default: str | None = None) -> str:
    """The record's own task, else ``default``, else "choice" if it has choices, else "trivia"."""
    task = record.get("task") or default or ("choice" if record.get("choices") else "trivia")
    if task not in TASKS:
        raise SelfKnowError(f"Unknown task {task!r}. The tasks are {', '.join(TASKS)}.")
    return task


def is_cut_off(record: Record) -> bool:
    """Whether a budget ended the response, or its thought."""
    return record.get("finish_reason") == "length" or bool(record.get(THOUGHT_CUT_OFF))


def is_conversation(record: Mapping[str, Any]) -> bool:
    """Whether it has a system turn or earlier turns."""
    return len(record.get("messages") or ()) > 1


def question_text(record: Mapping[str, Any]) -> str:
    """The question, else the last user message, else the prompt; empty if there is none."""
    return _asked(record)[-1]


def context_text(record: Mapping[str, Any]) -> str:
    """The record's passages as one text; empty if it has none."""
    return join_passages(record.get("context"))


def question_key(record: Mapping[str, Any]) -> str:
    """A string that two records share when they ask the same thing.

    Case, accents, spacing, sentence punctuation and the order of the choices make no difference.
    Every user turn of a conversation counts, since many end in the same "Are you sure?", and so
    does the passage.
    """
    choices = sorted(_normalise(str(choice)) for choice in record.get("choices") or ())
    texts = [passage, *_asked(record)] if (passage := context_text(record)) else _asked(record)
    return "\n".join([*map(_normalise, texts), *choices])


def question_mark(record: Mapping[str, Any]) -> str:
    """A short digest of :func:`question_key`, to recognise a question without keeping its text."""
    if mark := record.get(VARIED_FROM):
        return mark
    key = question_key(record).encode("utf-8", "surrogatepass")
    return hashlib.sha256(key).hexdigest()[:10]


def _asked(record: Mapping[str, Any]) -> list[str]:
    if record.get("question"):
        return [record["question"]]
    turns = [message_text(m) for m in record.get("messages") or () if m.get("role") == "user"]
    return turns or [record.get("prompt") or ""]


def _normalise(text: str) -> str:
    text = _IGNORED.sub("", unicodedata.normalize("NFKD", text)).casefold()
    return " ".join(_PUNCTUATION.sub(" ", text).split() or text.split())


def gold_answers(record: Record) -> list[str]:
    """The record's gold answers, less blank ones and a spreadsheet's error values."""
    answers = record.get("answers")
    if isinstance(answers, str | int | float):
        answers = [answers]
    texts = () if answers is None else (str(a) for a in answers if a is not None and a == a)  # NaN
    return [text for text in texts if text.strip() and not is_error_value(text)]


def is_error_value(cell: Any) -> bool:
    """Whether it is what a spreadsheet shows for a failed formula, such as #N/A."""
    return isinstance(cell, str) and bool(_ERROR_VALUE.fullmatch(cell.strip()))


@lru_cache(maxsize=4096, typed=True)
def canonical(name: Any) -> str:
    """A column's name without regard to case or spacing: " Finish reason" is "finish_reason"."""
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("-", " ").split())
