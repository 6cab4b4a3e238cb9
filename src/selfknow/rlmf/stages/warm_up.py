"""The SFT warm-up: the model's own plain answers, each sentence tagged with its consistency."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, NamedTuple

import torch

from selfknow.chat.prompts import TaskSettings
from selfknow.chat.replies import last_box
from selfknow.chat.sentences import Sentence, write_sentences
from selfknow.data.records import Record
from selfknow.engines.checkpoints import Checkpoint
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.labels.agreement import Case
from selfknow.rlmf.config import WarmUpConfig
from selfknow.rlmf.evaluation.evaluator import RlmfEvaluator, finished_sentences, spoken
from selfknow.rlmf.stages.confidence import (
    Digit,
    WithDigits,
    centre,
    regression_loss,
    solve_confidence,
    tenths_tokens,
)
from selfknow.train.sft import (
    Example,
    Loss,
    SupervisedStage,
    end_of_turn,
    held_to,
    masked_example,
    weighted_cross_entropy,
)

log = logging.getLogger("selfknow")
_LENGTHS = ("Answer in {n} {s}.", "Use at most {n} {s}.", "Keep your reply to about {n} {s}.")
_OPENING, _CLOSING = len("<sentence> "), len(" </confidence>")


class Target(NamedTuple):
    question: int
    sentences: list[Sentence]
    answer: Record


def warm_up(
    evaluator: RlmfEvaluator,
    checkpoint: Checkpoint,
    records: Sequence[Record],
    tagged: TaskSettings,
    config: WarmUpConfig,
    max_sentences: int | None,
) -> tuple[Checkpoint, dict[str, Any]]:
    runner, rng = checkpoint.open(), Random(evaluator.options.seed)
    loss: Loss = weighted_cross_entropy
    if config.spread:
        loss = partial(regression_loss, tenths_tokens(runner), config.spread)
    targets = _targets(evaluator, runner, records, config.responses, max_sentences)
    targets = _within_budget(runner, targets, tagged.max_new_tokens)
    asked = [records[target.question] for target in targets]
    if config.length_instruction:
        asked = [
            _with_length(r, len(t.sentences), rng) for r, t in zip(asked, targets, strict=True)
        ]
    prompts = [row.request.prompt for row in evaluator.rows(runner, asked, tagged)]
    weights = _confidence_weights(targets, config)
    questions = sorted({target.question for target in targets})
    held = set(rng.sample(questions, int(config.validation_share * len(questions))))
    examples = [
        (target.question, tagged_example(runner, prompt, target, weights, config))
        for prompt, target in zip(prompts, targets, strict=True)
    ]
    fitted: list[Example] = [example for question, example in examples if question not in held]
    validation: list[Example] = [replace(e, held=None) for q, e in examples if q in held]

    epochs = min(math.ceil(config.epochs), 10) if validation else 1
    stage = SupervisedStage("SFT", runner, fitted, config, loss, snapshots=epochs - 1)
    folders = stage.train(evaluator.work, evaluator.options.save_seconds)
    del runner, stage
    counts: dict[str, Any] = {"examples": len(fitted), "agreement": evaluator.agreement_name}
    best = folders[0]
    if len(folders) > 1:
        losses = counts["validation_loss"] = processes.on_first(
            lambda: [_loss(checkpoint.then("sft", f), validation, loss) for f in folders]
        )
        log.info("Validation loss through the warm-up: %s.", ", ".join(f"{x:.3f}" for x in losses))
        best = folders[losses.index(min(losses))]
    checkpoint = checkpoint.then("sft", best)
    if config.spread and evaluator.options.probe:
        whole = [(question, e) for question, e in examples if len(e.ids) <= config.max_length]
        if probe := solve_confidence(checkpoint.open(), evaluator.work, whole, config.spread):
            checkpoint = checkpoint.then("confidence_probe", probe)
    return checkpoint, counts


def tagged_example(
    runner: Runner,
    prompt: str,
    taught: Target,
    weights: dict[int, float],
    config: WarmUpConfig,
) -> WithDigits:
    """`weights` are those of the loss on a confidence, by its fifth."""
    stated = sentences = taught.sentences
    if config.spread:
        stated = [Sentence(s.text, centre(s.confidence or 0)) for s in sentences]
    target = write_sentences(stated) + end_of_turn(runner)
    encoded = runner.tokenizer(target, add_special_tokens=False)
    spans, words, digits = [(0, len(target), 1.0)], [], []
    for count, sentence in enumerate(sentences):
        start = len(write_sentences(stated[:count])) + _OPENING
        end = len(write_sentences(stated[: count + 1])) - _CLOSING
        words.append((start, start + len(sentence.text)))
        spans.append((*words[-1], config.answer_weight))
        weight, tenths = weights[_fifth(sentence)], end - 2
        if config.spread:
            spans.append((tenths, tenths + 1, 0.0))
            index = len(runner.encode(prompt)) + encoded.char_to_token(tenths)
            digits.append(Digit(index, sentence.confidence or 0, weight))
        else:
            spans.append((end - len("0.00"), end, weight))
    masked = masked_example(runner, prompt, target, *spans)
    example = WithDigits(masked.ids, masked.weights, masked.size, digits=tuple(digits))
    return held_to(runner, example, target, words, taught.answer) if config.hold else example


def _targets(
    evaluator: RlmfEvaluator,
    runner: Runner,
    records: Sequence[Record],
    responses: int,
    most: int | None,
) -> list[Target]:
    groups = evaluator.sample(runner, records, None, 1 + evaluator.references, "Sampling")
    cases = {
        (question, i): Case.of(
            records[question],
            _kept(finished_sentences(row), most),
            [spoken(other) for other in group if other is not row],
        )
        for question, group in enumerate(groups)
        for i, row in enumerate(group[:responses])
    }
    found = zip(cases.items(), evaluator.intrinsic(list(cases.values())), strict=True)
    targets = [
        Target(question, list(map(Sentence, case.sentences, values)), groups[question][i].record)
        for ((question, i), case), values in found
        if values and None not in values
    ]
    if not targets:
        raise SelfKnowError(
            f"None of {len(cases)} answers has a sentence with a consistency, so there is nothing "
            "to warm up on. Either the answers are empty, or the --agreement judge failed."
        )
    if left := len(cases) - len(targets):
        log.warning("%d of %d answers are empty or unjudged, and are left out.", left, len(cases))
    return targets


def _kept(sentences: list[str], most: int | None) -> list[str]:
    """The first few; or the last, if only they hold a boxed answer."""
    if most and any(map(last_box, sentences[most:])):
        return list(filter(last_box, sentences))[-most:]
    return sentences[:most]


def _within_budget(runner: Runner, targets: list[Target], budget: int) -> list[Target]:
    """A longer target would teach the model to write what `ask` cuts off."""
    kept = [t for t in targets if len(runner.encode(write_sentences(t.sentences))) < budget]
    cure = "Raise grpo's max_new_tokens, or lower its max_sentences."
    if not kept:
        raise SelfKnowError(f"With its tags, every answer takes {budget} tokens or more. {cure}")
    if left := len(targets) - len(kept):
        log.warning("%d of %d answers are too long, and are left out. %s", left, len(targets), cure)
    return kept


def _with_length(record: Record, count: int, rng: Random) -> Record:
    wording = rng.choice(_LENGTHS).format(n=count, s="sentence" + "s" * (count > 1))
    return record | {"question": f"{record['question']} {wording}"}


def _fifth(sentence: Sentence) -> int:
    return min(int(5 * (sentence.confidence or 0) + 1e-9), 4)


def _confidence_weights(targets: Sequence[Target], config: WarmUpConfig) -> dict[int, float]:
    """They average `confidence_weight` over the sentences."""
    counts = Counter(_fifth(sentence) for target in targets for sentence in target.sentences)
    scale = counts.total() / sum(n ** (1 - config.balance) for n in counts.values())
    return {b: config.confidence_weight * scale * n**-config.balance for b, n in counts.items()}


@torch.no_grad()
def _loss(checkpoint: Checkpoint, examples: list[Example], loss: Loss) -> float:
    model = checkpoint.open().model
    parts = (examples[start : start + 8] for start in range(0, len(examples), 8))
    total = sum(loss(model, model, part).item() for part in parts)
    return total / sum(example.size for example in examples)
