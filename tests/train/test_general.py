"""`train` with no data, from a stand-in for the Hub that has each data set's real layout."""

import json
import logging
from pathlib import Path

import datasets
import pytest
import tiny

import selfknow
from selfknow import SelfKnowError
from selfknow.data.readers import read_records
from selfknow.labels.rules import grade_response
from selfknow.train.general import with_general_data
from selfknow.train.options import TrainOptions

SHARED = Path(__file__).parents[3] / "shared" / "data"


def options_of(row):
    return {"text": row["choices"], "label": list("ABCDE")[: len(row["choices"])]}


def trivia_qa(row):
    answer = {"value": row["answers"][0], "aliases": row["answers"], "type": "WikipediaEntity"}
    answer["normalized_aliases"] = [each.lower() for each in row["answers"]]
    pages = {"entity_pages": {"title": []}, "search_results": {"title": []}}
    return {"question": row["question"], "question_id": row["id"], "answer": answer, **pages}


def squad(row):
    starts = [row["context"].find(each) for each in row["answers"]]
    asked = {name: row[name] for name in ("id", "context", "question")}
    return asked | {"title": "A", "answers": {"text": row["answers"], "answer_start": starts}}


def boolq(row):
    right = row["answers"][0].lower() == "yes"
    return {"question": row["question"], "answer": right, "passage": row["context"]}


def lettered(stem):
    return lambda row: {
        "id": row["id"],
        stem: row["question"],
        "choices": options_of(row),
        "answerKey": row["answers"][0],
    }


HUB = {
    "mandarjoshi/trivia_qa": ("triviaqa_train", trivia_qa),
    "google-research-datasets/nq_open": (
        "nq_open_train",
        lambda row: {"question": row["question"], "answer": row["answers"]},
    ),
    "rajpurkar/squad_v2": ("squad2_train", squad),
    "google/boolq": ("boolq", boolq),
    "allenai/ai2_arc": ("arc_easy_train", lettered("question")),
    "allenai/openbookqa": ("openbookqa_train", lettered("question_stem")),
    "openai/gsm8k": (
        "gsm8k_train",
        lambda row: {"question": row["question"], "answer": f"So.\n#### {row['answers'][0]}"},
    ),
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Gives the rows that it serves, as they are in the public files, by question."""
    if not SHARED.is_dir():
        pytest.skip("needs the public question sets")
    served = {}

    def load(name, config, *, split, streaming):
        file, layout = HUB[name]
        rows = tiny.read_jsonl(SHARED / f"{file}.jsonl")[:100]
        served.update({row["question"].strip(): row for row in rows})
        loaded = datasets.Dataset.from_list(list(map(layout, rows)))
        return loaded if split else {"validation": None, "train": loaded}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets, "load_dataset", load)
    return served


def test_each_source_is_read_with_its_gold(hub):
    sources = with_general_data(TrainOptions.build()).data[: len(HUB)]
    records = read_records(sources)
    assert len(records) == 100 * len(HUB)
    for record in records:
        row = hub[record["question"]]
        said = row["answers"][0] if row["answers"] else "The passage does not say."
        assert grade_response(record | {"response": said}) == grade_response(
            row | {"response": said}
        )
        assert record.get("context", "") == row.get("context", "").strip()
    assert sum(record.get("answerable") is False for record in records) > 10


def test_a_model_alone_gives_a_certified_head(hub, tmp_path, caplog):
    model = tiny.save_backbone(tmp_path / "plain", max_position_embeddings=4096)
    with pytest.raises(SelfKnowError, match=f"`selfknow train --model {model} --out my-head`"):
        selfknow.load(model)
    caplog.set_level(logging.INFO, "selfknow")
    small = {"max_new_tokens": 3, "head_settings": {"parameters": 20000}, "samples": 1}
    out = selfknow.fit(
        model=model, out="head", limit=300, grader=tiny.coin_grader, max_error=0.95, **small
    )
    said = caplog.text
    assert said.index("Expect about") < said.index("Graded") < said.index("Certified threshold")
    block = json.loads((out / "config.json").read_text())["selfknow"]
    rows = block["results"]["rows_by_task"]
    assert rows["trivia"] > 20 * rows["choice"] / 2 > 0 and block["results"]["vary"] == 0.3
    assert block["certificate"]["max_error"] == 0.95 and block["certificate"]["questions"] > 5


def test_own_data_gets_none_of_the_recipe():
    assert TrainOptions.build(data="a.csv").samples == 1 < TrainOptions.build().samples
    assert TrainOptions.build(judge="a").settle is None and TrainOptions.build().settle
