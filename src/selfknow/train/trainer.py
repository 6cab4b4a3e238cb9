"""Gradient descent on a head, with the transformers Trainer, on one process or under accelerate."""

from __future__ import annotations

import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm.auto import tqdm
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from selfknow.errors import SelfKnowError
from selfknow.heads.signals import Signals
from selfknow.inference import processes
from selfknow.inference.journal import digest
from selfknow.options import TrainOptions
from selfknow.train.examples import Examples

_SAVE_SECONDS = 300.0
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


def descend(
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

    def collate(batch: list[int]) -> dict[str, Any]:
        # Responses of like length go together, or one long one would pad all the rest.
        groups = defaultdict(list)
        for i in batch:
            groups[(examples.response_length(i) // _SHORT).bit_length()].append(i)
        batch = [i for group in groups.values() for i in group]
        return {
            "signals": [examples.signals(group).tensors() for group in groups.values()],
            "labels": examples.labels[batch],
            "weights": torch.ones(len(batch), 1) if weights is None else weights[batch],
        }

    device = examples.runner.model.model.device
    arguments = TrainingArguments(
        output_dir=str(folder),
        num_train_epochs=schedule.epochs,
        learning_rate=schedule.learning_rate,
        weight_decay=schedule.weight_decay,
        per_device_train_batch_size=schedule.train_batch_size,
        gradient_accumulation_steps=schedule.gradient_accumulation_steps,
        warmup_steps=0.1,
        lr_scheduler_type="cosine_with_min_lr",
        lr_scheduler_kwargs={"min_lr_rate": 0.1},
        seed=schedule.seed,
        use_cpu=device.type == "cpu",
        save_strategy="no",
        save_total_limit=2,
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        ddp_find_unused_parameters=False,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # DataParallel would not reach `logits`
    head = examples.runner.model.require_head().to(arguments.device)  # `module` may be a part
    module.requires_grad_(True)
    objective = _Objective(module, lambda tensors: logits(Signals(examples.spec, **tensors)))
    trainer = Trainer(
        objective, arguments, collate, _Indices(indices), callbacks=[_ProgressAndSaves()]
    )
    trainer.remove_callback(PrinterCallback)
    if trainer.accelerator.num_processes != processes.world_size():
        raise SelfKnowError(
            f"{processes.world_size()} processes were launched, but the trainer sees "
            f"{trainer.accelerator.num_processes}."
        )
    # The state file is written last, so it marks a save that is whole.
    saves = [state.parent for state in folder.glob("checkpoint-*/trainer_state.json")]
    latest = max(saves, key=lambda save: int(save.name.rpartition("-")[2]), default=None)
    trainer.train(resume_from_checkpoint=None if latest is None else str(latest))
    head.to(device).eval().requires_grad_(False)
    processes.barrier()
    if processes.rank() == 0:
        shutil.rmtree(folder, ignore_errors=True)
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise SelfKnowError("Training gave NaN. Lower --learning-rate, or try --dtype float32.")


class _Objective(nn.Module):
    """DDP synchronises gradients only through `forward`, so the loss is a module of its own."""

    def __init__(self, module: nn.Module, logits: Callable[[dict[str, Tensor]], Tensor]) -> None:
        super().__init__()
        self.trained, self.logits = module, logits

    def forward(
        self, signals: list[dict[str, Tensor]], labels: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        logits = torch.cat([self.logits(group) for group in signals]).float().view_as(weights)
        targets = labels[:, None].expand_as(logits)
        return {"loss": F.binary_cross_entropy_with_logits(logits, targets, weights)}


class _Indices(torch.utils.data.Dataset[int]):
    def __init__(self, indices: Sequence[int]) -> None:
        self.indices = indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: int) -> int:
        return self.indices[position]


class _ProgressAndSaves(TrainerCallback):
    """Saves by the clock, and shows a bar that, unlike the stock one, leaves stdout alone."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.saved = time.monotonic()
        self.bar = tqdm(
            desc="Fitting",
            total=state.max_steps,
            initial=state.global_step,
            unit="step",
            disable=not state.is_world_process_zero,
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.update()
        if processes.on_first(lambda: time.monotonic() - self.saved > _SAVE_SECONDS):
            control.should_save, self.saved = True, time.monotonic()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.close()
