"""Run a transformers or TRL trainer: off standard output, saving by the clock, and resuming."""

from __future__ import annotations

import json
import shutil
import time
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from transformers import PrinterCallback, TrainerCallback

from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.jobs.options import SAVE_SECONDS
from selfknow.jobs.progress import progress


def quiet_arguments(folder: Path, device: torch.device) -> dict[str, Any]:
    """The training arguments that `run_trainer` expects. Saves go to `folder`."""
    return {
        "output_dir": str(folder),
        "use_cpu": device.type == "cpu",
        "save_strategy": "no",
        "save_total_limit": 2,
        "logging_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "remove_unused_columns": False,
        "dataloader_pin_memory": False,
        "ddp_find_unused_parameters": False,
    }


def on_one_device(arguments: Any, device: torch.device) -> Any:
    """Keep a trainer on the model's device, which may not be the first GPU.

    It also keeps it from DataParallel, which would split a packed batch or miss part of a head.
    """
    arguments._n_gpu = min(arguments.n_gpu, 1)
    if device.type == "cuda" and processes.world_size() == 1:
        arguments._setup_devices = device  # what its `device` gives
        torch.cuda.set_device(device)  # and accelerate takes the current one
    return arguments


def run_trainer(trainer: Any, description: str, save_seconds: float | None = None) -> None:
    """Train, from the last whole save if there is one."""
    if trainer.accelerator.num_processes != processes.world_size():
        raise SelfKnowError(
            f"{processes.world_size()} processes were launched, but the trainer sees "
            f"{trainer.accelerator.num_processes}."
        )
    trainer.remove_callback(PrinterCallback)
    interval = SAVE_SECONDS if save_seconds is None else save_seconds
    progress, folder = _ProgressAndSaves(description, interval), Path(trainer.args.output_dir)
    trainer.add_callback(progress)
    saves = filter(_is_whole, folder.glob("checkpoint-*"))
    latest = max(saves, key=lambda save: int(save.name.rpartition("-")[2]), default=None)
    try:
        trainer.train(resume_from_checkpoint=None if latest is None else str(latest))
    except (RuntimeError, SafetensorError) as error:  # how both libraries report a full disk
        if not progress.saving:
            raise
        raise save_error(folder, error) from error


def save_error(folder: Path, error: Exception) -> SelfKnowError:
    return SelfKnowError(
        f"Cannot save in {folder} ({error}). If the disk is full, free some space and run the "
        "command again."
    )


def _is_whole(save: Path) -> bool:
    """The state file is written last. The rest is checked for having been cut short since."""
    try:
        json.loads((save / "trainer_state.json").read_bytes())
        for path in save.rglob("*.safetensors"):
            safe_open(path, framework="pt")
    except (OSError, ValueError, SafetensorError):
        return False
    return all(map(zipfile.is_zipfile, [*save.glob("*.pt"), *save.glob("*.pth")]))


def drop_saves(trainer: Any) -> None:
    processes.barrier()
    if processes.rank() == 0:
        shutil.rmtree(trainer.args.output_dir, ignore_errors=True)


def check_finite(module: torch.nn.Module, rate: str = "--learning-rate") -> None:
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise SelfKnowError(f"Training gave NaN. Lower {rate}, or try --dtype float32.")


class _ProgressAndSaves(TrainerCallback):
    def __init__(self, description: str, save_seconds: float) -> None:
        self.description, self.save_seconds = description, save_seconds
        self.saving = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.saved = time.monotonic()
        self.bar = progress(
            desc=self.description,
            total=state.max_steps,
            initial=state.global_step,
            unit="step",
            disable=not state.is_world_process_zero,
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.update()
        if processes.on_first(lambda: time.monotonic() - self.saved > self.save_seconds):
            control.should_save, self.saving, self.saved = True, True, time.monotonic()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.saving = False

    def on_log(self, args: Any, state: Any, control: Any, **details: Any) -> None:
        shown = {k: v for k, v in details["logs"].items() if k in ("loss", "reward", "valid")}
        self.bar.set_postfix(shown, refresh=False)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.close()
