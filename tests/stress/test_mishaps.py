"""Whatever befalls a long command, giving it again ends as an undisturbed run does.

SELFKNOW_KILLS=N kills each command at N of its writes, evenly spread.
"""

import functools
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
import tiny
from safetensors.torch import load_file
from stress.mishaps import run

import selfknow
from selfknow.jobs.folders import new_checkpoint

KILLS = int(os.environ.get("SELFKNOW_KILLS", 1))
COMMANDS = ["generate", "score", "train", "evaluate", "calibrate", "export"]
COMMANDS += ["fok run", "rlmf sft", "rlmf grpo", "rlmf run"]


@pytest.fixture(scope="module")
def arguments(shallow, checkpoint, stating, tmp_path_factory):
    inputs = tmp_path_factory.mktemp("inputs")
    grader = f"{tiny.__file__}:coin_grader"
    asked = {"data": tiny.questions(24), "grader": grader, "max_new_tokens": 3, "batch_size": 8}
    graded = {"model": checkpoint, "data": tiny.graded_records(40, seed=1), "batch_size": 8}
    tuned = {"model": shallow, "save_seconds": 0}
    recipes = {
        "generate": asked | {"model": shallow, "samples": 2},
        "score": graded,
        "train": asked | {"model": shallow, "head_settings": {"parameters": 20_000}},
        "evaluate": asked | {"model": checkpoint, "max_new_tokens": 8},
        "calibrate": graded | {"max_error": 0.9},
        "export": graded,
        "fok run": tiny.fok_settings(grader=grader, **tuned),
        "rlmf sft": asked | tuned | {"limit": 4, "references": 2, "sft": {"max_steps": 3}},
        "rlmf grpo": tiny.rlmf_settings() | tuned | {"model": stating},
    }
    recipes["rlmf sft"]["grpo"] = {"max_new_tokens": 96}
    recipes["rlmf run"] = recipes["rlmf grpo"] | {"sft": {"max_steps": 2, "learning_rate": 1e-6}}

    def of(command):
        recipe = recipes[command] | {"device": "cpu"}
        recipe["data"] = tiny.write_jsonl(inputs / f"{command}.jsonl", recipe["data"])
        (inputs / f"{command}.yaml").write_text(json.dumps(recipe, default=str))
        return [*command.split(), "--config", inputs / f"{command}.yaml", "--out", "out"]

    return of


@pytest.fixture(scope="module")
def undisturbed(arguments, tmp_path_factory):
    """Gives a command's folder after a whole run, and how many writes it made."""

    @functools.cache
    def of(command):
        folder = tmp_path_factory.mktemp("undisturbed")
        ending = run(folder, arguments(command))
        assert ending.status == 0, ending.said
        return folder, ending.writes

    return of


def leaves(value):
    if isinstance(value, dict):
        value = [part for key, part in value.items() if not re.search("seconds|cost", key)]
    return [leaf for part in value for leaf in leaves(part)] if isinstance(value, list) else [value]


def result(folder):
    """Each file's name and values, but for timings and the report that shows them."""
    out, found = folder / "out", []
    for path in sorted(filter(Path.is_file, (out, *out.rglob("*")))):
        found.append(str(path.relative_to(out)))
        if path.suffix == ".safetensors":
            found += [t.double().square().sum().item() for _, t in sorted(load_file(path).items())]
        elif path.name in ("config.json", "metrics.json"):
            found += leaves(json.loads(path.read_bytes()))
        elif path == out or path.suffix == ".jsonl":
            found += leaves(tiny.read_jsonl(path))
    return found


def assert_recovers(folder, arguments, expected, rounding=0):
    """Rows that are redone in other batches than at first may differ by `rounding`."""
    again = run(folder, arguments)
    assert again.status == 0, again.said
    near = functools.partial(pytest.approx, rel=rounding, abs=rounding)
    assert result(folder) == [near(x) if type(x) is float else x for x in result(expected)]
    assert sorted(os.listdir(folder)) == sorted(os.listdir(expected))
    return again


@pytest.mark.parametrize("command", COMMANDS)
def test_a_kill(command, arguments, undisturbed, tmp_path):
    expected, writes = undisturbed(command)
    for write in sorted({1 + writes * i // (KILLS + 1) for i in range(1, KILLS + 1)}):
        folder = tmp_path / str(write)
        assert run(folder, arguments(command), killed_at=write).status == -signal.SIGKILL
        whole = result(folder) == result(expected)  # killed while it cleared its work away
        again = assert_recovers(folder, arguments(command), expected)
        if write > writes // 2 and command != "export" and not whole:
            assert re.search("already (done|trained)", again.said), again.said


@pytest.mark.parametrize("command", ["train", "fok run"])
def test_a_resume_with_other_settings_owes_nothing_to_the_first_try(
    command, arguments, undisturbed, tmp_path
):
    expected, writes = undisturbed(command)
    other = ["--seed", 1, "--max-new-tokens", 2]
    killed = run(tmp_path, arguments(command) + other, killed_at=writes // 2)
    assert killed.status == -signal.SIGKILL
    assert_recovers(tmp_path, arguments(command), expected, 1e-3)


@pytest.mark.parametrize(
    ("command", "largest_file"),
    [("generate", 3000), ("train", 20_000), ("evaluate", 100_000), ("fok run", 20_000)],
)
def test_a_full_disk(command, largest_file, arguments, undisturbed, tmp_path):
    full = run(tmp_path, arguments(command), largest_file=largest_file)
    assert (full.status, "Traceback" in full.said) == (2, False), full.said
    assert re.search("selfknow: error: .*(File too large|disk is full)", full.said)
    assert_recovers(tmp_path, arguments(command), undisturbed(command)[0], 1e-3)


@pytest.mark.parametrize("command", ["train", "evaluate", "fok run"])
def test_every_cached_file_cut_in_half(command, arguments, undisturbed, tmp_path):
    expected, _ = undisturbed(command)
    work = shutil.copytree(expected / "out.work", tmp_path / "out.work")
    for path in work.rglob("*"):
        if path.is_file():
            os.truncate(path, path.stat().st_size // 2)
    assert_recovers(tmp_path, arguments(command), expected, 1e-3)


def test_two_runs_cannot_write_one_checkpoint(checkpoint, tmp_path):
    with new_checkpoint(tmp_path / "out", "export") as folder:
        (folder / "first").touch()
        second = run(tmp_path, ["export", "--model", checkpoint, "--out", "out"])
    assert (second.status, "Another run is writing" in second.said) == (2, True)
    assert (os.listdir(tmp_path), (tmp_path / "out" / "first").exists()) == (["out"], True)


@pytest.mark.parametrize("out", ["in.jsonl", "out.jsonl"])
def test_a_kill_at_any_write_over_earlier_records(out, tmp_path):
    def start(name):
        (folder := tmp_path / name).mkdir()
        tiny.write_jsonl(folder / "in.jsonl", [r | {"correct": None} for r in rows])
        selfknow.grade(data=rows[:2], out=folder / "out.jsonl")
        return folder

    rows, command = tiny.graded_records(4), ["grade", "--data", "in.jsonl", "--out", out]
    whole = start("whole")
    for write in range(1, run(whole, command).writes + 1):
        folder = start(str(write))
        assert run(folder, command, killed_at=write).status == -signal.SIGKILL
        selfknow.grade(data=folder / "in.jsonl", out=folder / out)
        assert (folder / out).read_bytes() == (whole / out).read_bytes()
        assert sorted(os.listdir(folder)) == sorted(os.listdir(whole))
