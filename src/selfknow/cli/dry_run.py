"""`selfknow dry-run`: check a run's settings against its model, with no weights and no data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from selfknow.train.footprint import Footprint
    from selfknow.train.lora import StageConfig

_QUESTIONS = 1000  # that defaults which follow the data are chosen for
_ANSWER = 64  # tokens of a supervised example


def train(options: Any) -> str:
    from selfknow.data.records import TASKS
    from selfknow.heads.signals import BackboneShape
    from selfknow.train.run import check_settings, new_head

    check_settings(options)
    runner, footprint = _open(options)
    spec = new_head(BackboneShape.of(runner.decoder.config), runner.tokenizer, options).spec
    parts = {}
    tasks = TASKS if options.data is None else options.tasks or [options.task or "trivia"]
    for task in tasks:
        parts[f"Writing {task}"] = footprint.writing(
            runner.settings(task), spec, options.batch_size
        )
        parts[f"Reading {task}"] = footprint.reading(runner.settings(task), spec)
    return _report(footprint, parts)


def fok(options: Any) -> str:
    from selfknow.fok.config import choose_config

    runner, footprint = _open(options)
    config = choose_config(options, runner.model.num_parameters(), _QUESTIONS, _QUESTIONS)
    stages = {"op_sft": config.op_sft, "kd_ft": config.kd_ft, "warm_up": config.warm_up}
    lengths = {"op_sft": config.op_sft.sample_tokens}
    return _tuning(runner, footprint, stages | {"fgpo": config.fgpo}, lengths)


def rlmf(options: Any) -> str:
    from selfknow.rlmf.config import choose_config

    runner, footprint = _open(options)
    config = choose_config(options, runner.model.num_parameters(), _QUESTIONS)
    lengths = {"sft": config.grpo.max_new_tokens}
    return _tuning(runner, footprint, {"sft": config.sft, "grpo": config.grpo}, lengths)


def _open(options: Any) -> tuple[Any, Footprint]:
    from selfknow.engines.setup import open_weightless_runner, override_tasks
    from selfknow.train.footprint import Footprint

    runner = open_weightless_runner(options, with_head=False)
    override_tasks(runner, options)
    return runner, Footprint(runner, options.dtype)


def _tuning(
    runner: Any, footprint: Footprint, stages: Mapping[str, StageConfig], lengths: Mapping[str, int]
) -> str:
    from selfknow.heads.signals import SignalSpec

    asked = runner.settings("trivia")
    parts = {"Answering": footprint.writing(asked, SignalSpec(), runner.batch_size)}
    for name, stage in stages.items():
        written = getattr(stage, "max_new_tokens", lengths.get(name, _ANSWER))
        texts = min(stage.micro_batch, stage.batch) * getattr(stage, "group", 1)
        if stage.epochs:
            parts[name] = footprint.tuning(stage, texts, written)
    return _report(footprint, parts)


def _report(footprint: Footprint, parts: Mapping[str, float]) -> str:
    sizes = {"Weights": footprint.weights} | {
        name: footprint.weights + n for name, n in parts.items()
    }
    sizes["Peak"] = max(sizes.values())
    lines = [f"  {name:<16}{size / 1e9:>7.1f} GB" for name, size in sizes.items()]
    return "\n".join(["The settings fit the model. Estimated memory, weights included:", *lines])
