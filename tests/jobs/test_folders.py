"""A folder replaces only what the same command wrote, and only if nobody has touched it."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import tiny
from jobs.snapshots import contents, refused

import selfknow
from selfknow.engines.runner import Runner
from selfknow.jobs.folders import check_checkpoint

STORED = Path(__file__).parents[1] / "release" / "stored" / "v1"
HELD_OUT = tiny.graded_records(40, seed=1)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("selfknow.eval.report.render_report", lambda *_, **__: "A report")


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(Runner, "run", lambda *_: pytest.fail("Work was done."))


@pytest.fixture
def export(checkpoint, tmp_path):
    return selfknow.export(model=checkpoint, out=tmp_path / "export", light=True)


def append(path):
    path.write_bytes(path.read_bytes() + b"\n\n")


@pytest.mark.parametrize("kind", ["fok", "rlmf"])
def test_a_fine_tuning_is_replaced_by_no_other_command(kind, checkpoint, tmp_path, no_work):
    older = shutil.copytree(STORED / kind, tmp_path / "older")
    newer = shutil.copytree(older, tmp_path / "newer")
    manifest = json.loads((newer / "selfknow_files.json").read_text()) | {"command": f"{kind} run"}
    (newer / "selfknow_files.json").write_text(json.dumps(manifest))
    job = {"model": checkpoint, "data": HELD_OUT}
    for out in (older, newer):
        with refused(tmp_path, f"output of `selfknow {kind}"):
            selfknow.export(model=checkpoint, out=out)
        with refused(tmp_path, f"output of `selfknow {kind}"):
            selfknow.fit(**job, out=out)
        with refused(tmp_path, f"output of `selfknow {kind}"):
            selfknow.calibrate(**job, max_error=0.9, out=out)


def test_a_head_and_an_export_do_not_replace_each_other(checkpoint, export, tmp_path):
    head = shutil.copytree(checkpoint, tmp_path / "head")
    with refused(tmp_path, "output of `selfknow train`"):
        selfknow.export(model=head, out=head)
    with refused(tmp_path, "output of `selfknow export`"):
        selfknow.fit(model=checkpoint, data=HELD_OUT, out=export)
    with refused(tmp_path, "output of `selfknow train`"):
        selfknow.rlmf.sft(model=checkpoint, data=HELD_OUT, out=head)


def test_a_fine_tuning_keeps_its_results_from_a_stage_and_from_being_its_own_input(
    updated, shallow, tmp_path
):
    out = shutil.copytree(updated, tmp_path / "out")
    with refused(tmp_path, "output of `selfknow fok run`"):
        selfknow.fok.op_sft(model=shallow, data=HELD_OUT, out=out)
    with refused(tmp_path, "replace the input"):
        selfknow.fok.run(model=shallow, data=HELD_OUT, held_out=out / "scored.jsonl", out=out)
    light = selfknow.export(model=out, out=tmp_path / "light", light=True)
    with refused(tmp_path, "holds adapters"):
        selfknow.export(model=light, out=light)


@pytest.mark.parametrize("name", ["README.md", "config.json", "head.safetensors"])
def test_an_edited_export_is_refused(name, checkpoint, export, tmp_path):
    append(export / name)
    with refused(tmp_path, f"{name} has been edited"):
        selfknow.export(model=checkpoint, out=export)


@pytest.mark.parametrize("add", [Path.touch, Path.mkdir, lambda path: path.symlink_to(STORED)])
def test_anything_added_to_a_checkpoint_is_refused(add, checkpoint, tmp_path):
    head = shutil.copytree(checkpoint, tmp_path / "head")
    add(head / "mine")
    with refused(tmp_path, "such as mine"):
        check_checkpoint(head, "train")


def test_calibrating_in_place_keeps_the_manifest_true(checkpoint, export, tmp_path):
    selfknow.calibrate(model=export, data=HELD_OUT, max_error=0.9)
    digests = json.loads((export / "selfknow_files.json").read_text())["sha256"]
    assert digests == {n: hashlib.sha256((export / n).read_bytes()).hexdigest() for n in digests}
    selfknow.export(model=checkpoint, out=export, light=True)

    (export / "README.md").write_text((export / "README.md").read_text() + "My note.")
    selfknow.calibrate(model=export, data=HELD_OUT, max_error=0.9)
    assert (export / "README.md").read_text().endswith("My note.")
    with refused(tmp_path, r"README\.md has been edited"):
        selfknow.export(model=checkpoint, out=export)


def test_a_checkpoint_without_digests_is_kept_as_a_backup(backbone, tmp_path):
    out = shutil.copytree(STORED / "light", tmp_path / "out")
    before = sorted(contents(out).values())
    for _ in range(2):
        selfknow.fit(model=backbone, data=HELD_OUT, out=out, epochs=1)
    assert sorted(os.listdir(tmp_path)) == ["out", "out.bak", "out.work"]
    assert sorted(contents(tmp_path / "out.bak").values()) == before


def test_training_leaves_its_input_and_a_users_files_in_the_work_folder(backbone, tmp_path, caplog):
    job = {"model": backbone, "out": tmp_path / "out", "epochs": 1}
    selfknow.fit(**job, data=tiny.graded_records(80))
    kept = [tmp_path / "out.work" / name for name in ("records.jsonl", "calibration.jsonl")]
    append(kept[1])
    kept.append(tmp_path / "out.work" / "signals-v1" / "mine.safetensors")
    kept[2].write_text("mine")
    before = [path.read_bytes() for path in kept]
    selfknow.fit(**job, data=kept[0], limit=60)
    assert [path.read_bytes() for path in kept] == before
    assert caplog.text.count("so it is not updated") == 2


@pytest.mark.parametrize("name", ["metrics.json", "report.html", "scored.jsonl"])
def test_evaluate_replaces_only_its_own_untouched_results(name, checkpoint, tmp_path):
    out = tmp_path / "out"
    job = {"model": checkpoint, "data": HELD_OUT[:8], "out": out}
    out.mkdir()
    (out / name).write_text('{"mine": 1}')
    with refused(tmp_path, f"{name} exists, and selfknow did not write it"):
        selfknow.evaluate(**job)
    (out / name).rename(out / "notes")
    for limit in (8, 4):
        selfknow.evaluate(**job, limit=limit)
    assert (len(tiny.read_jsonl(out / "scored.jsonl")), (out / "notes").exists()) == (4, True)
    with refused(tmp_path, "output of `selfknow evaluate`"):
        selfknow.fok.evaluate(**job)
    append(out / name)
    with refused(tmp_path, f"{name} has been edited"):
        selfknow.evaluate(**job)


def test_results_without_digests_are_kept_as_backups(checkpoint, tmp_path):
    job = {"model": checkpoint, "data": HELD_OUT[:8]}
    other = shutil.copytree(STORED / "rlmf-results", tmp_path / "other")
    with refused(tmp_path, "exists"):
        selfknow.evaluate(**job, out=other)
    out = shutil.copytree(STORED / "results", tmp_path / "out")
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    for _ in range(2):
        selfknow.evaluate(**job, out=out)
    assert {path.stem: path.read_bytes() for path in out.glob("*.bak")} == before


def test_select_and_hedge_never_cut_their_input(shallow, tmp_path):
    data = tiny.write_jsonl(tmp_path / "a.jsonl", [r | {"p_correct": 0.5} for r in HELD_OUT])
    with refused(tmp_path, "replace the input"):
        selfknow.rlmf.select(model=shallow, data=data, keep=2, out=data)
    with refused(tmp_path, "40 rows would become 2"):
        selfknow.rlmf.hedge(data=data, limit=2, out=data)
    for _ in range(2):
        selfknow.rlmf.hedge(data=data, limit=2, out=tmp_path / "hedged.csv")
    assert "hedged" in (tmp_path / "hedged.csv").read_text().partition("\n")[0]
