"""Read the questions for training and testing, and refuse bad ones early."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from selfknow.answering.options import GenerateOptions
from selfknow.answering.questions import as_asked
from selfknow.data.records import Record, gold_answers, question_key, question_text, task_of
from selfknow.data.spans import label_by_spans
from selfknow.errors import SelfKnowError
from selfknow.eval.options import FineTuneOptions, HeldOutOptions
from selfknow.labels.labelling import check_gradable, read_data

_OF_A_RESPONSE = ("sample", "messages", "prompt", "response", "response_ids", "finish_reason")
_RESULTS = ("correct", "p_correct", "p_answerable", "forced_answer", "correct_as_asked")
_DROPPED = {*_OF_A_RESPONSE, *_RESULTS}


def read_gradable(options: GenerateOptions, *, spooled: bool = False) -> list[Record]:
    """The rows of --data for a head, with a copy of each unanswered one for each sample."""
    records = read_questions(options, spooled=spooled)
    check_gradable(records, options)
    return as_asked(records, options)


def read_questions(options: GenerateOptions, *, spooled: bool = False) -> list[Record]:
    records = read_data(options, spooled=spooled, sourced=True)
    label_by_spans(records)
    return records


def read_set(
    options: FineTuneOptions, flag: str, data: Any, limit: int | None
) -> dict[str, Record]:
    """By `question_key`. Whatever belongs to an earlier response is dropped."""
    records = read_data(replace(options, data=data, limit=limit))
    _check_gold(records, flag)
    questions: dict[str, Record] = {}
    for number, record in enumerate(records, start=1):
        if len(record.get("messages") or ()) > 1 and not record.get("question"):
            raise SelfKnowError(f"Row {number} of --{flag} is a chat. Give one question a row.")
        bare = {name: value for name, value in record.items() if name not in _DROPPED}
        bare |= {"question": question_text(record), "task": task_of(record)}
        first = questions.setdefault(question_key(bare), bare)
        if first.get("choices") == bare.get("choices"):  # in another order, letters differ
            first["answers"] = list(dict.fromkeys(gold_answers(first) + gold_answers(bare)))
    return questions


def read_held_out(options: FineTuneOptions, **trained_on: Sequence[Record]) -> list[Record]:
    """`trained_on` holds the other sets, by their flags."""
    if not isinstance(options, HeldOutOptions) or options.held_out is None:
        return []
    held_out = read_set(options, "held-out", options.held_out, options.held_out_limit)
    for name, records in trained_on.items():
        if shared := [record for record in records if question_key(record) in held_out]:
            raise SelfKnowError(
                f"--held-out overlaps --{name} in {len(shared)} questions, such as "
                f"{shared[0]['question']!r:.120}. Remove them from one of the two."
            )
    return list(held_out.values())


def _check_gold(records: Sequence[Record], flag: str) -> None:
    if bare := [n for n, record in enumerate(records, start=1) if not gold_answers(record)]:
        raise SelfKnowError(
            f"{len(bare)} of the {len(records)} rows of --{flag} have no gold `answers`; the first "
            f"is row {bare[0]}. Fill them in, remove them, or map the column with --columns "
            "answers=NAME."
        )


def gold_options(record: Record) -> list[int]:
    """The indices of the right options of a multiple-choice question."""
    gold = gold_answers(record)
    choices = list(enumerate(record.get("choices") or ()))
    by_letter = [i for i, _ in choices if chr(ord("A") + i) in gold]
    return by_letter or [i for i, text in choices if text in gold]
