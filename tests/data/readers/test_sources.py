import json
from itertools import count
from pathlib import Path

import datasets
import pytest
from tiny import write_records

from selfknow.data.readers import local_paths, read_records, source_name
from selfknow.errors import SelfKnowError

ROWS = [{"question": f"q{i}"} for i in range(10)]
# Hub id: one row, then the config, split, task and gold that its preset must give.
HUB = {
    "open-r1/DAPO-Math-17k-Processed": ({"prompt": "q", "solution": "34"}, "en train math 34"),
    "mandarjoshi/trivia_qa": (
        {"question": "q", "answer": {"value": "a", "aliases": ["a"]}, "entity_pages": "long"},
        "rc.nocontext train trivia a",
    ),
    "math-ai/aime24": ({"problem": "q", "solution": r"\boxed{204}"}, "None None math 204"),
    "math-ai/aime25": ({"problem": "q", "answer": "70"}, "None None math 70"),
    "MathArena/hmmt_feb_2025": ({"problem": "q", "answer": "103"}, "None None math 103"),
    "AI-MO/aimo-validation-amc": ({"problem": "q", "answer": 142.0}, "None None math 142"),
    "TIGER-Lab/MMLU-Pro": (
        {"question": "q", "options": [*"abcdefghij"], "answer": "I", "answer_index": 8},
        "None test choice I",
    ),
    "akariasai/PopQA": ({"question": "q", "possible_answers": '["a"]'}, "None test trivia a"),
    "openai/gsm8k": ({"question": "q", "answer": "2*600\n#### 1,200"}, "main train math 1200"),
    "allenai/ai2_arc": (
        {"question": "q", "choices": {"text": ["2", "1"], "label": ["1", "2"]}, "answerKey": "2"},
        "ARC-Easy train choice B",
    ),
}


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Work in an empty folder, with the Hub replaced by local files. Lists the requests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    load, calls = datasets.load_dataset, []

    def load_locally(name, config, *, split, streaming):
        calls.append((name, config, split))
        if name in HUB:
            folder = tmp_path / "hub"
            folder.mkdir(exist_ok=True)
            (folder / f"{split or 'test'}.jsonl").write_text(json.dumps(HUB[name][0]))
            name = str(folder)
        elif not Path(name).is_dir():
            raise ConnectionError("no\nnetwork")
        return load(name, split=split, streaming=streaming, cache_dir=str(tmp_path / "cache"))

    monkeypatch.setattr(datasets, "load_dataset", load_locally)
    return calls


def questions(data, **options):
    return [record["question"] for record in read_records(data, **options)]


@pytest.mark.parametrize("name", HUB)
def test_presets_on_the_hub_and_by_shape(hub, name):
    row, expected = HUB[name]
    (record,) = read_records(name)
    assert f"{hub[0][1]} {hub[0][2]} {record['task']} {'|'.join(record['answers'])}" == expected
    assert record["question"] == "q" and not {"prompt", "entity_pages"} & set(record)
    (local,) = read_records([row])
    assert (local["question"], local["answers"]) == ("q", record["answers"])


def test_config_and_split(hub):
    read_records("allenai/ai2_arc:ARC-Challenge@test")
    read_records({"path": "allenai/ai2_arc", "config": "ARC-Challenge", "split": "test"})
    assert hub == [("allenai/ai2_arc", "ARC-Challenge", "test")] * 2
    with pytest.raises(SelfKnowError, match="No file or loadable data set a/b: no network"):
        read_records("a/b")


@pytest.mark.parametrize(
    "path", ["q.jsonl", "data/q.CSV", "data/q.xlsx", "./a/b", "a/b/c", "here/b", "", Path("a/b")]
)
def test_a_missing_path_is_not_a_hub_id(hub, path):
    Path("here").mkdir()
    with pytest.raises(SelfKnowError, match="No such file or folder"):
        read_records(path)
    assert hub == []


def test_datasets_in_memory_and_in_folders():
    dataset = datasets.Dataset.from_list(ROWS)
    datasets.DatasetDict(train=dataset, test=dataset.select([3])).save_to_disk("saved")
    write_records("plain/validation.jsonl", ROWS)
    for data in (dataset, dataset.with_format("pandas"), dataset.to_pandas(), "saved", "plain"):
        assert questions(data) == questions(ROWS)
    assert questions({"path": "saved", "split": "test"}) == ["q3"]
    assert questions({"path": "plain", "split": "validation[:1]"}) == ["q0"]
    with pytest.raises(SelfKnowError, match="splits of saved: train, test"):
        read_records({"path": "saved", "split": "dev"})


def test_shuffle_skip_and_limit_make_disjoint_parts():
    write_records("q.jsonl", ROWS)
    source = {"path": "q.jsonl", "shuffle": True}
    head, tail = read_records(source | {"limit": 4}), read_records(source | {"skip": 4})
    assert head + tail == read_records(source) != read_records(source, seed=1)
    assert len(head) == 4 and all(r["question"] == f"q{int(r['id']) - 1}" for r in head + tail)


def test_mixed_sources_share_the_limit_and_keep_ids_apart():
    write_records("q.jsonl", ROWS)
    Path("m.csv").write_text("Aufgabe,answer\n1+1,2\n")
    data = ["q.jsonl", {"path": "m.csv", "task": "math", "columns": {"question": "Aufgabe"}}]
    assert len(read_records(data)) == 11
    assert [(r["id"], r["task"]) for r in read_records(data, task="trivia", limit=3)] == [
        ("1-1", "trivia"),
        ("1-2", "trivia"),
        ("2-1", "math"),
    ]


def test_rows_may_be_endless_or_have_a_path_column():
    assert questions(({"question": f"q{i}"} for i in count()), limit=2) == ["q0", "q1"]
    assert questions([{"path": "a.png", "question": "q"}]) == ["q"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "is empty"),
        (None, "must be a path"),
        ({"question": "q"}, "no path"),
        ([{"path": "q.jsonl", "limt": 1}], "Unknown key 'limt'"),
        ({"path": "q.jsonl", "limit": -1}, "limit must be"),
        ({"path": "q.jsonl", "shuffle": "no"}, "shuffle must be"),
        ({"path": "q.jsonl", "skip": 10}, "after the 10"),
        ({"path": "q.jsonl", "split": "test"}, "no config or split"),
        ("bad.parquet", "not a valid Parquet file"),
        ("book.xls", "Save it as one of: .*xlsx"),
        ("book.ods", "Save it as one of: .*xlsx"),
        ("empty", "no shards and no data file"),
        (".", "Name one of: bad.parquet, q.jsonl.$"),
    ],
)
def test_bad_sources(data, message):
    write_records("q.jsonl", ROWS)
    Path("bad.parquet").write_text("text")
    for name in ("book.xls", "book.ods", "~$book.xlsx", "q.jsonl.run.json"):
        Path(name).touch()
    Path("empty").mkdir()
    with pytest.raises(SelfKnowError, match=message):
        read_records(data)


def test_sources_are_named_as_they_are_read(tmp_path):
    (file := tmp_path / "quiz.csv").touch()
    sources = [{"path": str(file), "limit": 2}, "acme/quiz"]
    assert (source_name(sources), local_paths(sources)) == ("quiz.csv, acme/quiz", [file])
    rows, columns = [{"path": str(file), "Frage": "q"}], "question=Frage"
    assert (source_name(rows, columns), local_paths(rows, columns)) == ("rows given in Python", [])
