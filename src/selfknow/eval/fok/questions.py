"""Read the sets of questions for an update, and refuse bad ones before a model is loaded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from selfknow.data.grading.builtin import gold_answers
from selfknow.data.readers import source_name
from selfknow.data.records import Record, question_key, question_text, task_of
from selfknow.errors import SelfKnowError
from selfknow.inference.labels import read_data
from selfknow.options import FokEvaluateOptions, FokOptions

_OF_A_RESPONSE = ("sample", "messages", "prompt", "response", "response_ids", "finish_reason")
_RESULTS = ("correct", "p_correct", "p_answerable", "forced_answer", "correct_as_asked")
_DROPPED = {*_OF_A_RESPONSE, *_RESULTS}


@dataclass(frozen=True)
class Questions:
    """Each has gold answers. No question is in two of the first three sets, or twice in one."""

    update: list[Record]
    auxiliary: list[Record] = field(default_factory=list)
    held_out: list[Record] = field(default_factory=list)
    retention: dict[str, list[Record]] = field(default_factory=dict)

    @property
    def taught(self) -> list[Record]:
        """Those on which the judgment is trained."""
        return self.update + self.auxiliary


def read_questions(options: FokOptions) -> Questions:
    update = _read(options, "data", options.required("data"), options.limit)
    auxiliary = []
    if options.auxiliary is not None:
        limit = options.auxiliary_limit
        read = _read(options, "auxiliary", options.auxiliary, limit and limit + len(update))
        auxiliary = [record for key, record in read.items() if key not in update][:limit]
        if not auxiliary:
            raise SelfKnowError("Every question of --auxiliary is in --data too. Give others.")
    questions = Questions(list(update.values()), auxiliary)
    if not isinstance(options, FokEvaluateOptions):
        return questions

    held_out = {}
    if options.held_out is not None:
        held_out = _read(options, "held-out", options.held_out, options.held_out_limit)
    for name, records in (("data", questions.update), ("auxiliary", auxiliary)):
        if shared := [record for record in records if question_key(record) in held_out]:
            raise SelfKnowError(
                f"--held-out overlaps --{name} in {len(shared)} questions, such as "
                f"{shared[0]['question']!r:.120}. Remove them from one of the two."
            )
    return replace(questions, held_out=list(held_out.values()), retention=_retention(options))


def _read(options: FokOptions, flag: str, data: Any, limit: int | None) -> dict[str, Record]:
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


def _check_gold(records: Sequence[Record], flag: str) -> None:
    if bare := [n for n, record in enumerate(records, start=1) if not gold_answers(record)]:
        raise SelfKnowError(
            f"{len(bare)} of the {len(records)} rows of --{flag} have no gold `answers`; the first "
            f"is row {bare[0]}. Fill them in, remove them, or map the column with --columns "
            "answers=NAME."
        )


def _retention(options: FokEvaluateOptions) -> dict[str, list[Record]]:
    sources = options.retention or []
    rows = isinstance(sources, list) and any(
        isinstance(s, dict) and "path" not in s for s in sources
    )
    if sources and (rows or not isinstance(sources, list | tuple)):
        sources = [sources]
    sets: dict[str, list[Record]] = {}
    for source in sources:
        reading = replace(options, data=source, limit=options.retention_limit, columns=None)
        records, name = read_data(replace(reading, task="choice")), source_name(source, None)
        for number, record in enumerate(records, start=1):
            if not gold_options(record):
                raise SelfKnowError(
                    f"Row {number} of the retention set {name} needs `choices`, and the letter of "
                    "one of them in `answers`."
                )
        sets[name if name not in sets else f"{name} ({len(sets) + 1})"] = records
    return sets


def gold_options(record: Record) -> list[int]:
    """The indices of the right options of a multiple-choice question."""
    gold = gold_answers(record)
    choices = list(enumerate(record.get("choices") or ()))
    by_letter = [i for i, _ in choices if chr(ord("A") + i) in gold]
    return by_letter or [i for i, text in choices if text in gold]
