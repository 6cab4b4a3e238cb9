import json
import logging
import re
import shutil
from pathlib import Path

import pytest
import tiny
import torch
import yaml
from safetensors.torch import load_file

import selfknow
from selfknow import SelfKnowError
from selfknow.engines.runner import Runner
from selfknow.train import run, running, trainer

RECIPES = Path(__file__).parents[2] / "recipes"
SMALL = {"head_settings": {"parameters": 20_000}, "max_new_tokens": 4}
SMALL_GNOSIS = {"grid": 8, "positions": 12}
RED_AND_BLUE = ["What colour is box number 900?"] * 2, ["The answer is red.", "The answer is blue."]


@pytest.fixture
def rows_run(monkeypatch):
    """How many rows the backbone has been given, batch by batch."""
    counts, original = [], Runner.run
    monkeypatch.setattr(
        Runner,
        "run",
        lambda self, rows, spec: counts.append(len(rows)) or original(self, rows, spec),
    )
    return counts


def head_of(folder):
    return load_file(folder / "head.safetensors")


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_learns_from_graded_records(checkpoint_of, family):
    red, blue = selfknow.load(checkpoint_of(family)).score(*RED_AND_BLUE)
    assert red > 0.6 > 0.4 > blue


def test_the_backbone_runs_once_and_a_refit_reads_the_cache(backbone, tmp_path, rows_run, caplog):
    job = {"model": backbone, "data": tiny.questions(), "grader": tiny.coin_grader, **SMALL}
    with caplog.at_level(logging.INFO, "selfknow"):
        first = head_of(selfknow.fit(**job, out=tmp_path / "out", cache="all"))
    assert sum(rows_run) == 24
    promised = float(re.search(r"at most ([\d.]+) MB of disk", caplog.text)[1]) * 1e6
    (shard,) = (tmp_path / "out.work").rglob("*.safetensors")
    assert promised == pytest.approx(shard.stat().st_size, rel=0.15)

    torch.testing.assert_close(head_of(selfknow.fit(**job, out=tmp_path / "out")), first)
    selfknow.fit(
        **job | {"head_settings": SMALL_GNOSIS}, out=tmp_path / "out", head="gnosis-hidden"
    )
    assert sum(rows_run) == 24

    shard.write_bytes(shard.read_bytes()[:-50])
    selfknow.fit(**job, out=tmp_path / "out")
    assert sum(rows_run) == 48


def test_a_cache_is_not_used_for_another_backbone(tmp_path, rows_run):
    for seed in (0, 1):
        backbone = tiny.save_backbone(tmp_path / "backbone", seed=seed)
        selfknow.fit(model=backbone, data=tiny.graded_records(20), out=tmp_path / "out", **SMALL)
    assert sum(rows_run) == 40


def test_the_backbone_in_the_loop_gives_the_head_that_the_cache_gives(
    backbone, tmp_path, monkeypatch
):
    monkeypatch.setattr("selfknow.train.examples._MEMORY_BYTES", 0)
    job = {"model": backbone, "data": tiny.graded_records(), **SMALL}
    cached = selfknow.fit(**job, out=tmp_path / "cached")
    looped = selfknow.fit(**job, out=tmp_path / "looped", cache="none")
    assert not list(tmp_path.glob("looped.work/**/*.safetensors"))
    expected = selfknow.load(cached).score(*RED_AND_BLUE)
    assert selfknow.load(looped).score(*RED_AND_BLUE) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("head", ["gnosis", "gnosis-hidden"])
def test_gnosis_heads_learn(backbone, tmp_path, head):
    """They average over the whole text, so these responses repeat the word that matters."""
    data = [row | {"response": row["response"][13:-1] * 30} for row in tiny.graded_records(40)]
    out = selfknow.fit(
        model=backbone,
        data=data,
        out=tmp_path / "out",
        head=head,
        head_settings=SMALL_GNOSIS,
        epochs=6,
        learning_rate=2e-4,
        train_batch_size=8,
        system_prompt="Hm.",
    )
    sk = selfknow.load(out)
    assert (sk.model.correctness_head.attention is None) == (head == "gnosis-hidden")
    red, blue = sk.score(["What colour?"] * 2, [" red" * 30, " blue" * 30])
    assert red > blue + 0.2


