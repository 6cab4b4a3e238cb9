"""The feeling of knowing for a list of questions, in batches."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

from selfknow.chat.conversation import Conversation
from selfknow.data.records import TASKS, Record
from selfknow.engines.runner import Row, Runner, for_each
from selfknow.modeling import feeling


def feelings(runner: Runner, records: Sequence[Record]) -> list[float]:
    model, tokenizer, runner = runner.model, runner.tokenizer, copy(runner)
    judging = feeling.judging_settings(model)
    settings = judging or feeling.feeling_settings(model, tokenizer)
    runner.tasks = dict.fromkeys(TASKS, settings)

    def prepare(record: Record) -> Row:
        feeling.check_bare(Conversation.of(record))
        return runner.row(dict(record))

    def read(rows: list[Row]) -> list[float]:
        prompts = [row.request.prompt for row in rows]
        if judging is None:
            return feeling.plain_feelings(model, tokenizer, prompts)
        outputs = [done.text for done in runner.complete([row.request for row in rows])]
        return feeling.judged_feelings(model, tokenizer, prompts, outputs)

    return runner.map(read, for_each(prepare, records))
