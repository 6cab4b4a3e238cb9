import json
import logging
from pathlib import Path

import pytest

from selfknow.data.readers import read_records
from selfknow.errors import SelfKnowError
from selfknow.labels.rules import grade_response

CASES = Path(__file__).parent / "cases"
QAS = [
    {"id": "a", "question": "q", "answers": [{"text": "x", "answer_start": 0}] * 2},
    {"id": "b", "question": "r", "answers": [], "is_impossible": True},
]
PARAGRAPH = {"context": "c", "qas": QAS}
ARTICLE = {"title": "t", "paragraphs": [{"context": "unused", "qas": []}, PARAGRAPH]}


def test_squad():
    assert read_records(CASES / "nested_squad.json") == [
        {
            "id": "q1",
            "question": "What colour is the Elmford ferry's funnel?",
            "answers": ["white"],
            "context": "The Elmford ferry has a white funnel.",
            "title": "Ferry",
        }
    ]


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"version": "v2.0", "data": [ARTICLE]}),
        json.dumps([ARTICLE]),
        json.dumps(ARTICLE, indent=1),
        json.dumps(PARAGRAPH),
        json.dumps({"header": {"dataset": "MRQA"}}) + "\n" + json.dumps(PARAGRAPH),
        json.dumps({"id": 1, "passage": "c", "questions": QAS}),
    ],
)
def test_questions_get_the_passage_of_their_group(read, name, text):
    assert [
        (r["id"], r["context"], r["answers"], r.get("answerable")) for r in read(text, name)
    ] == [
        ("a", "c", ["x"], None),
        ("b", "c", [], False),
    ]


def test_limits_and_places_count_questions(read):
    assert len(read([ARTICLE], limit=1)) == 1
    with pytest.raises(SelfKnowError, match="item 1, qas 3: the question is empty"):
        read([{"context": "c", "qas": [*QAS, {"question": ""}]}])


def test_a_stem_with_labelled_choices(read):
    (record,) = read_records(CASES / "nested_stem.jsonl")
    assert record == {"id": "q1", "answers": ["B"], "question": "Which of these is a fruit?"} | {
        "choices": ["slate", "plum"]
    }
    options = [{"label": "1", "text": "2"}, {"label": "2", "text": "1"}]
    (record,) = read({"question": {"stem": "q", "choices": options}, "answerKey": "1"})
    assert (record["choices"], record["answers"]) == (["2", "1"], ["A"])


def test_sharegpt(read):
    asked = {"role": "user", "content": "What do bees make?"}
    expected = {"id": "c1", "messages": [asked], "response": "Honey."}
    assert read_records(CASES / "sharegpt.json") == [expected]
    (row,) = json.loads((CASES / "sharegpt.json").read_text())
    assert read(row) == read({"conversations": [row]}) == [expected]
    system = {"role": "system", "content": "Be brief."}
    assert read([row | {"system": "Be brief."}])[0]["messages"] == [system, asked]
    turns = {"prompt": [asked], "completion": [{"role": "assistant", "content": "Honey."}]}
    assert read([{"id": "c1", **turns}]) == [expected]


def test_lm_eval_samples(caplog):
    with caplog.at_level(logging.INFO, "selfknow"):
        (record,) = read_records(CASES / "lm_eval_samples.jsonl")
    assert "id from 'doc_id'" in caplog.text and "response from 'resps'" in caplog.text
    assert (record["id"], record["question"]) == (0, "What is 6 times 7?")
    assert (record["answers"], record["response"], record["task"]) == (["42"], "It is 42.", "math")
    assert grade_response(record) is True


def test_lm_eval_filters_repeats_and_targets(read, caplog):
    sample = {"doc_id": 3, "doc": {"text": "?"}, "target": "['a', 'b']", "resps": [["x", "y"]]}
    sample["arguments"] = {"gen_args_0": {"arg_0": "Q: q\nA:", "arg_1": {"until": ["\n"]}}}
    records = read([sample | {"filter": name} for name in ("strict-match", "flexible-extract")])
    assert [(r["sample"], r["question"], r["answers"], r["response"]) for r in records] == [
        (0, "Q: q\nA:", ["a", "b"], "x"),
        (1, "Q: q\nA:", ["a", "b"], "y"),
    ]
    doc = {"question": "q", "choices": ["x", "y"], "answer": 1}
    (record,) = read({"doc": doc, "target": "1", "resps": [[["-1.5", "False"]], [["-1", "True"]]]})
    assert record["answers"] == ["B"] and "response" not in record
    assert "likelihoods" in caplog.text


def test_a_task_of_another_meaning_stops_only_rows_that_need_one(caplog):
    (record,) = read_records([{"question": "q", "response": "r", "task": "biography"}])
    assert record["original_task"] == "biography" and "original_task" in caplog.text
    assert read_records([{"question": "q", "task": "gsm8k"}])[0]["task"] == "math"
    with pytest.raises(SelfKnowError, match="known task"):
        read_records([{"question": "q", "response": "r", "answer": "a", "task": "mth"}])


def test_each_source_says_which_columns_it_took(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("Prompt,Body,A,B,Gold\x1b[2J\n" + "q,It is so.,x,y,B\n" * 3)
    Path("b.json").write_bytes((CASES / "sharegpt.json").read_bytes())
    data = [{"path": "a.csv", "columns": {"answers": "gold\x1b[2j"}}, "b.json"]
    with caplog.at_level(logging.INFO, "selfknow"):
        read_records(data)
        read_records(data, quiet=True)
    assert caplog.messages == [
        "a.csv: question from 'Prompt'; context from 'Body'; choices from 'A', 'B'; "
        "answers from 'Gold\\x1b[2J'.",
        "b.json: id from 'id'; messages from 'conversations'; response from 'conversations'.",
    ]
