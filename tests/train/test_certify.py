import json
import shutil
from pathlib import Path

import openai_server
import pytest
import tiny

import selfknow
from selfknow import SelfKnowError
from selfknow.cli.main import main
from selfknow.engines.runner import Runner
from selfknow.modeling.shipped import STARTER

HELD_OUT = tiny.graded_records(80, seed=7)


@pytest.fixture
def model(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "model")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def changed(before, after):
    """But for the manifest, whose digests follow."""
    names = (before | after).keys() - {"selfknow_files.json"}
    return {name for name in names if before.get(name) != after.get(name)}


def test_in_place_only_the_certificate_changes_and_ask_decides(model, tmp_path, capsys):
    (model / "notes.txt").write_text("Mine.")
    before, data = contents(model), tiny.write_jsonl(tmp_path / "held.jsonl", HELD_OUT)
    assert main(["calibrate", f"--model={model}", f"--data={data}", "--max-error=0.3"]) == 0
    printed = capsys.readouterr()
    assert "at most 30% of the answers given are wrong. It answers" in printed.out
    assert "used as given" in printed.err

    assert changed(before, contents(model)) == {"config.json"}
    config = json.loads((model / "config.json").read_text())
    certificate, config["selfknow"]["certificate"] = config["selfknow"]["certificate"], None
    assert config == json.loads(before["config.json"])
    assert list(certificate["tasks"]) == ["trivia"] and certificate["data"] == "held.jsonl"
    answer = selfknow.load(model).ask("Which box?")
    assert answer.decision == ("abstain", "answer")[answer.p_correct >= certificate["threshold"]]


def test_each_new_question_counts_once(checkpoint, tmp_path):
    others = [
        *tiny.graded_records()[:3],
        *(record | {"question": record["question"].upper()} for record in HELD_OUT[:10]),
        HELD_OUT[0] | {"sample": 1},
        HELD_OUT[0] | {"question": "New?", "prompt": "Another prompt"},
        {"question": "Without gold?", "response": "The answer is red."},
    ]
    out = tmp_path / "out"
    outcome = selfknow.calibrate(model=checkpoint, data=HELD_OUT + others, max_error=0.4, out=out)
    assert outcome["questions"] == 80
    counts = {"trained_on": 3, "repeats": 11, "other_prompt": 1, "ungraded": 1, "unscored": 0}
    assert outcome["left_out"] == counts | {"gold_free": 0}
    assert changed(contents(checkpoint), contents(out)) == {"config.json"}


def test_an_export_of_format_version_1_can_still_read_its_certificate(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "release/stored/v1")
    selfknow.calibrate(model="light", data=HELD_OUT, max_error=0.9, out=tmp_path / "out")
    block = json.loads((tmp_path / "out/config.json").read_text())["selfknow"]
    assert (block["format_version"], block["certificate"]["questions"]) == (1, 80)
    assert block["certificate"]["tasks"] == block["tasks"]


def test_a_file_sorted_by_label_certifies_nothing_false(model):
    both = [record | {"correct": label} for label in (True, False) for record in HELD_OUT]
    with pytest.raises(SelfKnowError, match="No threshold") as refusal:
        selfknow.calibrate(model=model, data=both, max_error=0.1)
    assert 0.3 < refusal.value.outcome["accuracy"] < 0.7


def test_a_failure_advises_and_keeps_both_work_and_checkpoint(model, monkeypatch):
    before = contents(model)
    settings = {"model": model, "data": tiny.questions(10), "grader": lambda record: True}
    settings["average"] = True  # these scores are too low for any other
    settings["data"] = [row | {"question": f"New: {row['question']}"} for row in settings["data"]]
    with pytest.raises(SelfKnowError, match=r"(?s)best reachable.*About \d+ questions") as refusal:
        selfknow.calibrate(**settings, max_error=0.05)
    assert contents(model) == before

    monkeypatch.setattr(Runner, "run", lambda *_: pytest.fail("Finished work was redone."))
    best = refusal.value.outcome["best_reachable"]
    outcome = selfknow.calibrate(**settings, max_error=best["max_error"])
    assert outcome["threshold"] == best["threshold"]
    with pytest.raises(SelfKnowError, match="do not show that more would help"):
        selfknow.calibrate(**settings | {"grader": lambda record: False}, max_error=0.5)
    assert selfknow.load_model(model).selfknow.certificate.max_error == best["max_error"]


