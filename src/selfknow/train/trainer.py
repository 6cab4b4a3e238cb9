"""Gradient descent on a head, with the transformers Trainer, on one process or under accelerate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Trainer, TrainingArguments

from selfknow.heads.signals import Signals
from selfknow.jobs import processes
from selfknow.jobs.journal import digest
from selfknow.train.examples import Examples
from selfknow.train.options import TrainOptions
from selfknow.train.running import (
    check_finite,
    drop_saves,
    on_one_device,
    quiet_arguments,
    run_trainer,
)

_SHORT = 8  # tokens


@dataclass(frozen=True)
class Schedule:
    """AdamW, with a tenth of the steps to warm up and then a cosine down to a tenth of the rate."""

    epochs: float
    learning_rate: float
    train_batch_size: int
    weight_decay: float = 0.0
    gradient_accumulation_steps: int = 1
    seed: int = 0

    def overridden(self, options: TrainOptions) -> Schedule:
        given = {name: getattr(options, name, None) for name in asdict(self)}
        return replace(self, **{name: value for name, value in given.items() if value is not None})


def train_by_gradient(
    module: nn.Module,
    logits: Callable[[Signals], Tensor],
    examples: Examples,
    indices: Sequence[int],
    schedule: Schedule,
    work: Path,
    weights: Tensor | None = None,
) -> None:
    """Train `module`'s parameters in place, so that `logits` predicts the labels of `indices`.

    `logits` gives [batch], or [batch, members] with `weights`, [examples, members], on each loss.
    A run that was killed goes on from its last save, if its rows and settings are the same.
    """
    rows = [(examples.keys[i], examples.cuts.get(i), examples.labels[i].item()) for i in indices]
    setting = digest(rows, asdict(schedule), repr(module), examples.spec, processes.world_size())
    folder = work / f"trainer-{setting[:12]}"

    def loss(batch: Sequence[int]) -> Tensor:
        scale = torch.ones(len(batch), 1) if weights is None else weights[list(batch)]
        z = logits(examples.signals(batch)).float().view_as(scale)
        y = examples.labels[list(batch), None].to(z).expand_as(z)
        return F.binary_cross_entropy_with_logits(z, y, scale.to(z)) * len(batch)

    device = examples.runner.decoder.device
    arguments = TrainingArguments(
        num_train_epochs=schedule.epochs,
        learning_rate=schedule.learning_rate,
        weight_decay=schedule.weight_decay,
        per_device_train_batch_size=schedule.train_batch_size,
        gradient_accumulation_steps=schedule.gradient_accumulation_steps,
        warmup_steps=0.1,
        lr_scheduler_type="cosine_with_min_lr",
        lr_scheduler_kwargs={"min_lr_rate": 0.1},
        seed=schedule.seed,
        **quiet_arguments(folder, device),
    )
    arguments = on_one_device(arguments, device)
    head = examples.runner.model.require_head().to(arguments.device)  # `module` may be a part
    module.requires_grad_(True)
    objective = _Objective(module, loss, examples)
    data: Any = list(indices)  # a list does for a data set
    trainer = Trainer(objective, arguments, lambda b: {"batch": b}, data)
    run_trainer(trainer, "Fitting")
    head.to(device).eval().requires_grad_(False)
    drop_saves(trainer)
    check_finite(module)


class _Objective(nn.Module):
    """A loss whose gradient is that of a batch's mean loss, summed a micro-batch at a time.

    DDP and DeepSpeed synchronise gradients through one `forward` and `backward` a step. So the sum
    is made out of their sight, and processes may differ in their number of micro-batches.

    Args:
        loss: The sum over some rows of `examples`.
    """

    def __init__(
        self, module: nn.Module, loss: Callable[[Sequence[int]], Tensor], examples: Examples
    ) -> None:
        super().__init__()
        self.trained, self.loss, self.examples = module, loss, examples

    def forward(self, batch: list[int]) -> dict[str, Tensor]:
        parameters = list(self.trained.parameters())

        def gradients(rows: Sequence[int]) -> tuple[Tensor, ...]:
            return torch.autograd.grad(self.loss(rows) / len(batch), parameters)

        # Responses of like length go together, or one long one would pad all the rest.
        groups = defaultdict(list)
        for i in batch:
            groups[(self.examples.response_length(i) // _SHORT).bit_length()].append(i)
        sums = [torch.zeros_like(parameter) for parameter in parameters]
        for group in groups.values():
            for parts in self.examples.micro_batches(gradients, group):
                for total, part in zip(sums, parts, strict=True):
                    total += part
        products = (
            p.flatten() @ total.flatten() for p, total in zip(parameters, sums, strict=True)
        )
        return {"loss": torch.stack(list(products)).sum()}
