"""The sets of questions for a knowledge update."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from selfknow.data.readers import source_name
from selfknow.data.records import Record
from selfknow.errors import SelfKnowError
from selfknow.eval.questions import gold_options, read_held_out, read_set
from selfknow.fok.options import FokEvaluateOptions, FokOptions
from selfknow.labels.labelling import read_data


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
    update = read_set(options, "data", options.required("data"), options.limit)
    auxiliary = []
    if options.auxiliary is not None:
        limit = options.auxiliary_limit
        read = read_set(options, "auxiliary", options.auxiliary, limit and limit + len(update))
        auxiliary = [record for key, record in read.items() if key not in update][:limit]
        if not auxiliary:
            raise SelfKnowError("Every question of --auxiliary is in --data too. Give others.")
    taught = list(update.values())
    held_out = read_held_out(options, data=taught, auxiliary=auxiliary)
    retention = _retention(options) if isinstance(options, FokEvaluateOptions) else {}
    return Questions(taught, auxiliary, held_out, retention)


def _retention(options: FokEvaluateOptions) -> dict[str, list[Record]]:
    sources: Any = options.retention or []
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
