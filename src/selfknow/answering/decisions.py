"""Answer or abstain, and say whether the certificate covers that decision."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

from selfknow.chat.prompts import TaskSettings
from selfknow.chat.replies import PLAIN, format_of, thinking_text
from selfknow.data.records import SENTENCE_SCORES, UNFAMILIARITY, Record, question_text
from selfknow.engines.prompting import is_prompt_of
from selfknow.engines.runner import Row, Runner

PROBABLY_WRONG = 0.5  # a sentence, below this
_BUDGETS = {"max_new_tokens", "answer_tokens"}
_DECODING = {*_BUDGETS, "temperature", "top_p", "top_k", "min_p"}
_LEARNT_FROM = {
    "consistency": "agreement between samples",
    "reference": "agreement with another model",
    "judge": "a judge that had no gold",
}
_UNFAMILIAR = "The input is unlike the questions that the head knows, so p_correct means little."


class Threshold(NamedTuple):
    """The least `p_correct` that is answered. `caveat` says why it carries no guarantee."""

    value: float | None
    caveat: str | None = None

    def decide(self, p_correct: float | None, partly_wrong: bool = False) -> str | None:
        if p_correct is None or self.value is None:
            return None
        return "answer" if p_correct >= self.value and not partly_wrong else "abstain"


def has_wrong_sentence(scores: Sequence[float]) -> bool:
    """Whether one of several is probably wrong, which no threshold lets through."""
    return len(scores) > 1 and min(scores) < PROBABLY_WRONG


def is_partly_wrong(runner: Runner, record: Record) -> bool:
    """`has_wrong_sentence`, of a record that has been scored."""
    scores = record.get(SENTENCE_SCORES) if runner.model.sentence_head else None
    return isinstance(scores, list) and has_wrong_sentence(
        [
            each["p_correct"] or 0
            for each in scores
            if isinstance(each, dict) and "p_correct" in each
        ]
    )


def threshold_for(
    runner: Runner, row: Row, caveat: str | None = None, own: float | None = None
) -> Threshold:
    """For an answered and scored row.

    Args:
        caveat: Any reason of the caller's why it is not certified.
        own: The caller's threshold, in place of the certified one.
    """
    certificate = runner.model.selfknow.certificate
    if is_unfamiliar(runner, row):
        return Threshold(None if certificate is None and own is None else math.inf, _UNFAMILIAR)
    if own is not None:
        return Threshold(own, _unchecked(runner) + "The threshold is the caller's own.")
    if certificate is None:
        return Threshold(None, _unchecked(runner) + "The checkpoint has no certified threshold.")
    if caveat := caveat or _departure(runner, row, certificate.tasks):
        return Threshold(certificate.uncertified_threshold, caveat)
    return Threshold(certificate.threshold)


def is_unfamiliar(runner: Runner, row: Row) -> bool:
    certificate = runner.model.selfknow.certificate
    edge = certificate.familiar_up_to if certificate else 1
    return unfamiliarity(runner, row.record) > edge


def unfamiliarity(runner: Runner, record: Record) -> float:
    """Of a record that has been scored. Under a head that cannot tell, the column is not ours."""
    tells = getattr(runner.model.correctness_head, "familiarity", None) is not None
    return (record.get(UNFAMILIARITY) or 0) if tells else 0


def _unchecked(runner: Runner) -> str:
    """A sentence, if no real label has ever set the head's probabilities."""
    config = runner.model.selfknow
    source = config.results.get("gold_free")
    if not source or config.certificate or config.adapted_on:
        return ""
    return f"The head learnt from {_LEARNT_FROM[source]}, and a model can be consistently wrong. "


def _departure(runner: Runner, row: Row, certified: dict[str, TaskSettings]) -> str | None:
    """A sentence on how the row was asked otherwise than the held-out questions were."""
    kind = row.conversation.kind
    if (settings := certified.get(kind)) is None:
        return f"The threshold was certified for {' and '.join(certified)}, and this is {kind}."
    if not prompts_as(runner, row, settings):
        return "The threshold was certified under another prompt."
    if _thought_unasked(row, settings):
        return "The threshold was certified without thinking."
    if changed := changed_decoding(runner, row, settings):
        text, budgets = runner.text(row), (settings, row.request.settings)
        short = text.end - text.start < min(each.max_new_tokens for each in budgets)
        if short and row.record.get("finish_reason") == "stop":
            changed = [name for name in changed if name not in _BUDGETS]
    names = " and ".join(changed)
    return f"The threshold was certified under another {names}." if changed else None


def _thought_unasked(row: Row, settings: TaskSettings) -> bool:
    """A conversation can overrule the switch: SmolLM3 thinks at "/think" in its system turn."""
    record, off = row.record, settings.template_kwargs.get("enable_thinking") is False
    if not off or row.conversation.is_bare or format_of(record) != PLAIN:
        return False
    return bool(thinking_text(record.get("response") or "", row.request.prompt).strip())


def prompts_as(runner: Runner, row: Row, settings: TaskSettings) -> bool:
    """Whether the row's conversation is put to the model as `settings` would put it."""
    record, request = row.record, row.request
    if not (record.get("messages") or question_text(record).strip()):
        return False
    if request.messages is not None:
        alike = {"template_kwargs", "prefill"}.isdisjoint(
            changed_settings(request.settings, settings)
        )
        return alike and list(request.messages) == settings.messages(row.conversation)
    tokenizer = runner.tokenizer
    return bool(tokenizer.chat_template) and is_prompt_of(
        tokenizer, request.prompt, record, settings
    )


def changed_decoding(runner: Runner, row: Row, settings: TaskSettings) -> list[str]:
    """In what the row's decoding is not that of `settings`, as far as the context leaves room."""
    room = runner.decoder.context - len(row.request.prompt_ids)

    def fitted(asked: TaskSettings) -> TaskSettings:
        asked = replace(asked, temperature=0) if asked.top_k == 1 else asked
        return replace(asked, max_new_tokens=max(1, min(room, asked.max_new_tokens)))

    changed = changed_settings(fitted(row.request.settings), fitted(settings))
    return [name for name in changed if name in _DECODING]


def changed_settings(used: TaskSettings, own: TaskSettings) -> list[str]:
    """The names of the settings that differ and matter. Greedy decoding ignores the filters."""
    idle = () if used.temperature or own.temperature else ("top_p", "top_k", "min_p")
    theirs = asdict(used)
    return [
        name for name, value in asdict(own).items() if theirs[name] != value and name not in idle
    ]
