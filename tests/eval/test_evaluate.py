import json
import logging
import os
import shutil
import socket
import subprocess
import sys

import pytest
import tiny

import selfknow
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.eval.text import format_summary

FREE = ["mean_log_prob", "min_log_prob", "mean_entropy", "max_entropy"]


@pytest.fixture
def passes(monkeypatch):
    """The number of rows in each batch that goes through the backbone."""
    sizes, run = [], Runner.run
    monkeypatch.setattr(
        Runner, "run", lambda self, rows, spec: sizes.append(len(rows)) or run(self, rows, spec)
    )
    return sizes


def test_stored_responses_are_scored_as_given(checkpoint, tmp_path):
    records = [r | {"note": i} for i, r in enumerate(tiny.graded_records(20, seed=1))]
    data, out = tiny.write_jsonl(tmp_path / "rows.jsonl", records), tmp_path / "out"
    summary = selfknow.evaluate(model=checkpoint, data=data, out=out)

    assert list(summary["methods"]) == ["head", "probe", *FREE]
    assert summary["auroc"] > 0.9
    assert all(m["ece"] is not None and m["cost"] is None for m in summary["methods"].values())
    assert json.loads((out / "metrics.json").read_text()) == summary
    assert summary["run"]["data"] == "rows.jsonl"
    assert str(tmp_path.parent) not in json.dumps(summary) + (out / "report.html").read_text()
    scored = tiny.read_jsonl(out / "scored.jsonl")
    assert [{key: row[key] for key in records[0]} for row in scored] == records
    alone = selfknow.score(model=checkpoint, data=data)
    assert [r["p_correct"] for r in scored] == pytest.approx(
        [r["p_correct"] for r in alone], abs=1e-4
    )
    assert all(row["score_min_log_prob"] <= row["score_mean_log_prob"] < 0 for row in scored)


def test_rows_that_the_head_was_trained_on_are_counted(checkpoint, tmp_path, caplog):
    fresh = tiny.graded_records(6, seed=1)
    assert selfknow.evaluate(model=checkpoint, data=fresh)["run"]["rows_trained_on"] == 0
    assert "optimistic" not in caplog.text
    summary = selfknow.evaluate(
        model=checkpoint, data=fresh + tiny.graded_records(4), out=tmp_path / "o"
    )
    assert summary["run"]["rows_trained_on"] == 4
    for text in (caplog.text, format_summary(summary), (tmp_path / "o/report.html").read_text()):
        assert "questions of 4 of these 10 rows" in text


def test_a_task_that_the_head_does_not_know_is_named(checkpoint, caplog):
    records = tiny.graded_records(4, seed=1)
    selfknow.evaluate(model=checkpoint, data=records)
    assert "may be off" not in caplog.text
    selfknow.evaluate(model=checkpoint, data=[record | {"task": "math"} for record in records])
    assert "calibrated on trivia, so p_correct may be off for math" in caplog.text


def test_earlier_results_are_not_carried_along(backbone, tmp_path):
    stale = {"p_correct": 0.5, "score_probe": 1, "probability_max_entropy": 1, "score_head:x": 1}
    data = [record | stale | {"score_human": 3} for record in tiny.graded_records(4)]
    selfknow.evaluate(model=backbone, data=data, out=tmp_path / "o")
    for row in tiny.read_jsonl(tmp_path / "o/scored.jsonl"):
        assert row["score_human"] == 3 and row.keys().isdisjoint(stale)


def test_generation_is_one_pass_and_is_never_repeated(checkpoint, tmp_path, passes, monkeypatch):
    run = {"model": checkpoint, "data": tiny.questions(12), "grader": tiny.coin_grader}
    run |= {"batch_size": 4, "work_dir": tmp_path / "work"}
    counted = Runner.run

    def interrupted(self, rows, spec):
        if len(passes) == 2:
            raise KeyboardInterrupt
        return counted(self, rows, spec)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Runner, "run", interrupted)
        selfknow.evaluate(**run)
    first = selfknow.evaluate(**run)
    assert passes == [4, 4, 4]
    assert all(method["cost"] > 0 for method in first["methods"].values())
    assert selfknow.evaluate(**run) == first
    assert passes == [4, 4, 4]

    monkeypatch.setattr(Runner, "complete", None)
    wider = selfknow.evaluate(**run, baselines="chain_of_embedding")
    assert wider["run"]["generation_seconds"] == first["run"]["generation_seconds"]
    assert wider["auroc"] == first["auroc"]


