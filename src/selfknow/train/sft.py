"""Supervised training of a LoRA adapter with TRL, on batches that are planned beforehand.

A plan makes a run the same on any number of processes, and lets a batch hold one knowledge state.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, TypeVar

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn import functional as F
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer

from selfknow.chat.prompts import template_marks
from selfknow.data.records import Record
from selfknow.engines.likelihood import Predictions, predict
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.jobs.journal import digest
from selfknow.train.lora import StageConfig, add_lora, is_trained, save_adapter, trainer_arguments
from selfknow.train.running import drop_saves, on_one_device, run_trainer

log = logging.getLogger("selfknow")
_ANCHOR_TOKENS = 32


class Held(NamedTuple):
    """Tokens whose predictions are to stay those of the model without its adapter.

    Attributes:
        prompt, response: The text in which that model makes them, which may be another.
        pairs: Each such token's place among the example's `weights`, and in `response`.
    """

    prompt: list[int]
    response: list[int]
    pairs: list[tuple[int, int]]


@dataclass(frozen=True)
class Example:
    """`weights` are those of the loss on the last tokens of `ids`. Earlier tokens have none.

    Attributes:
        size: What it adds to the count by which a batch's loss is divided.
        state: Examples of different states never share a batch.
    """

    ids: list[int]
    weights: list[float]
    size: float
    state: int = 0
    held: Held | None = None


Batch = list[Example]
E = TypeVar("E", bound=Example)
Loss = Callable[[Any, Any, Batch], Tensor]
"""From the model, its DDP wrapper and some examples to the sum of their losses."""


def end_of_turn(runner: Runner) -> str:
    """The token with which the model stops, which in Gemma and Phi is not `eos_token`."""
    tokenizer, stops = runner.tokenizer, runner.model.end_tokens(runner.tokenizer)
    token = next((t for t in _closing(tokenizer) if t in stops), tokenizer.eos_token_id)
    return tokenizer.convert_ids_to_tokens(token)


@lru_cache(1)
def _closing(tokenizer: Any) -> list[int]:
    return template_marks(tokenizer, []).closing


def written_ids(runner: Runner, record: Record) -> list[int]:
    """A generated response's tokens, with the end of the turn unless it was cut off."""
    end = runner.tokenizer.convert_tokens_to_ids(end_of_turn(runner))
    return record["response_ids"] + [end] * (record["finish_reason"] == "stop")


def masked_example(
    runner: Runner, prompt: str, target: str, *spans: tuple[int, int, float]
) -> Example:
    """`target` after `prompt`, with loss on the tokens that overlap its spans of characters.

    Each span is a start, an end and a weight; a later one overrides an earlier. Offsets decide,
    so an earlier occurrence of the same words takes no loss. What follows the last is left out.
    """
    encoded = runner.tokenizer(target, add_special_tokens=False, return_offsets_mapping=True)
    weights = [
        next((w for start, end, w in reversed(spans) if first < end and last > start), 0.0)
        for first, last in encoded["offset_mapping"]
    ]
    weighted = [i for i, weight in enumerate(weights) if weight]
    start, end = weighted[0], weighted[-1] + 1
    ids = runner.encode(prompt) + encoded["input_ids"][:end]
    return Example(ids, weights[start:end], len(weighted))


def held_to(
    runner: Runner, example: E, target: str, spans: Sequence[tuple[int, int]], answer: Record
) -> E:
    """Hold each span of characters to the model's own `answer`, where their tokens are the same.

    `example` has a loss on all of `target`.
    """
    encoded = runner.tokenizer(target, add_special_tokens=False, return_offsets_mapping=True)
    matcher = SequenceMatcher(None, encoded["input_ids"], answer["response_ids"], autojunk=False)
    pairs, offsets = [], encoded["offset_mapping"]
    for start, end in spans:
        if inside := [i for i, (first, last) in enumerate(offsets) if first < end and last > start]:
            own, theirs, size = matcher.find_longest_match(inside[0], inside[-1] + 1)
            pairs += [(own + i, theirs + i) for i in range(size)]
    if not pairs:
        return example
    response = answer["response_ids"][: max(theirs for _, theirs in pairs) + 1]
    return replace(example, held=Held(runner.encode(answer["prompt"]), response, pairs))


