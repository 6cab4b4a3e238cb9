"""GRPO on a LoRA adapter with TRL, sampling with our engine or vLLM, and scoring packed batches."""

from __future__ import annotations

import logging
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from trl import GRPOConfig, GRPOTrainer

from selfknow.engines.likelihood import predict
from selfknow.engines.runner import Row, Runner
from selfknow.engines.vllm.arguments import require_vllm
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.jobs.journal import digest
from selfknow.jobs.options import option
from selfknow.train.lora import (
    StageConfig,
    add_lora,
    is_trained,
    read_notes,
    save_adapter,
    trainer_arguments,
)
from selfknow.train.running import drop_saves, on_one_device, run_trainer
from selfknow.train.sft import written_ids
from selfknow.train.vllm_rollouts import TrlEngine, vllm_arguments

log = logging.getLogger("selfknow")
_STEPS_PER_ENTRY = 5

Reward = Callable[[list[Row]], list[tuple[float | None, bool]]]
"""From answered rows to each one's reward, None if it has none, and whether it is well-formed."""


@dataclass(kw_only=True)
class PolicyConfig(StageConfig):
    group: int = option("completions for each question", 8, least=2)
    kl: float = option("the weight of the KL loss", 0.01, least=0)
    temperature: float = option("of sampling", 1.0, least=0.01)
    top_p: float = option("of sampling", 1.0, least=0.001, most=1)
    top_k: int = option("of sampling; 0 is off", 0, least=0)
    min_p: float = option("of sampling", 0.0, least=0, most=1)
    max_new_tokens: int = option("the budget for a completion", 160, least=1)
    validation_share: float = option(
        "of the questions, held out to check that the stage helps", 0.0, least=0, most=0.5
    )
    use_vllm: bool = option("sample in vLLM, beside the trainer", False)
    vllm_memory: float = option("its share of each GPU's memory", 0.3, least=0.01, most=1)

    def __post_init__(self, *_: Any) -> None:
        super().__post_init__()
        if self.use_vllm:
            require_vllm("use_vllm")

    @property
    def essentials(self) -> dict[str, Any]:
        return {k: v for k, v in super().essentials.items() if "vllm" not in k}


