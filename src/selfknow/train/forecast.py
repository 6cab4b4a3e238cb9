"""Say roughly how long training will take, from a few seconds of the model's work."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from random import Random

from selfknow.chat.turns import common_length
from selfknow.engines.runner import Row, Runner

log = logging.getLogger("selfknow")
_ROWS, _PROMPT, _STEPS = 16, 24, 3  # of the trial
_USUAL = {"trivia": 12, "choice": 24, "math": 250}  # tokens of a response
_IN_A_CONVERSATION = 64
_FITTING = {"cpu": 0.15}  # seconds a row, and a tenth of that on a GPU
_PADDING = 1.5  # and batches that wait for their longest response


def announce_time(runner: Runner, rows: Sequence[Row], scale: float) -> None:
    """`scale` allows for the rows that training adds to these."""
    a_token_read, a_token_written = _trial(runner, rows[0])
    texts = sorted(
        {tuple(runner.text(r).ids if r.answered else r.request.prompt_ids) for r in rows}
    )
    shared = sum(common_length([list(a), list(b)]) for a, b in pairwise(texts))
    read = sum(map(len, texts)) - shared
    written = sum(_likely_length(row) for row in rows if not row.answered)
    seconds = _PADDING * (read * a_token_read + written * a_token_written)
    seconds += len(rows) * _FITTING.get(runner.decoder.device.type, 0.015)
    minutes = max(scale * seconds / 60, 1)
    log.info(
        "Expect about %s for %s responses, within a factor of two or so. --limit takes fewer "
        "questions, and a stopped run resumes.",
        f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:.0f} hours",
        f"{len(rows):,}",
    )


def _trial(runner: Runner, row: Row) -> tuple[float, float]:
    """The seconds that a prompt's token takes, and a response's."""
    draw, vocabulary = Random(0), runner.decoder.config.vocab_size // 2
    count = _ROWS if runner.decoder.device.type == "cpu" else runner.batch_size

    def seconds(prompt: int, steps: int) -> float:
        settings = replace(row.request.settings, max_new_tokens=1 + steps, answer_tokens=0)
        prompts = (draw.sample(range(vocabulary), prompt) for _ in range(count))
        requests = [replace(row.request, prompt_ids=ids, settings=settings) for ids in prompts]
        start = time.perf_counter()
        runner.complete(requests)
        return (time.perf_counter() - start) / count

    seconds(1, 0)  # a warm-up
    return seconds(_PROMPT, 0) / _PROMPT, seconds(1, _STEPS) / (1 + _STEPS)


def _likely_length(row: Row) -> float:
    settings, usual = row.request.settings, _USUAL[row.record["task"]]
    if settings.answer_tokens and settings.template_kwargs.get("enable_thinking") is not False:
        return settings.max_new_tokens / 2
    usual = usual if row.conversation.is_bare else max(usual, _IN_A_CONVERSATION)
    return min(usual, settings.max_new_tokens)
