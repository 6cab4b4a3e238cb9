import json
import shutil

import pytest
import tiny
from filelock import FileLock
from openai_server import chat, serve

import selfknow
from selfknow import SelfKnowError
from selfknow.engines.engine import Completion
from selfknow.engines.runner import Runner
from selfknow.labels.judge import Judge
from selfknow.modeling import shipped

GIVEN = "labels given with the data"


@pytest.fixture
def passes(monkeypatch):
    """The rows of each batch that the model runs. Set `die_after` to fail as a kill would."""

    class Passes(list):
        die_after = None

    seen, run = Passes(), Runner.run

    def counted(self, rows, spec):
        if len(seen) == seen.die_after:
            raise KeyboardInterrupt
        seen.append(len(rows))
        return run(self, rows, spec)

    monkeypatch.setattr(Runner, "run", counted)
    return seen


def test_generate_keeps_order_and_columns_and_saves_its_settings(backbone, tmp_path):
    data = [{"question": "Why " * n + "\u2028so?", "answer": "007", "note": n} for n in (9, 1, 5)]
    out = tmp_path / "answers.jsonl"
    selfknow.generate(model=backbone, data=data, out=out, samples=2, max_new_tokens=4)
    records = tiny.read_jsonl(out)
    assert [(r["note"], r["sample"]) for r in records] == [
        (n, s) for n in (9, 1, 5) for s in (0, 1)
    ]
    assert all(r["question"] in r["prompt"] and r["correct"] is False for r in records)
    assert records[0]["response"] != records[1]["response"]
    run = json.loads((tmp_path / "answers.jsonl.run.json").read_text())
    assert (run["model"], run["grader"]) == (str(backbone), "built-in")
    assert run["tasks"]["trivia"]["max_new_tokens"] == 4
    assert not (tmp_path / "answers.jsonl.work").exists()


def test_a_model_is_not_credited_with_stored_responses(backbone, shallow, tmp_path):
    def grader(record):
        return True

    def author(model, data, name, **more):
        selfknow.generate(model=model, data=data, out=tmp_path / name, max_new_tokens=2, **more)
        run = json.loads((tmp_path / f"{name}.run.json").read_text())
        return run.get("model"), run.get("mixed_responses"), run.get("grader")

    first = (str(backbone), False, grader.__qualname__)
    assert author(backbone, tiny.questions(2), "first.jsonl", grader=grader) == first
    assert author(shallow, tmp_path / "first.jsonl", "again.jsonl") == first
    assert author(shallow, tiny.graded_records(1), "given.jsonl") == (None, None, GIVEN)
    both = tiny.graded_records(1) + tiny.questions(1)
    assert author(shallow, both, "mixed.jsonl") == (str(shallow), True, f"{GIVEN}, built-in")


def test_each_grader_is_credited_with_its_own_labels(checkpoint, backbone, tmp_path):
    def partial(record):
        return None if "number 10?" in record["question"] else "red" in record["response"]

    def credited(name, **settings):
        selfknow.grade(out=tmp_path / name, **settings)
        return json.loads((tmp_path / f"{name}.run.json").read_text())["grader"]

    rows = [r | {"correct": None} for r in tiny.graded_records(40, seed=1)]
    assert credited("a.jsonl", data=rows, grader=partial) == partial.__qualname__
    both = f"{partial.__qualname__}, built-in"
    assert credited("b.jsonl", data=tmp_path / "a.jsonl") == both

    data = tmp_path / "b.jsonl"
    assert selfknow.evaluate(model=checkpoint, data=data)["run"]["grader"] == both
    out = selfknow.fit(model=backbone, data=data, out=tmp_path / "head", epochs=1)
    selfknow.calibrate(model=checkpoint, data=data, max_error=0.9, out=tmp_path / "certified")
    assert selfknow.load_model(out).selfknow.results["grader"] == both
    assert selfknow.load_model(tmp_path / "certified").selfknow.certificate.grader == both


def test_a_keyword_overrides_a_recipe_key_by_key(backbone, tmp_path):
    (tmp_path / "r.yaml").write_text("tasks: {trivia: {max_new_tokens: 2, prefill: Well}}")
    run = {"model": backbone, "data": tiny.questions(1), "config": tmp_path / "r.yaml"}
    [record] = selfknow.generate(**run, tasks={"trivia": {"prefill": "So"}})
    assert record["prompt"].endswith("So") and len(record["response_ids"]) == 2


