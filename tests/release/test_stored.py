"""What each format version stored still opens whole, and gives what it gave then."""

import json
from pathlib import Path

import pytest
import tiny
from release.make_stored import CHECKPOINTS, outputs

import selfknow
from selfknow.chat.replies import format_of
from selfknow.data import records
from selfknow.data.readers import read_records
from selfknow.eval import summary
from selfknow.eval.tables import markdown, stage_tables
from selfknow.jobs import manifest, run_file
from selfknow.modeling import config as block

STORED = Path(__file__).with_name("stored")
RESULTS = ("results", "fok", "rlmf-results")


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()))
def stored(request, monkeypatch):
    monkeypatch.chdir(STORED / request.param)  # where the light checkpoints find their backbone


def read(name):
    return json.loads(Path(name).read_bytes())


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return now == then


def test_the_present_version_of_each_format_has_an_example():
    formats = (block, records, run_file, summary, manifest)
    assert (STORED / f"v{max(module.FORMAT_VERSION for module in formats)}").is_dir()


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint(stored, name):
    assert outputs(name) == pytest.approx(read("expected.json")[name], abs=1e-4)
    then = read(f"{name}/config.json")["selfknow"]
    del then["format_version"]
    now = json.loads(json.dumps(selfknow.load_model(name).selfknow.to_dict()))
    assert holds(now, {key: value for key, value in then.items() if key != "backbone"})


def test_a_stored_prompt_still_tells_how_its_output_is_read(stored):
    expected = read("expected.json")
    assert [format_of(expected[name]) for name in ("fok", "rlmf")] == ["verdict", "sentences"]
    tasks = [selfknow.load_model(name).selfknow.tasks["trivia"] for name in ("fok", "rlmf")]
    assert [task.reply_format for task in tasks] == ["verdict", "sentences"]


def test_a_stored_checkpoint_is_known_as_ours(stored):
    assert "head.safetensors" in manifest.read_manifest(Path("light")).files


def test_records_and_their_run_file(stored, tmp_path):
    for name in ("records.jsonl", *(f"{out}/scored.jsonl" for out in RESULTS)):
        then = [row | {"format_version": 0} for row in tiny.read_jsonl(Path(name))]
        now = [record | {"format_version": 0} for record in read_records(name)]
        assert len(now) == len(then) and all(map(holds, now, then))
    scored = selfknow.score(model="light", data="records.jsonl", out=tmp_path / "scored.jsonl")
    expected = [row["p_correct"] for row in tiny.read_jsonl(Path("results/scored.jsonl"))]
    assert [row["p_correct"] for row in scored] == pytest.approx(expected, abs=1e-4)
    assert read(tmp_path / "scored.jsonl.run.json")["tasks"]["trivia"]["max_new_tokens"] == 4


def test_stored_results_reach_a_model_card(stored, tmp_path):
    head = selfknow.export(model="light", metrics="results", out=tmp_path / "head")
    assert f"{read('results/metrics.json')['brier']:.3f}" in (head / "README.md").read_text()
    assert "FGPO" in (selfknow.export(model="fok", out=tmp_path / "fok") / "README.md").read_text()
    assert "cMFG" in markdown(stage_tables(read("rlmf-results/metrics.json")))
