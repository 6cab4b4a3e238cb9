"""Stage 1, OP-SFT: teach facts by correcting the model's own responses where they first err."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

from selfknow.data.records import Record
from selfknow.engines.auxiliary import Chat, open_auxiliary
from selfknow.engines.auxiliary.local import LocalChat
from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.resumable import with_samples
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.fok.config import FokConfig
from selfknow.fok.evaluation.evaluator import FokEvaluator
from selfknow.fok.stages.correctors import (
    Correction,
    closed,
    correct_by_rule,
    corrector_prompt,
    gap_after,
    gold_text,
    read_correction,
)
from selfknow.jobs.batches import cached
from selfknow.labels.rules.statements import LEAD_IN
from selfknow.train.sft import (
    Example,
    SupervisedStage,
    anchor,
    as_written,
    end_of_turn,
    masked_example,
    whole_turn,
)

log = logging.getLogger("selfknow")
_CORRECTION_TOKENS = 192


def train_op_sft(
    evaluator: FokEvaluator, runner: Runner, config: FokConfig
) -> tuple[list[Path], dict[str, Any]]:
    """The folder of each knowledge state after the first, and what was counted."""
    sampled = _sample(evaluator, runner, config)
    wrong = [record for record in sampled if record["correct"] is False]
    if not wrong:
        raise SelfKnowError(
            f"None of the {len(sampled)} sampled responses was graded wrong, so there is nothing "
            "to teach. Give --data questions that the model cannot answer yet."
        )
    results = _correct(evaluator, runner, wrong, config.corrector)
    dropped = Counter(result for result in results if isinstance(result, str))
    examples = [
        correction_example(runner, record["prompt"], result, config.op_sft.supervise)
        for record, result in zip(wrong, results, strict=True)
        if isinstance(result, Correction)
    ]
    summary = "".join(f", {count} {reason}" for reason, count in dropped.items())
    log.info("Of %d wrong responses, %d are corrected%s.", len(wrong), len(examples), summary)
    if not examples:
        raise SelfKnowError(
            f"The corrector {config.corrector} corrected none of {len(wrong)} wrong "
            f"responses{summary}. Use a stronger one, or --corrector rule."
        )
    counts = {"responses": len(sampled), "corrections": len(examples), "dropped": dict(dropped)}
    anchors = round(config.op_sft.anchor * len(examples))
    if config.op_sft.supervise == "ending":
        examples += [as_written(runner, record) for record in sampled if record["correct"]]
    if anchors:
        auxiliary = evaluator.questions.auxiliary
        some = Random(runner.seed).sample(auxiliary, min(anchors, len(auxiliary)))
        rows = evaluator.generate(runner, some, None, "Anchors")
        held = [anchor(runner, row.record, config.op_sft.anchor_weight) for row in rows]
        examples += islice(cycle(held), anchors)
    stage = SupervisedStage("OP-SFT", runner, examples, config.op_sft, snapshots=config.states - 2)
    return stage.train(evaluator.work, evaluator.options.save_seconds), counts


def correction_example(runner: Runner, prompt: str, fix: Correction, supervise: str) -> Example:
    fix = fix._replace(prefix=gap_after(prompt) + fix.prefix)
    start = len(fix.prefix.rstrip(" "))  # a space may be a token of its own, as before digits
    if supervise == "replacement":
        end = len(fix.prefix + fix.replacement)
        return masked_example(runner, prompt, fix.target, (start, end, 1.0))
    target = fix.prefix + fix.ending + end_of_turn(runner) * fix.can_stop
    return masked_example(runner, prompt, target, (start, len(target), 1.0))


def _sample(evaluator: FokEvaluator, runner: Runner, config: FokConfig) -> list[Record]:
    sampler = copy(evaluator)
    sampler.answering = {
        task: replace(
            own,
            temperature=1.0,
            top_p=1.0,
            top_k=0,
            min_p=0.0,
            max_new_tokens=min(own.max_new_tokens, config.op_sft.sample_tokens),
        )
        for task, own in evaluator.answering.items()
    }
    records = with_samples(evaluator.questions.update, config.samples)
    return sampler.answers(runner, records, "Sampling")


def _correct(
    evaluator: FokEvaluator, runner: Runner, records: Sequence[Record], corrector: str
) -> list[Correction | str]:
    if corrector == "rule":
        return list(map(correct_by_rule, records))

    def start() -> Any:
        chat: Chat = LocalChat(runner.model, runner.tokenizer)
        if corrector != "self":
            chat = open_auxiliary(evaluator.options, "corrector")
        return partial(chat.reply, max_new_tokens=_CORRECTION_TOKENS, prefill="{")

    who = runner.identity if corrector == "self" else evaluator.auxiliary_version("corrector")
    prompts = list(map(corrector_prompt, records))
    replies = cached("Correcting", evaluator.work, who, prompts, start, runner.batch_size)
    return [read_correction(reply.value, r) for reply, r in zip(replies, records, strict=True)]


def plain_sft(evaluator: FokEvaluator, base: Checkpoint, config: FokConfig) -> Checkpoint:
    """The baseline: loss on every token of the gold answer, under OP-SFT's settings.

    Each question comes as often as OP-SFT samples it, so no fact is seen less than there.
    """
    runner = base.open()
    rows = evaluator.rows(runner, evaluator.questions.update)
    examples = [whole_turn(runner, row.request.prompt, _gold_turn(row)) for row in rows]
    stage = SupervisedStage("Plain SFT", runner, examples * config.samples, config.op_sft)
    return base.then("plain_sft", stage.train(evaluator.work, evaluator.options.save_seconds)[-1])


def _gold_turn(row: Row) -> str:
    """Worded as the prompt's examples are, so that the baseline need not unlearn a style."""
    shown = "".join(answer for _, answer in row.request.settings.examples[:1])
    lead, gold = LEAD_IN.search(shown), closed(gold_text(row.record))
    if gap := gap_after(row.request.prompt):  # the prompt has begun the answer
        return gap + gold
    return f"{shown[: lead.end()].rstrip()} {gold}" if lead else gold