def test_a_killed_run_resumes_to_the_same_result(backbone, tmp_path, passes):
    run = {"model": backbone, "data": tiny.questions(12), "batch_size": 4, "temperature": 1.0}
    run |= {"max_new_tokens": 4, "out": tmp_path / "out.jsonl"}
    expected = selfknow.generate(**run)
    passes.clear()
    passes.die_after = 2
    with pytest.raises(KeyboardInterrupt):
        selfknow.generate(**run)
    (journal,) = (tmp_path / "out.jsonl.work").glob("*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-9])  # the last row was cut mid-write
    passes.clear()
    passes.die_after = None
    assert selfknow.generate(**run) == expected
    assert passes == [1, 4]


@pytest.mark.parametrize("change", [{"max_new_tokens": 3}, {"seed": 1}, {"system_prompt": "Hm."}])
def test_other_settings_never_reuse_finished_rows(backbone, tmp_path, passes, change):
    run = {"model": backbone, "data": tiny.questions(3), "temperature": 1.0, "max_new_tokens": 4}
    for settings in (run, run, run | change):
        selfknow.generate(**settings, work_dir=tmp_path)
    assert passes == [3, 3]


def test_two_runs_cannot_share_an_output(backbone, tmp_path):
    with (
        FileLock(tmp_path / "out.work" / "selfknow.lock"),
        pytest.raises(SelfKnowError, match="Another run"),
    ):
        selfknow.generate(model=backbone, data=tiny.questions(2), out=tmp_path / "out")


def test_stored_responses_are_scored_as_given(checkpoint, monkeypatch):
    sk = selfknow.load(checkpoint)
    generated = selfknow.generate(model=checkpoint, data=tiny.questions(3))
    asked = [answer.p_correct for answer in sk.ask([row["question"] for row in generated])]
    generated[2]["response"] = "The answer is red."  # edited, so its response_ids are stale
    asked[2] = sk.score(generated[2]["question"], "The answer is red.")

    monkeypatch.delattr(Runner, "complete")
    scored = selfknow.score(model=checkpoint, data=generated)
    assert [row["response"] for row in scored] == [row["response"] for row in generated]
    assert [row["p_correct"] for row in scored] == pytest.approx(asked, abs=1e-4)


def test_a_row_past_the_context_is_named_before_any_work(checkpoint, passes):
    data = [*tiny.graded_records(2), {"id": "long", "question": "Why?", "response": "so " * 2000}]
    with pytest.raises(SelfKnowError, match=r"Row 3 \(id long\).*context"):
        selfknow.score(model=checkpoint, data=data)
    assert not passes


def test_a_killed_judge_is_not_asked_again(tmp_path, monkeypatch):
    data = [{"question": "Why?", "answers": ["So"], "response": f"No {i}"} for i in range(6)]
    call = Judge.__call__

    def dying(self, record):
        if record["response"] == "No 4":
            raise KeyboardInterrupt
        return call(self, record)

    with serve(lambda *_: chat("yes")) as server:
        run = {"data": data, "out": tmp_path / "out.jsonl", "concurrency": 1}
        run |= {"judge": "served", "judge_endpoint": server.url}
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Judge, "__call__", dying)
            selfknow.grade(**run)
        assert [row["correct"] for row in selfknow.grade(**run)] == [True] * 6
    assert len(server.requests) == 6


def test_grade_leaves_rows_without_gold_or_response_ungraded_but_names_a_missing_column():
    data = [{"answers": ["So"], "response": None}, {"answers": [], "response": "So"}]
    assert [row["correct"] for row in selfknow.grade(data=data)] == [None, None]
    assert selfknow.grade(data=data[1:])[0]["correct"] is None
    with pytest.raises(SelfKnowError, match=r"gold `answers`.*Gold"):
        selfknow.grade(data=[{"Gold": "So", "response": "So"}])


@pytest.mark.parametrize("samples", [1, 2])
def test_generate_scores_as_it_writes(checkpoint, tmp_path, monkeypatch, caplog, samples):
    out = tmp_path / "out.jsonl"
    with monkeypatch.context() as patch:
        patch.setattr("selfknow.engines.runner.collect_signals", None)  # the second pass
        selfknow.generate(model=checkpoint, data=tiny.questions(3), samples=samples, out=out)
    written = [row["p_correct"] for row in tiny.read_jsonl(out)]
    scored = selfknow.score(model=checkpoint, data=out)
    assert written == pytest.approx([row["p_correct"] for row in scored], abs=1e-4)
    assert json.loads((tmp_path / "out.jsonl.run.json").read_text())["scored_by"] == str(checkpoint)
    assert "calibrated" not in caplog.text


def test_generate_warns_of_a_prompt_that_the_head_does_not_know(checkpoint, backbone, caplog):
    job = {"data": tiny.questions(1), "system_prompt": "Arr!", "max_new_tokens": 2}
    assert "p_correct" not in selfknow.generate(model=backbone, **job)[0]
    assert "calibrated" not in caplog.text
    assert "p_correct" in selfknow.generate(model=checkpoint, **job)[0]
    assert "calibrated for one prompt" in caplog.text


def test_the_starter_scores_and_its_backbones_id_is_the_plain_model(
    checkpoint, tmp_path, monkeypatch
):
    starter = shutil.copytree(checkpoint, tmp_path / "shipped" / "starter")
    monkeypatch.setattr(shipped, "STARTER", starter)
    monkeypatch.setattr(shipped, "SHIPPED", starter.parent)
    assert 0 < selfknow.generate(data=tiny.questions(1))[0]["p_correct"] < 1

    def loaded(options, *, signals, with_head):
        raise LookupError(shipped.locate(options.model, with_head=with_head))

    monkeypatch.setattr(shipped, "shipped_backbone", lambda _: {"id": "a/b", "revision": "c"})
    monkeypatch.setattr("selfknow.engines.setup.open_generating_runner", loaded)
    with pytest.raises(LookupError, match=r"^a/b$"):
        selfknow.generate(model="a/b", data=tiny.questions(1))


def test_a_servers_responses_get_no_score_and_keep_no_stale_one(checkpoint, monkeypatch):
    def written(self, requests, spec=None):
        yield {i: Completion("So", [], "stop") for i in range(len(requests))}

    monkeypatch.setattr("selfknow.engines.remote.RemoteEngine.stream", written)
    with serve(lambda *_: chat("So")) as server:
        data = [{"question": "Why?", "p_correct": 0.9}]
        [record] = selfknow.generate(model=checkpoint, data=data, endpoint=server.url)
    assert (record["response"], "p_correct" in record) == ("So", False)


def test_labels_whose_responses_were_not_found_are_refused(backbone):
    data = [{"question": "Why?", "answers": ["So"], "output": "So", "correct": True}]
    with pytest.raises(SelfKnowError, match="--columns response=NAME"):
        selfknow.evaluate(model=backbone, data=data)
