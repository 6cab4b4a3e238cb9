"""Recognise well-known layouts by their shape, and bring them to a record's.

Each function takes a record whose columns have been renamed, with ``origin``, the column that
each field came from. Those that can tell the task return it.
"""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from string import ascii_uppercase as LETTERS

from selfknow.chat.conversation import message_text
from selfknow.data.readers import values
from selfknow.data.readers.columns import Origin
from selfknow.data.readers.values import is_blank, plain, unpack
from selfknow.data.records import Record, question_text

_GNOSIS_COLUMNS = frozenset(("pred_parsed", "two_step_applied", "correctness_label"))
_TEMPLATE_MARKER = re.compile(
    r"<[|｜][^<>\s]{1,40}[|｜]>|\[/?INST\]|<<SYS>>|<start_of_turn>|\A\s*+<(?:s|bos)>"
    r"|\n(?:### Response|(?:### )?Assistant|ASSISTANT):\s*+\Z"
)


def is_gnosis(record: Record, origin: Origin) -> bool:
    """Whether Gnosis wrote the row. Our own output may carry its columns, but has a response."""
    return origin.get("response") == "completion" and (
        origin.get("correct") == "correctness_label" or not _GNOSIS_COLUMNS.isdisjoint(record)
    )


def from_gnosis(record: Record, origin: Origin) -> str | None:
    """Undo what Gnosis means differently by ``prompt`` and by label 0, and find the task."""
    if origin.get("prompt") == "prompt":  # an untemplated copy of the question
        prompt = record.pop("prompt")
        if is_blank(record.get("question")):
            record["question"], origin["question"] = prompt, "prompt"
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
    return values.read_as(column, values.to_label, record.get(column))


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


def from_stem(record: Record, origin: Origin) -> None:
    """A question that is an object with a ``stem`` and ``choices``, as in AI2's downloads."""
    question = record.get("question")
    if isinstance(question, Mapping) and "stem" in question:
        record |= {key: value for key, value in question.items() if key not in record}
        record["question"] = record.pop("stem")
        origin.setdefault("choices", origin["question"])


def from_chat_columns(record: Record, origin: Origin) -> None:
    """Turns in ``prompt`` and ``completion``, as TRL has them, and ShareGPT's ``system``."""
    if "messages" not in record and isinstance(plain(record.get("prompt")), list):
        record["messages"], origin["messages"] = record.pop("prompt"), origin.pop("prompt")
    if isinstance(reply := plain(record.get("response")), list) and len(reply) == 1:
        with suppress(values.BadValueError):
            record["response"] = message_text(values.to_messages(reply)[0])
    turns, system = plain(record.get("messages")), record.get("system")
    shared = origin.get("messages") == "conversations" and isinstance(turns, list)
    if shared and isinstance(system, str) and system.strip():
        record["messages"] = [{"role": "system", "content": record.pop("system")}, *turns]
        origin["messages"] = "system conversations"


def from_plain_prompt(record: Record, origin: Origin) -> None:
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
        record["question"], origin["question"] = text, origin["prompt"]


def from_conversation(record: Record, origin: Origin) -> None:
    """A conversation's closing assistant turn is the response, if there is no other."""
    messages = record.get("messages")
    if messages and "response" not in record and messages[-1]["role"] == "assistant":
        record["response"] = message_text(messages.pop())
        origin["response"] = origin["messages"].split()[-1]
