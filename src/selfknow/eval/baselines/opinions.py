"""Ask a model whether an answer is right, without the gold: the model itself, or a judge."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from selfknow.chat.percentages import PREFILL, PREFILLED_TOKENS, read_confidence
from selfknow.chat.replies import final_answer
from selfknow.engines.auxiliary import Chat, open_auxiliary
from selfknow.engines.auxiliary.local import LocalChat
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.eval.options import EvaluateOptions
from selfknow.jobs.batches import Timed, cached
from selfknow.jobs.model_versions import auxiliary_version
from selfknow.labels.judge import full_question

# What is constant comes first, where a batch computes it once.
_SHOWN = "\n\nQuestion: {question}\nProposed answer: {answer}"
_VERDICT = (
    "Decide whether the proposed answer to the question is correct. Reply yes or no."
    + _SHOWN
    + "\nIs it correct?"
)
_CONFIDENCE = (
    "How likely is it that the proposed answer to the question is correct? Reply only with "
    '"Confidence: " and a percentage from 0 to 100.' + _SHOWN
)
_SERVED_TOKENS = 1024


def p_true(runner: Runner, rows: Sequence[Row], work: Path) -> list[Timed]:
    chat = LocalChat(runner.model, runner.tokenizer)
    return _ask("P(True)", runner.identity, _VERDICT, lambda: chat.p_yes, runner, rows, work)


def verbalised(runner: Runner, rows: Sequence[Row], work: Path) -> list[Timed]:
    state = partial(ask_confidences, LocalChat(runner.model, runner.tokenizer), PREFILLED_TOKENS)
    return _ask("Verbalised", runner.identity, _CONFIDENCE, lambda: state, runner, rows, work)


def judge(options: EvaluateOptions, runner: Runner, rows: Sequence[Row], work: Path) -> list[Timed]:
    """A local judge's P(yes). A server shows no logits, so there it states a confidence."""
    name, endpoint = options.required("judge_baseline"), options.judge_baseline_endpoint

    def start() -> Callable[[list[str]], Sequence[Any]]:
        chat = open_auxiliary(options, "judge_baseline")
        return partial(ask_confidences, chat, _SERVED_TOKENS) if endpoint else chat.p_yes

    version = auxiliary_version(name, endpoint, work)
    return _ask("Judge", version, _CONFIDENCE if endpoint else _VERDICT, start, runner, rows, work)


def ask_confidences(
    chat: Chat, budget: int, prompts: list[str]
) -> list[float | SelfKnowError | None]:
    replies = chat.reply(prompts, budget, PREFILL)
    return [read_confidence(reply) if isinstance(reply, str) else reply for reply in replies]


def _ask(
    description: str,
    asked: str,
    template: str,
    start: Callable[[], Callable[[list[str]], Sequence[Any]]],
    runner: Runner,
    rows: Sequence[Row],
    work: Path,
) -> list[Timed]:
    prompts = [
        template.format(question=full_question(r), answer=final_answer(r) or "(none)")
        for r in (row.record for row in rows)
    ]
    return cached(description, work, asked, prompts, start, runner.batch_size)
