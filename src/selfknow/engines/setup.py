"""Turn a command's options into a runner."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import torch

from selfknow.chat.prompts import TaskSettings, switch_thinking
from selfknow.data.records import TASKS
from selfknow.engines.options import EngineOptions, ModelOptions, PromptOptions, VllmOptions
from selfknow.engines.runner import Runner
from selfknow.engines.vllm.arguments import require_vllm
from selfknow.engines.vllm.offline import OfflineEngine
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.jobs.journal import digest
from selfknow.modeling.loading import load_model, load_tokenizer, load_weightless
from selfknow.modeling.mapped import load_mapped

_DECODING = ("max_new_tokens", "answer_tokens", "temperature", "top_p", "top_k")


def open_runner(options: ModelOptions, **load: Any) -> Runner:
    processes.join()
    return Runner(*open_model(options, **load), batch_size=options.batch_size)


def open_model(options: ModelOptions, **load: Any) -> tuple[Any, Any]:
    """The model and its tokenizer. `load` goes to `load_model`."""
    load = {"revision": options.revision, **load}
    tokenizer = load_tokenizer(options.model, **load)
    device = options.device or processes.default_device()
    if device != "auto":
        _check_device(device)
    if device.startswith(("cuda", "auto")):
        # cuDNN keeps a plan for each shape, and decoding brings a new shape with each token.
        torch.backends.cuda.enable_cudnn_sdp(False)
    if options.dtype:
        load["dtype"] = options.dtype if options.dtype == "auto" else getattr(torch, options.dtype)
    if options.attn_implementation:
        load["attn_implementation"] = options.attn_implementation
    return load_model(options.model, **{"device_map": device, **load}), tokenizer


def open_weightless_runner(options: ModelOptions, **load: Any) -> Runner:
    tokenizer = load_tokenizer(options.model, revision=options.revision, **load)
    model = load_weightless(options.model, revision=options.revision, **load)
    return Runner(model, tokenizer, batch_size=options.batch_size)


def open_mapped_runner(options: VllmOptions, **load: Any) -> Runner:
    """For --engine vllm. The caller gives it its engine."""
    for name in ("device", "attn_implementation", "endpoint", "cache_gb", "chunk_tokens"):
        if getattr(options, name, None) is not None:
            raise SelfKnowError(
                f"--{name.replace('_', '-')} does not go with --engine vllm, which takes vLLM's "
                "own flags after `--`."
            )
    if processes.world_size() > 1:
        raise SelfKnowError("vLLM starts its own processes: give it `-- --data-parallel-size N`.")
    require_vllm()
    load = {"revision": options.revision, **load}
    model, tokenizer = load_mapped(options.model, **load), load_tokenizer(options.model, **load)
    return Runner(model, tokenizer, batch_size=options.batch_size)


def open_generating_runner(options: EngineOptions, *, signals: bool = True, **load: Any) -> Runner:
    """`open_runner`, with the options' prompts, decoding, seed and engine.

    If a server generates and no `signals` are wanted, no weights are loaded.
    """
    if options.engine == "vllm":
        runner = open_mapped_runner(options, **load)
        runner.engine = OfflineEngine(runner.model, runner.tokenizer, options)
        runner.identity = digest(runner.identity, runner.engine.precision)
    elif options.endpoint and not signals:
        processes.join()
        runner = open_weightless_runner(options, **load)
    else:
        runner = open_runner(options, **load)
    runner.seed = options.seed
    if getattr(options, "thinking_share", 0):
        thinker = Runner(runner.model, runner.tokenizer)
        override_tasks(thinker, replace(options, thinking=True))
        runner.thinking_tasks = thinker.tasks
    override_tasks(runner, options)
    if options.endpoint:
        from selfknow.engines.remote import RemoteEngine

        if runner.model.weights_source.changes and not options.endpoint_model:
            raise SelfKnowError(
                "This checkpoint's adapters change its backbone. Serve its export, and give "
                "--endpoint-model the name that the server has for it."
            )
        served = options.endpoint_model or runner.model.weights_source.id
        runner.engine = RemoteEngine(
            options.endpoint, served, runner.tokenizer, concurrency=options.concurrency
        )
        runner.engine_name = served
    elif options.endpoint_model:
        raise SelfKnowError("--endpoint-model needs --endpoint.")
    return runner


def override_tasks(runner: Runner, options: PromptOptions) -> None:
    """Lay the recipe's `tasks`, then the flags, over the runner's own settings."""
    recipe = options.tasks or {}
    for task in recipe.keys() - set(TASKS):
        raise SelfKnowError(f"tasks names the unknown task {task!r}: use {', '.join(TASKS)}.")
    if options.max_new_tokens is not None:
        runner.conversation_tokens = 0
    for task in TASKS:
        settings = own = runner.settings(task)
        try:
            settings = settings.changed(**recipe.get(task, {}))
        except TypeError as error:
            known = ", ".join(f.name for f in fields(TaskSettings))
            raise SelfKnowError(f"Bad setting in tasks.{task} ({error}). Use {known}.") from error
        if options.system_prompt is not None:
            settings = settings.changed(
                system_prompt=options.system_prompt, examples=[], instruction=""
            )
        if options.thinking is not None:
            examples = settings.examples
            settings = switch_thinking(settings, options.thinking, runner.tokenizer)
            if examples != own.examples:  # the recipe's own
                settings = replace(settings, examples=examples)
        given = {name: value for name in _DECODING if (value := getattr(options, name)) is not None}
        runner.tasks[task] = replace(settings, **given)


def _check_device(name: str) -> None:
    try:
        torch.empty(0, device=name)
    except (RuntimeError, AssertionError) as error:
        reason = str(error).partition("\n")[0]
        raise SelfKnowError(f"Cannot use the device {name!r}: {reason}") from error