def test_a_fit_that_is_killed_resumes_to_the_same_head(backbone, tmp_path, monkeypatch):
    job = {"model": backbone, "data": tiny.graded_records(20), "head": "gnosis-hidden"}
    job |= {"head_settings": SMALL_GNOSIS, "train_batch_size": 6}
    expected = head_of(selfknow.fit(**job, out=tmp_path / "whole"))
    steps, forward = [], trainer._Objective.forward

    def dying(self, batch):
        steps.append(None)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return forward(self, batch)

    monkeypatch.setattr(running, "SAVE_SECONDS", 0)
    monkeypatch.setattr(trainer._Objective, "forward", dying)
    with pytest.raises(KeyboardInterrupt):
        selfknow.fit(**job, out=tmp_path / "killed")
    assert not (tmp_path / "killed").exists()
    torch.testing.assert_close(head_of(selfknow.fit(**job, out=tmp_path / "killed")), expected)
    assert len(steps) == 6 + 1


def test_calibration_rows_are_untouched_by_rebalancing_and_share_no_question(
    backbone, tmp_path, monkeypatch
):
    seen = {}
    calibrate, train_by_gradient = run.calibrate_head, run.train_by_gradient
    monkeypatch.setattr(
        run,
        "train_by_gradient",
        lambda *a: seen.update(fit=a[2].questions(a[3])) or train_by_gradient(*a),
    )
    monkeypatch.setattr(
        run, "calibrate_head", lambda *a: seen.update(held=a[1].questions(a[2])) or calibrate(*a)
    )
    data = [
        {"question": spell(f"Box {i}?"), "response": f"It is {n}.", "correct": n == 0, "task": task}
        for i, task in enumerate(["trivia", "math"] * 10)
        for n, spell in enumerate((str, str.upper, str.lower, str))
    ]
    out = selfknow.fit(
        model=backbone,
        data=data,
        out=tmp_path / "out",
        rebalance="downsample",
        head="gnosis-hidden",
        head_settings=SMALL_GNOSIS,
        calibration_share=0.2,
    )
    block = selfknow.load_model(out).selfknow
    assert not set(seen["fit"]) & set(seen["held"])
    assert (len(seen["fit"]), len(seen["held"])) == (16 * 2, 4 * 4)
    assert block.results["held_out"]["accuracy"] == 0.25
    assert set(block.tasks) == {"trivia", "math"}


def test_a_head_keeps_the_prompt_that_its_records_were_generated_with(backbone, tmp_path):
    records = tmp_path / "records.jsonl"
    selfknow.generate(
        model=backbone,
        data=tiny.questions(),
        grader=tiny.coin_grader,
        out=records,
        system_prompt="Arr!",
        max_new_tokens=3,
    )
    sk = selfknow.load(
        selfknow.fit(
            model=backbone, data=records, out=tmp_path / "out", head_settings={"parameters": 20_000}
        )
    )
    first = tiny.read_jsonl(records)[0]
    assert sk.model.build_prompt(sk.tokenizer, first["question"]) == first["prompt"]


def test_a_rounded_head_is_half_the_size_and_calibrated_as_stored(backbone, checkpoint, tmp_path):
    data = tiny.graded_records()
    out = selfknow.fit(model=backbone, data=data, out=tmp_path / "out", round_head=True, epochs=1)
    sizes = [(folder / "head.safetensors").stat().st_size for folder in (out, checkpoint)]
    assert sizes[0] < 12e6
    assert sizes[0] == pytest.approx(sizes[1] / 2, rel=0.02)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": [row | {"correct": True} for row in tiny.graded_records()]}, "only one class"),
        ({"data": tiny.questions(4)}, "only one class: 0 right and 4 wrong"),
        ({"data": [{"question": "Why?"}], "labels": "gold"}, "No row has gold"),
        ({"calibration_share": 1}, "calibration_share"),
        ({"head_settings": {"colour": 1}}, "head_settings"),
        ({"head_settings": {"attention_layers": [6]}}, "layers past"),
        ({"tasks": {"trivia": {"top_p": 2}}}, "top_p"),
        ({"tasks": {"trivia": {"max_new_tokens": 4.5}}}, "whole numbers"),
        ({"epochs": 0}, "epochs must be at least"),
        ({"seed": 2**32}, "seed must be at most"),
        ({"attn_implementation": "abacus"}, "abacus"),
        ({"out": None}, "--out is required"),
    ],
)
def test_bad_input_is_named_and_writes_no_checkpoint(backbone, tmp_path, change, cause):
    job = {"model": backbone, "data": tiny.graded_records(), "out": tmp_path / "out", **SMALL}
    with pytest.raises(SelfKnowError, match=cause):
        selfknow.fit(**job | change)
    assert not (tmp_path / "out").exists()