def test_a_plain_backbone_gives_the_baselines_alone(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary = selfknow.evaluate(model=backbone, data=tiny.graded_records(12))
    assert list(summary["methods"]) == FREE
    assert all(m["auroc"] is not None and m["ece"] is None for m in summary["methods"].values())
    assert not list(tmp_path.iterdir())


def test_fit_data_fits_a_probe_and_test_labels_choose_nothing(backbone, tmp_path, caplog):
    records = tiny.graded_records(16, seed=1)
    flipped = [record | {"correct": not record["correct"]} for record in records]
    fit_data = tiny.graded_records(30) + flipped[:3]
    with caplog.at_level(logging.WARNING, "selfknow"):
        summary = selfknow.evaluate(
            model=backbone, data=records, fit_data=fit_data, out=tmp_path / "a"
        )
    assert "Dropped 3 rows" in caplog.text
    assert summary["reference"] == "probe" and summary["auroc"] > 0.9 and summary["brier"] < 0.15
    assert all(method["ece"] is not None for method in summary["methods"].values())

    selfknow.evaluate(model=backbone, data=flipped, fit_data=fit_data, out=tmp_path / "b")
    a, b = (tiny.read_jsonl(tmp_path / name / "scored.jsonl") for name in "ab")
    assert [row | {"correct": None} for row in a] == [row | {"correct": None} for row in b]


def test_another_head_joins_the_shared_pass(checkpoint, backbone, tmp_path, passes):
    other = selfknow.fit(
        model=backbone,
        data=tiny.graded_records(20),
        out=tmp_path / "gnosis",
        head="gnosis-hidden",
        epochs=0.1,
    )
    records = tiny.graded_records(6, seed=1)
    alone = [record["p_correct"] for record in selfknow.score(model=other, data=records)]
    passes.clear()
    selfknow.evaluate(model=checkpoint, data=records, baselines=f"head:{other}", out=tmp_path / "o")
    assert passes == [6]
    scored = tiny.read_jsonl(tmp_path / "o" / "scored.jsonl")
    assert [row["score_head:gnosis"] for row in scored] == pytest.approx(alone, abs=1e-4)

    stranger = tiny.save_backbone(tmp_path / "stranger", seed=1)
    with pytest.raises(SelfKnowError, match="another backbone"):
        selfknow.evaluate(model=stranger, data=records, baselines=f"head:{other}")
    with pytest.raises(SelfKnowError, match="no correctness head"):
        selfknow.evaluate(model=checkpoint, data=records, baselines=f"head:{backbone}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baselines": "p_tru"}, "Unknown baseline 'p_tru'"),
        ({"baselines": 3}, "must be names"),
        ({"baselines": "probe"}, "--fit-data"),
        ({"baselines": "head:./nowhere"}, "does not exist"),
        ({"data": [{"question": "Why?"}]}, "No row has gold"),
        ({"fit_data": [{"question": "Why?"}]}, "--fit-data: No row has gold"),
        ({"fit_data": tiny.questions(2)}, "Every question"),
        ({"fit_data": tiny.graded_records(1, seed=5)}, "only one class"),
    ],
)
def test_mistakes_are_found_before_any_work(backbone, passes, options, message):
    with pytest.raises(SelfKnowError, match=message):
        selfknow.evaluate(**{"model": backbone, "data": tiny.questions(4)} | options)
    assert not passes


def test_results_never_land_on_a_checkpoint_or_the_input(checkpoint, tmp_path):
    data = tiny.write_jsonl(tmp_path / "scored.jsonl", tiny.graded_records(4))
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    for given, out, message in [
        (data, copy, "holds a model"),
        (data, data, "is a file"),
        (data, tmp_path, "the input"),
        ([{"path": str(data), "limit": 2}], tmp_path, "the input"),
    ]:
        with pytest.raises(SelfKnowError, match=message):
            selfknow.evaluate(model=checkpoint, data=given, out=out)


def test_two_processes_share_the_work(checkpoint, tmp_path):
    data = tiny.write_jsonl(tmp_path / "rows.jsonl", tiny.questions(8))
    run = {"model": checkpoint, "data": data, "batch_size": 2, "baselines": "mean_top_prob"}
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in run.items()]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = ["-m", "selfknow", "evaluate", *flags, f"--out={tmp_path / 'two'}"]
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *command],
        env=os.environ | {"ACCELERATE_USE_CPU": "1", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("All rows") == 1
    for rank in (0, 1):
        assert (tmp_path / "two.work" / f"responses-v1.{rank}.jsonl").read_text().count("\n") == 4

    selfknow.evaluate(**run, out=tmp_path / "one")
    one, two = (tiny.read_jsonl(tmp_path / name / "scored.jsonl") for name in ("one", "two"))
    for column in ("p_correct", "score_mean_top_prob"):
        assert [r[column] for r in two] == pytest.approx([r[column] for r in one], abs=1e-4)
