"""What a run file says of who wrote the responses, and whether they are a checkpoint's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from selfknow.answering.decisions import changed_settings
from selfknow.chat.prompts import TaskSettings
from selfknow.data.readers import local_paths
from selfknow.data.records import Record, is_conversation
from selfknow.engines.engine import ReadingEngine
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.jobs.options import DataOptions
from selfknow.jobs.run_file import read_run


def describe_generation(runner: Runner, records: Sequence[Record]) -> dict[str, Any]:
    backbone = runner.model.weights_source
    tasks = sorted({record["task"] for record in records})
    chats = {"conversation_tokens": runner.conversation_tokens}
    local = "vllm" if isinstance(runner.engine, ReadingEngine) else "transformers"
    return {
        "model": backbone.id,
        "revision": backbone.revision,
        "adapters": backbone.checksums,
        "engine": "server" if runner.engine_name else local,
        "served_as": runner.engine_name or None,
        "seed": runner.seed,
        "tasks": {task: asdict(runner.settings(task)) for task in tasks},
        **(chats if any(map(is_conversation, records)) else {}),
    }


def describe_origin(runner: Runner, rows: Sequence[Row], data: Any) -> dict[str, Any]:
    """Call it before generating: `runner` is not credited with responses that came in `data`."""
    own = describe_generation(runner, [row.record for row in rows])
    if all(row.answered for row in rows):
        return {"tasks": own["tasks"]} | read_run(data)
    return own | {"mixed_responses": any(row.answered for row in rows)}


def generation_runs(options: DataOptions) -> dict[Path, dict[str, Any]]:
    """The run of each file in the data that records what wrote its responses."""
    runs = {path: read_run(path) for path in local_paths(options.data, options.columns)}
    return {path: run for path, run in runs.items() if run.get("model")}


def foreign_server(runner: Runner) -> str | None:
    """A sentence, if a server writes the responses and calls its model by another name."""
    if not runner.engine_name or _is_own(runner, runner.engine_name, None):
        return None
    own = runner.model.selfknow.backbone.id
    return f"The server's model is {runner.engine_name}, and the checkpoint's is {own}."


def foreign_origin(
    runner: Runner, runs: Mapping[Path, Mapping[str, Any]], stored: Sequence[Record]
) -> str | None:
    """A sentence on the first run with another model, prompt or decoding than the checkpoint's."""
    model, tasks = runner.model, {record["task"] for record in stored}
    chats = {record["task"] for record in stored if is_conversation(record)}
    for path, run in runs.items():
        name, revision = str(run.get("served_as") or run["model"]), run.get("revision")
        if not _is_own(runner, name, revision):
            at = f" at revision {revision}" if revision else ""
            return f"The run file of {path} says that another model wrote it: {name}{at}."
        if run.get("adapters", []) != model.weights_source.checksums:
            return f"The run file of {path} says that {name} wrote it with other adapters."
        for task in sorted(tasks & set(run.get("tasks") or ())):
            try:
                used = TaskSettings().changed(**run["tasks"][task])
            except TypeError as error:
                raise SelfKnowError(f"The run file of {path} is damaged ({error}).") from error
            changed = changed_settings(used, model.task_settings(runner.tokenizer, task))
            room = max(used.max_new_tokens, run.get("conversation_tokens", 0))
            if task in chats and room < runner.conversation_tokens:
                changed.append("the budget in a conversation")
            if changed:
                return (
                    f"The run file of {path} says that its {task} responses were written with "
                    f"other settings than the checkpoint's: {', '.join(changed)}."
                )
    return None


def _is_own(runner: Runner, name: str, revision: str | None) -> bool:
    # Folders move, and an export keeps only the last name of a local backbone.
    return any(
        Path(name).name == Path(backbone.id).name
        and len({revision, backbone.revision} - {None}) < 2
        for backbone in (runner.model.selfknow.backbone, runner.model.weights_source)
    )