def whole_turn(runner: Runner, prompt: str, answer: str) -> Example:
    """Loss on all of `answer`, and on the end of the turn."""
    target = answer + end_of_turn(runner)
    return masked_example(runner, prompt, target, (0, len(target), 1.0))


def as_written(runner: Runner, record: Record) -> Example:
    """Loss on every token of a generated response."""
    ids = written_ids(runner, record)
    return Example(runner.encode(record["prompt"]) + ids, [1.0] * len(ids), len(ids))


def anchor(runner: Runner, record: Record, weight: float) -> Example:
    """Hold a generated response as it was: only its start, since a long one swamps a batch."""
    prompt, ids = runner.encode(record["prompt"]), written_ids(runner, record)[:_ANCHOR_TOKENS]
    held = Held(prompt, ids, [(i, i) for i in range(len(ids))])
    return Example(prompt + ids, [weight] * len(ids), len(ids), held=held)


def within_length(examples: Sequence[Example], limit: int, name: str) -> list[Example]:
    """Cut examples to `limit` tokens, and drop those that keep none with a loss."""
    kept = []
    for example in examples:
        cut = max(len(example.ids) - limit, 0)
        weights = example.weights[: max(len(example.weights) - cut, 0)]
        if any(weights):
            size = example.size * len(weights) / len(example.weights)
            kept.append(replace(example, ids=example.ids[:limit], weights=weights, size=size))
    if not kept:
        needed = min(len(example.ids) - len(example.weights) for example in examples) + 1
        raise length_error(name, limit, needed)
    if dropped := len(examples) - len(kept):
        log.warning("%s: max_length cuts off %d of %d examples.", name, dropped, len(examples))
    return kept


def length_error(name: str, limit: int, needed: int) -> SelfKnowError:
    return SelfKnowError(
        f"{name}: a max_length of {limit} cuts off every supervised token, since the shortest "
        f"example needs {needed}. Raise --max-length, or the stage's max_length in the recipe."
    )


def plan_batches(examples: Sequence[Example], config: StageConfig, seed: int) -> list[Batch]:
    """In each epoch, every state's examples are shuffled into batches, and then all the batches.

    A state's remainder is dropped, unless it is all that the state has.
    """

    def epoch(number: int) -> list[Batch]:
        rng, batches = Random(f"{seed} {number}"), []
        for state in sorted({example.state for example in examples}):
            own = [example for example in examples if example.state == state]
            rng.shuffle(own)
            starts = range(0, max(len(own) - config.batch, 0) + 1, config.batch)
            batches += [own[start : start + config.batch] for start in starts]
        rng.shuffle(batches)
        return batches

    endless = (batch for number in count() for batch in epoch(number))
    return list(islice(endless, config.steps(len(epoch(0)))))


def weighted_cross_entropy(model: Any, wrapped: Any, examples: Batch) -> Tensor:
    return token_loss(model, wrapped, examples)[0]


def token_loss(model: Any, wrapped: Any, examples: Batch) -> tuple[Tensor, Predictions]:
    """The weighted cross-entropy, or for a held token the KL divergence; and the predictions."""
    held = [example.held for example in examples if example.held]
    if held:
        texts, starts = [h.prompt + h.response for h in held], [len(h.prompt) for h in held]
        with torch.no_grad(), model.disable_adapter():
            before = predict(model, texts, starts)
    starts = [len(example.ids) - len(example.weights) for example in examples]
    now = predict(model, [example.ids for example in examples], starts, wrapped=wrapped)
    losses = -torch.cat([*now.log_probs()])
    if pairs := _held_places(examples):
        own, theirs = torch.tensor(pairs, device=losses.device).T
        tables = now.table[now.rows[own]], before.table[before.rows[theirs]]
        moved = F.kl_div(*tables, reduction="none", log_target=True).sum(dim=-1)
        losses = losses.index_put((own,), moved)
    return losses @ losses.new_tensor([weight for e in examples for weight in e.weights]), now


