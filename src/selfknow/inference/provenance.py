"""Tell from their run files whether stored responses are a checkpoint's own."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from selfknow.data.readers import local_paths
from selfknow.errors import SelfKnowError
from selfknow.inference.decisions import changed_settings
from selfknow.inference.run_file import read_run
from selfknow.inference.runner import Runner
from selfknow.modeling.prompts import TaskSettings
from selfknow.options import DataOptions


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
    runner: Runner, runs: Mapping[Path, Mapping[str, Any]], tasks: Collection[str]
) -> str | None:
    """A sentence on the first run with another model, prompt or decoding than the checkpoint's."""
    model = runner.model
    for path, run in runs.items():
        name, revision = str(run.get("served_as") or run["model"]), run.get("revision")
        if not _is_own(runner, name, revision):
            at = f" at revision {revision}" if revision else ""
            return f"The run file of {path} says that another model wrote it: {name}{at}."
        if run.get("adapters", []) != model.weights_source.checksums:
            return f"The run file of {path} says that {name} wrote it with other adapters."
        for task in sorted(set(tasks) & set(run.get("tasks") or ())):
            try:
                used = TaskSettings(**run["tasks"][task])
            except TypeError as error:
                raise SelfKnowError(f"The run file of {path} is damaged ({error}).") from error
            if changed := changed_settings(used, model.task_settings(runner.tokenizer, task)):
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
