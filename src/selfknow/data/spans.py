"""A record's `spans`, the wrong parts of its response, and the labels that they give sentences."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from selfknow.chat.replies import checked_text, final_answer
from selfknow.chat.segments import Span, sentence_spans
from selfknow.data.readers.values import is_blank, plain, unpack
from selfknow.data.records import Record, gold_answers
from selfknow.errors import SelfKnowError


def has_spans(record: Record) -> bool:
    """An empty list counts: it says that nothing is wrong."""
    return record.get("response") is not None and not is_blank(record.get("spans"))


def label_by_spans(records: Sequence[Record]) -> None:
    """Refuse bad spans. With no `correct` or gold answer, a row is right if it has none."""
    for number, record in enumerate(records, start=1):
        if not has_spans(record):
            continue
        try:
            wrong, unlabelled = _read(record, "spans"), _unlabelled(record)
        except SelfKnowError as error:
            name = f" (id {record['id']})" if "id" in record else ""
            hint = "If the column means something else, add --columns spans="
            raise SelfKnowError(f"Row {number}{name}: {error} {hint}") from error
        if record.get("correct") is None and not gold_answers(record) and (wrong or not unlabelled):
            record["correct"] = not wrong and bool(final_answer(record))


def response_sentences(record: Record) -> list[Span]:
    """The sentences of the record's final answer, as offsets into its `response`."""
    response, text = record["response"], checked_text(record)
    if (at := response.rfind(text)) >= 0:
        return [(at + start, at + end) for start, end in sentence_spans(text)]
    # Tags or thoughts stand within it. Most thinking comes first, so this reads from the end.
    spans, at = [], len(response)
    for start, end in reversed(sentence_spans(text)):
        said, ends = text[start:end], []
        for part in [said] if response.rfind(said, 0, at) >= 0 else reversed(said.split()):
            if (found := response.rfind(part, 0, at)) >= 0:
                ends.append((at := found) + len(part))
        spans.append((at, max(ends, default=at)))
    return spans[::-1]


def sentence_labels(record: Record) -> list[bool | None]:
    """Whether each of `response_sentences` is right; None where the record does not say."""
    sentences = response_sentences(record)
    if not has_spans(record):
        return [None] * len(sentences)
    wrong, unlabelled = _read(record, "spans"), _unlabelled(record)

    def meets(sentence: Span, spans: Sequence[Span]) -> bool:
        return any(max(start, sentence[0]) < min(end, sentence[1]) for start, end in spans)

    return [not meets(s, wrong) and (None if meets(s, unlabelled) else True) for s in sentences]


def _unlabelled(record: Record) -> list[Span]:
    """The record's `unlabelled`, and all that follows the step of its `first_error`."""
    spans, first = _read(record, "unlabelled"), plain(record.get("first_error"))
    if is_blank(first) or str(first) in ("-1", "-1.0") or is_blank(record.get("steps")):
        return spans
    steps, index = _read(record, "steps"), str(first).removesuffix(".0")
    if not index.isdecimal() or int(index) >= len(steps):
        raise SelfKnowError(f"first_error is {first!r}, and the {len(steps)} steps count from 0.")
    return [*spans, (steps[int(index)][1], len(record["response"]))]


def _read(record: Record, column: str) -> list[Span]:
    items = [] if is_blank(value := record.get(column)) else unpack(value)
    if not isinstance(items, list | tuple):
        items = [items]
    return [_span(plain(item), record["response"], column) for item in items]


def _span(item: Any, response: str, column: str) -> Span:
    is_object = isinstance(item, Mapping)
    pair = (item.get("start"), item.get("end")) if is_object else item
    if not isinstance(pair, list | tuple) or [type(plain(n)) for n in pair] != [int, int]:
        raise SelfKnowError(
            f'{column} must be a list such as [{{"start": 0, "end": 12}}], not one with '
            f"{reprlib.repr(item)}."
        )
    start, end = map(plain, pair)
    where = f"{column} has {start} to {end}"
    if not 0 <= start < end <= len(response):
        raise SelfKnowError(
            f"{where}, which is no part of the response's {len(response)} characters."
        )
    quoted = item.get("text") if is_object else None
    if isinstance(quoted, str) and quoted.strip() != response[start:end].strip():
        raise SelfKnowError(
            f"{where} with the text {quoted!r:.60}, but there the response has "
            f"{response[start:end]!r:.60}. Offsets count Unicode characters, as Python does."
        )
    return start, end