def test_a_threshold_under_one_less_the_limit_must_be_asked_for(model):
    doubted = [row | {"correct": True} for row in HELD_OUT if not row["correct"]]
    with pytest.raises(SelfKnowError, match="--average would certify"):
        selfknow.calibrate(model=model, data=doubted, max_error=0.3)
    outcome = selfknow.calibrate(model=model, data=doubted, max_error=0.3, average=True)
    assert outcome["threshold"] < 0.7 and outcome["share_answered"] == 1


def test_a_newer_list_of_files_is_refused(model, tmp_path):
    (model / "selfknow_files.json").write_text('{"format_version": 2}')
    with pytest.raises(SelfKnowError, match="Upgrade selfknow"):
        selfknow.calibrate(model=model, data=HELD_OUT, max_error=0.5, out=tmp_path / "copy")


def test_mistakes_are_refused_before_any_work(model, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "run", lambda *_: pytest.fail("Work was done."))

    def stored(name, **run):
        run = {"format_version": 1, "model": str(backbone), **run}
        (tmp_path / f"{name}.run.json").write_text(json.dumps(run))
        return tiny.write_jsonl(tmp_path / name, HELD_OUT)

    own = json.loads((model / "config.json").read_text())["selfknow"]["tasks"]["trivia"]
    hot = stored("hot.jsonl", tasks={"trivia": own | {"temperature": 1}})
    for settings, complaint in [
        ({"max_error": None}, "--max-error"),
        ({"max_error": 0}, "--max-error"),
        ({"model": None}, "Give --out"),
        ({"model": STARTER, "out": STARTER}, "never written"),
        ({"model": "somebody/something"}, "Give --out"),
        ({"model": tmp_path / "absent"}, "does not exist"),
        ({"model": backbone}, "selfknow train"),
        ({"out": tmp_path}, "not part of a selfknow checkpoint"),
        ({"work_dir": model / "work"}, "outside"),
        ({"temperature": 0.5}, "changes temperature"),
        ({"system_prompt": "Guess."}, "changes system_prompt"),
        ({"data": tiny.graded_records()}, "No row can be used"),
        ({"data": [stored("own.jsonl"), stored("big.jsonl", model="acme/big")]}, "acme/big"),
        ({"data": hot}, "other settings.*temperature"),
    ]:
        with pytest.raises(SelfKnowError, match=complaint):
            selfknow.calibrate(**{"model": model, "data": HELD_OUT, "max_error": 0.3} | settings)


def test_a_checkpoint_that_changes_meanwhile_is_left_alone(model):
    def grader(record):
        with (model / "config.json").open("a") as config:
            config.write("\n")
        return record["correct"]

    with pytest.raises(SelfKnowError, match="changed during the run"):
        selfknow.calibrate(model=model, data=HELD_OUT, max_error=0.4, grader=grader, regrade=True)


def test_a_full_disk_changes_nothing(model, monkeypatch):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    before = contents(model)
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(SelfKnowError, match="No space"):
        selfknow.calibrate(model=model, data=HELD_OUT, max_error=0.4)
    assert contents(model) == before


def test_an_export_stays_whole_with_a_true_card_and_training_drops_it(model, tmp_path):
    selfknow.calibrate(model=model, data=HELD_OUT, max_error=0.3)
    export = selfknow.export(model=model, out=tmp_path / "export")
    card = export / "README.md"
    assert "at most 30%" in card.read_text()
    card.write_text(card.read_text() + "My own words.\n")
    before = contents(export)

    for out, limit in ((tmp_path / "copy", 0.4), (export, 0.45)):
        selfknow.calibrate(model=export, data=HELD_OUT, max_error=limit, out=out, dtype="bfloat16")
        assert changed(before, contents(out)) == {"config.json", "README.md"}
        text = (out / "README.md").read_text()
        assert f"at most {limit:.0%}" in text and "at most 30%" not in text
        assert "My own words." in text and f'checkpoint = "{out.name}"' in text
        assert selfknow.load_model(out).selfknow.certificate.max_error == limit
    assert selfknow.load_model(model, new_head=True).selfknow.certificate is None


def test_another_models_answers_from_a_server_certify_nothing(model, tmp_path):
    questions = [row | {"question": f"New: {row['question']}"} for row in tiny.questions(4)]
    with openai_server.serve(lambda *_: openai_server.completion("Red.")) as server:
        settings = {"data": questions, "endpoint": server.url, "endpoint_model": "other"}
        with pytest.raises(SelfKnowError, match="server's model is other"):
            selfknow.calibrate(model=model, max_error=0.5, **settings)
        selfknow.generate(model=model, out=tmp_path / "theirs.jsonl", **settings)
    with pytest.raises(SelfKnowError, match="another model wrote it: other"):
        selfknow.calibrate(model=model, data=tmp_path / "theirs.jsonl", max_error=0.5)
