import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tiny import write_records

from selfknow.data.readers import read_records
from selfknow.errors import SelfKnowError

RAW = {
    "question": "q",
    "solution": None,
    "answer": None,
    "original_source": None,
    "completion": "c",
    "finish_reason": "stop",
    "two_step_applied": False,
}
TRIVIA = RAW | {"answer": {"value": "Rome", "aliases": ["Roma"]}}
VERIFIED = TRIVIA | {"prompt": "q", "correctness_label": 0, "pred_parsed": True}


def save(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(list(rows)), path)


def test_raw_shards_in_order_with_their_tasks(tmp_path):
    save(tmp_path / "shard-000002.parquet", RAW | {"solution": r"so \boxed{\frac{1}{2}}"})
    save(tmp_path / "shard-000001.parquet", TRIVIA)
    choice = RAW | {"question": "Which?\n\nA. x\nB. y\nz", "answer": "B"}
    (tmp_path / "shard-000003.jsonl").write_text(json.dumps(choice))
    records = read_records(tmp_path, need=("question", "response", "answers"))
    assert [(r["id"], r["task"], r["answers"]) for r in records] == [
        ("1", "trivia", ["Rome", "Roma"]),
        ("2", "math", [r"\frac{1}{2}"]),
        ("3", "choice", ["B"]),
    ]
    assert (records[2]["question"], records[2]["choices"]) == ("Which?", ["x", "y\nz"])


def test_verified_labels_and_prompt(tmp_path, caplog):
    for number in (1, 2):
        save(tmp_path / f"shard-00000{number}.parquet", TRIVIA)
    changes = [{"correctness_label": 1}, {}, {"pred_parsed": False}, {"answer": None}]
    save(tmp_path / "verified/shard-000001.verified.parquet", *(VERIFIED | c for c in changes))
    records = read_records(tmp_path)
    assert [r["correct"] for r in records] == [True, False, None, None]
    assert not any("prompt" in r for r in records)
    assert "only the 1 in verified/" in caplog.text
    assert read_records(tmp_path / "verified") == records


def test_our_own_verdict_and_prompt_are_left_alone(tmp_path):
    (record,) = read_records([VERIFIED | {"pred_parsed": False}])
    record |= {"correct": False, "prompt": "<s>q"}
    assert read_records([record]) == [record]
    write_records(tmp_path / "out.jsonl", [record])
    assert read_records(tmp_path / "out.jsonl") == [record | {"format_version": 1}]


def test_scored_shards(tmp_path):
    rows = [TRIVIA | {"is_correct": y, "correctness_prob": 0.5} for y in (1.0, 0.0, None)]
    save(tmp_path / "scored/a/shard-000001.scored.parquet", *rows)
    for folder in ("", "scored", "scored/a"):
        assert [r["correct"] for r in read_records(tmp_path / folder)] == [True, False, None]
    save(tmp_path / "scored/b/shard-000001.scored.parquet", *rows)
    with pytest.raises(SelfKnowError, match="scored/a, scored/b"):
        read_records(tmp_path)


def test_merged_file(tmp_path):
    base = {"question": "q", "prompt": "q", "completion": "c", "correctness_label": 1}
    golds = {
        "trivia": json.dumps({"value": "a", "aliases": "['b' 'c']"}),
        "math": "[0, 1]",
        "science": "G",
    }
    rows = [base | {"task": task, "ground_truth": gold} for task, gold in golds.items()]
    save(tmp_path / "merged_balanced.parquet", *rows)
    save(tmp_path / "other.parquet", base)
    assert [(r["task"], r["answers"]) for r in read_records(tmp_path)] == [
        ("trivia", ["a", "b", "c"]),
        ("math", ["[0, 1]"]),
        ("choice", ["G"]),
    ]


def test_the_three_training_columns_suffice():
    assert read_records([{"prompt": "q", "completion": "c", "correctness_label": -1}]) == [
        {"id": "1", "question": "q", "response": "c", "correct": None}
    ]