def _held_places(examples: Batch) -> list[tuple[int, int]]:
    """`Held.pairs`, counted through the batch, less any that `within_length` has cut off."""
    pairs, own, theirs = [], 0, 0
    for example in examples:
        if held := example.held:
            pairs += [(own + i, theirs + j) for i, j in held.pairs if i < len(example.weights)]
            theirs += len(held.response)
        own += len(example.weights)
    return pairs


@dataclass
class SupervisedStage:
    """One adapter to train on the model of `runner`, which training uses up.

    Attributes:
        context: Whatever else decides the result, such as frozen adapters that `loss` switches on.
        snapshots: How many times to save the adapter on the way, at even fractions of the run.
        lora: Passed to PEFT's `LoraConfig`.
    """

    name: str
    runner: Runner
    examples: Sequence[Example]
    config: StageConfig
    loss: Loss = weighted_cross_entropy
    context: Any = None
    snapshots: int = 0
    lora: dict[str, Any] | None = None

    def train(self, work: Path, save_seconds: float | None = None) -> list[Path]:
        """The folders of the snapshots and, last, of the adapter. A finished one is not redone."""
        runner, config, seed = self.runner, self.config, self.runner.seed
        limit = min(config.max_length, runner.decoder.context)
        examples = within_length(self.examples, limit, self.name)
        batches = plan_batches(examples, config, seed)
        fractions = range(1, self.snapshots + 1)
        steps = sorted({len(batches) * i // (self.snapshots + 1) for i in fractions} - {0})
        key = digest(runner.identity, examples, config.essentials, seed, self.context, steps)
        folder = work / f"adapter-{key[:12]}"
        snapshots = {step: work / f"{folder.name}.step-{step}" for step in steps}
        folders = [*snapshots.values(), folder]
        if is_trained(self.name, *folders):
            return folders

        model = add_lora(runner.model, config, seed, **self.lora or {})
        passes = math.ceil(config.batch / config.micro_batch / processes.world_size())
        arguments = SFTConfig(
            **trainer_arguments(model, config, folder, seed),
            max_steps=len(batches),
            per_device_train_batch_size=1,
            gradient_accumulation_steps=passes,
            train_sampling_strategy="sequential",
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        trainer = _PlannedTrainer(model, arguments, runner.tokenizer, batches, self.loss)
        trainer.add_callback(_Snapshots(model, snapshots))
        run_trainer(trainer, self.name, save_seconds)
        save_adapter(model, folder)
        drop_saves(trainer)
        return folders


class _PlannedTrainer(SFTTrainer):
    """A row of its data set is the number of one pass: one process's part of one batch."""

    def __init__(
        self, model: Any, arguments: Any, tokenizer: Any, batches: list[Batch], loss: Loss
    ) -> None:
        self._batches, self._loss = batches, loss
        self._parts = arguments.gradient_accumulation_steps * processes.world_size()
        super().__init__(
            model,
            on_one_device(arguments, model.device),
            data_collator=lambda rows: rows[0],
            train_dataset=Dataset.from_dict({"number": range(len(batches) * self._parts)}),
            processing_class=tokenizer,
        )

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Tensor:
        step, part = divmod(inputs["number"], self._parts)
        batch = self._batches[step]
        mine = batch[part :: self._parts]
        # A process with no part must still meet the others. The trainer averages the parts.
        scale = bool(mine) * self._parts / sum(example.size for example in batch)
        return scale * self._loss(self.model, model, mine or batch[:1])

    def _send_telemetry(self) -> None:
        """Training sends nothing anywhere."""


class _Snapshots(TrainerCallback):
    def __init__(self, model: Any, folders: dict[int, Path]) -> None:
        self.model, self.folders = model, folders

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step in self.folders:
            save_adapter(self.model, self.folders[state.global_step])