def test_a_folder_that_holds_something_else_is_refused_before_any_work(backbone, rows_run):
    with pytest.raises(SelfKnowError, match="not part of a selfknow checkpoint"):
        selfknow.fit(model=backbone, data=tiny.graded_records(), out=backbone)
    assert not rows_run


def test_a_cache_that_cannot_fit_is_refused_before_any_work(
    backbone, tmp_path, monkeypatch, rows_run
):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(SelfKnowError, match="--cache none"):
        selfknow.fit(model=backbone, data=tiny.graded_records(), out=tmp_path / "out")
    assert not rows_run


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("gnosis/*.yaml")), ids=lambda p: p.stem)
def test_recipes_run_with_a_tiny_model_and_local_rows(backbone_of, tmp_path, recipe):
    settings = yaml.safe_load(recipe.read_text())
    rows = tiny.write_jsonl(tmp_path / "rows.jsonl", tiny.questions(8))
    out = selfknow.fit(
        config=recipe,
        model=backbone_of("gpt_oss" if "gpt-oss" in settings["model"] else "qwen3"),
        data=[{"path": rows, "task": source["task"]} for source in settings["data"]],
        grader=tiny.coin_grader,
        out=tmp_path / "out",
        max_new_tokens=2,
        answer_tokens=1,
        head_settings=SMALL_GNOSIS,
    )
    block = json.loads((out / "config.json").read_text())["selfknow"]
    assert block["head"]["kind"] == "gnosis"
    assert block["results"]["rows_by_task"] == {"math": 16, "trivia": 16}
    for task, expected in settings["tasks"].items():
        assert block["tasks"][task]["system_prompt"] == expected["system_prompt"]
        assert block["tasks"][task]["temperature"] == 0.6


def test_the_starter_recipe_runs_with_a_tiny_model(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipes").symlink_to(RECIPES)
    recipe = yaml.safe_load((RECIPES / "starter.yaml").read_text())
    del recipe["settle"]  # which would download a large model
    *questions, long_answers = recipe["data"]
    choices = {"choices": ["red", "blue"], "answers": ["A"]}
    for i, source in enumerate(s for s in questions if not s["path"].startswith("recipes/")):
        rows = tiny.questions(8 * i + 8)[-8:]
        extra = choices if source["task"] == "choice" else {}
        tiny.write_jsonl(tmp_path / source["path"], [row | extra for row in rows])
    tiny.write_jsonl(tmp_path / long_answers, tiny.marked_records(8))
    changes = {"model": backbone, "grader": tiny.coin_grader, "max_new_tokens": 2, "limit": 72}
    out = selfknow.fit(**recipe | SMALL | changes | {"calibration_share": 0.2}, out="out")
    block = json.loads((out / "config.json").read_text())["selfknow"]
    assert block["head"]["kind"] == "selfknow"
    assert set(block["results"]["rows_by_task"]) == {"trivia", "choice", "math"}


def test_records_written_under_another_prompt_get_a_warning(backbone, tmp_path, caplog):
    job = {"model": backbone, "grader": tiny.coin_grader, "max_new_tokens": 2}
    records = selfknow.generate(**job, data=tiny.questions(), system_prompt="Arr!")
    selfknow.fit(**job | SMALL, data=records, out=tmp_path / "out", system_prompt="Arr!")
    assert "bring prompts other than" not in caplog.text
    selfknow.fit(**job | SMALL, data=records, out=tmp_path / "out")
    assert "bring prompts other than" in caplog.text


def test_a_chosen_work_folder_is_resumed_though_its_run_file_was_never_written(backbone, tmp_path):
    job = SMALL | {"model": backbone, "data": tiny.graded_records(), "work_dir": tmp_path / "work"}
    selfknow.fit(**job, out=tmp_path / "first")
    (tmp_path / "work" / "records.jsonl.run.json").unlink()
    assert (selfknow.fit(**job, out=tmp_path / "second") / "head.safetensors").exists()