def reinforce(
    name: str,
    runner: Runner,
    rows: Sequence[Row],
    reward: Reward,
    config: PolicyConfig,
    work: Path,
    *,
    context: Any,
    save_seconds: float,
    trainer: type[PolicyTrainer] | None = None,
    loss_type: str = "dapo",
) -> Path:
    """Train an adapter on `runner`'s model, which that uses up, and give its folder.

    `context` is whatever else decides the rewards. A finished adapter is not trained again. The
    default `loss_type` is a mean over the batch's tokens.
    """
    rows = _within_length(rows, config.max_length, name)
    asked = [(row.key, row.record) for row in rows]
    key = digest(runner.identity, asked, config.essentials, runner.seed, context)
    folder = work / f"adapter-{key[:12]}"
    if is_trained(name, folder):
        return folder

    # A step's completions are shared evenly among the processes and their passes.
    world, batch = processes.world_size(), min(config.batch, len(rows))
    trainer = trainer or PolicyTrainer
    each = batch * config.group // (world * trainer.twins) * trainer.twins
    if each * world != batch * config.group:
        raise SelfKnowError(
            f"{name}: {world} processes cannot share {batch} questions with {config.group} "
            f"completions each evenly{', in pairs' * (trainer.twins > 1)}. Change the stage's "
            "batch or group."
        )
    most = config.micro_batch * config.group
    size = max(size for size in range(1, min(each, most) + 1) if each % size == 0)
    longest = max(len(row.request.prompt_ids) for row in rows) + config.max_new_tokens
    vllm = vllm_arguments(runner, config.vllm_memory, longest) if config.use_vllm else {}
    model = add_lora(runner.model, config, runner.seed)
    arguments = GRPOConfig(
        # A save holds what was logged, and not what waits to be.
        **trainer_arguments(model, config, folder, runner.seed) | {"logging_steps": 1},
        max_steps=config.steps(len(rows) // batch),
        per_device_train_batch_size=size,
        gradient_accumulation_steps=each // size,
        num_generations=config.group,
        max_completion_length=config.max_new_tokens,
        temperature=config.temperature,
        top_p=config.top_p,
        top_k=config.top_k,
        min_p=config.min_p,
        beta=config.kl,
        loss_type=loss_type,
        pad_to_multiple_of=None,
        **vllm,
    )
    policy = trainer(model, arguments, runner, rows, reward, config)
    run_trainer(policy, name, save_seconds)
    if config.kl:
        model.delete_adapter("ref")  # TRL's copy of the adapter as it began
    save_adapter(model, folder, {"history": _history(policy.state.log_history)})
    drop_saves(policy)
    return folder


class PolicyTrainer(GRPOTrainer):
    """A prompt of its data set is the number of a row, which `_sample` looks up.

    Attributes:
        twins: So many rollouts in a row are sampled from one seed.
    """

    twins = 1

    def __init__(
        self,
        model: Any,
        arguments: Any,
        runner: Runner,
        rows: Sequence[Row],
        reward: Reward,
        config: PolicyConfig,
    ) -> None:
        self._runner, self._rows, self._reward, self._config = runner, rows, reward, config
        self._sampling = {n: getattr(config, n) for n in ("temperature", "top_p", "top_k", "min_p")}
        self._rewarded: list[tuple[float | None, bool]] = []
        self._completions: list[list[int]] = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You are using 'rollout_func'")
            super().__init__(
                model,
                self._rewards,
                on_one_device(arguments, model.device),
                Dataset.from_dict({"prompt": list(map(str, range(len(rows))))}),
                processing_class=runner.tokenizer,
                rollout_func=self._sample,
            )
        if config.use_vllm:
            runner.engine = TrlEngine(self.vllm_generation, runner)

    def _sample(self, prompts: list[str], _trainer: Any) -> dict[str, Any]:
        """Seeds follow the step and the place in it, so a resumed run draws the same."""
        runner, rows = self._runner, []
        for place, prompt in enumerate(prompts, start=processes.rank() * len(prompts)):
            row = self._rows[int(prompt)]
            budget = min(row.request.settings.max_new_tokens, self.max_completion_length)
            settings = replace(row.request.settings, max_new_tokens=budget, **self._sampling)
            seed = int(digest(runner.seed, self.state.global_step, place // self.twins)[:7], 16)
            request = replace(row.request, settings=settings, seed=seed)
            rows.append(Row(dict(row.record), request, ""))
        self.model.eval()  # no dropout; and gradient checkpointing would turn the cache off
        self._roll_out(rows)
        if not self.state.global_step and all(r.record["finish_reason"] == "length" for r in rows):
            log.warning(
                "Every completion of the first step was cut off, at %d tokens, so their rewards "
                "may not differ. Raise the stage's max_new_tokens.",
                budget,
            )
        self._rewarded = self._reward(rows)
        self._completions = [written_ids(runner, row.record) for row in rows]
        self.model.train()
        return {
            "prompt_ids": [row.request.prompt_ids for row in rows],
            "completion_ids": self._completions,
            "logprobs": None,
        }

    def _roll_out(self, rows: Sequence[Row]) -> None:
        whole = self.use_vllm and rows  # vLLM makes its own batches
        for batch in [range(len(rows))] if whole else self._runner.batches(rows):
            self._runner.run([rows[i] for i in batch], None)

    def _rewards(self, log_metric: Callable[[str, float], None], **_: Any) -> list[float | None]:
        rewards, valid = zip(*self._rewarded, strict=True)
        finite = [r if is_number(r) else None for r in rewards]
        log_metric("valid", sum(valid) / len(valid))
        log_metric("unrewarded", finite.count(None) / len(finite))
        return finite

    def _token_advantages(self) -> list[list[float]] | None:
        """For each token of this process's `_completions`; None leaves TRL's."""
        return None

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        batch = super()._generate_and_score_completions(inputs)
        if (own := self._token_advantages()) is not None:
            rows = list(map(batch["advantages"].new_tensor, own))
            batch["advantages"] = pad_sequence(rows, batch_first=True)
        return batch

    def _compute_loss(self, model: Any, inputs: Any) -> Any:
        if inputs["advantages"].dim() == 2:  # TRL has cut a pass's spare padding from all else
            width = inputs["completion_ids"].shape[1]
            inputs = inputs | {"advantages": inputs["advantages"][:, :width]}
        return super()._compute_loss(model, inputs)

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Tensor,
        attention_mask: Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        **_: Any,
    ) -> tuple[Tensor, Tensor, None]:
        """As TRL's, but packed, which computes each group's prompt once."""
        kept = attention_mask.bool()
        texts = [ids[mask].tolist() for ids, mask in zip(input_ids, kept, strict=True)]
        starts, size = kept[:, :-logits_to_keep].sum(dim=1).tolist(), batch_size or len(texts)
        log_probs: list[Tensor] = []
        entropies: list[Tensor] = []
        for i in range(0, len(texts), size):
            part = texts[i : i + size], starts[i : i + size]
            predicted = predict(self.model, *part, wrapped=model, temperature=self.temperature)
            log_probs += predicted.log_probs()
            entropies += predicted.entropies()

        def padded(rows: list[Tensor]) -> Tensor:
            written, values = kept[:, -logits_to_keep:], torch.cat(rows)
            return values.new_zeros(written.shape).masked_scatter(written, values)

        return padded(log_probs), padded(entropies), None

    def _send_telemetry(self) -> None:
        """Training sends nothing anywhere."""


def review_history(name: str, adapter: Path, warm_up: str) -> list[dict[str, float]]:
    """The adapter's history, with what went unscored logged. `warm_up` teaches the format."""
    if not (history := read_notes(adapter)["history"]):
        return history
    first, last = history[0]["valid"], history[-1]["valid"]
    cure = "" if last >= 0.5 else f" Give {warm_up} more epochs in the recipe."
    message = "%s: %.0f%% of sampled outputs were valid at first, and %.0f%% at last.%s"
    log.log(logging.WARNING if cure else logging.INFO, message, name, 100 * first, 100 * last, cure)
    if lost := sum(entry["unrewarded"] for entry in history) / len(history):
        log.warning("%s: %.1f%% of completions got no reward, and were left out.", name, 100 * lost)
    return history


def _within_length(rows: Sequence[Row], limit: int, name: str) -> list[Row]:
    kept = [row for row in rows if len(row.request.prompt_ids) <= limit]
    if not kept:
        raise SelfKnowError(f"{name}: every prompt is longer than its max_length of {limit}.")
    if len(kept) < len(rows):
        log.warning("%s: max_length leaves out %d long prompts.", name, len(rows) - len(kept))
    return kept


def _history(logs: Sequence[dict[str, Any]]) -> list[dict[str, float]]:
    """The means over each few steps."""
    steps, history = [entry for entry in logs if "valid" in entry], []
    for start in range(0, len(steps), _STEPS_PER_ENTRY):
        window = steps[start : start + _STEPS_PER_ENTRY]
        means = {"step": window[-1]["step"]}
        for name in ("reward", "valid", "unrewarded", "kl"):
            if values := [entry[name] for entry in window if is_number(entry.get(name))]:
                means[name] = fmean(values)
        history.append(means)
    return history


def is_number(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
