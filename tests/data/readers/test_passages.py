import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import pytest

from selfknow.data.readers import read_records
from selfknow.errors import SelfKnowError

CASES = Path(__file__).parent / "cases"
PROSE = "The Elmford ferry has a green hull and a white funnel."
TITLED = ["T: One. Two.", "U: Three."]


def one(row, **options):
    (record,) = read_records([{"question": "q", **row}], **options)
    assert read_records([record]) == [record], "reading twice must change nothing"
    return record


def test_the_cases():
    assert read_records(CASES / "passage_column.jsonl")[0]["context"] == PROSE
    (record,) = read_records(CASES / "body_column.json")
    assert record["context"] == "A crate holds 18 plums. Five are eaten."


@pytest.mark.parametrize(
    "name",
    "context Passage passages body contexts documents paragraph retrieved_contexts article story "  # noqa: SIM905
    "retrieval_context source_documents ctxs Reading-Passage context_text".split(),
)
@pytest.mark.parametrize("value", [PROSE, ["a", "b"]])
def test_names(caplog, name, value):
    assert one({name: value}) == {"id": "1", "question": "q", "context": value}
    assert not caplog.text


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([["T", ["One.", " Two."]], ["U", ["Three."]]], TITLED),
        ({"title": ["T", "U"], "sentences": [["One.", " Two."], ["Three."]]}, TITLED),
        ([{"title": "T", "text": "One. Two."}, {"title": "U", "paragraph_text": "Three."}], TITLED),
        ({"is_selected": [0, 1], "passage_text": ["a", "b"]}, ["a", "b"]),
        ([{"page_content": "a", "metadata": {"page": 1}}], ["a"]),
        ([{"node": {"text": "a"}, "score": 0.5}], ["a"]),
        ({"content": "a", "meta": {}}, ["a"]),
    ],
)
def test_shapes_as_objects_or_in_a_cell(value, expected):
    for stored in (value, json.dumps(value), str(value)):
        for name in ("context", "documents"):
            record = one({name: stored})
            assert (record["context"], record[f"original_{name}"]) == (expected, stored)


def test_other_forms():
    assert one({"documents": [SimpleNamespace(page_content="a")]})["context"] == ["a"]
    assert one({"contexts": np.array(["a", "b"])})["context"] == ["a", "b"]
    assert one({"contexts": "['a', 'b']"})["context"] == ["a", "b"]
    assert one({"Passage 1": "a", "Passage 2": "b", "Passage 3": ""})["context"] == ["a", "b"]
    assert one({"context": "", "passage": "a"})["context"] == "a"
    assert one({"Text": "a"}, columns="context=Text")["context"] == "a"
    for text in ("[1] Smith says so.", '{"name": "Elmford"}', "[1, 2]"):
        assert one({"context": text})["context"] == text


@pytest.mark.parametrize(
    "row", [{"paragraph": 3}, {"paragraph": "3"}, {"document": "a.pdf"}, {"body": {"kg": 70}}]
)
def test_what_is_no_passage_stays_as_it_is(caplog, row):
    assert one(row) == {"id": "1", "question": "q", **row} and not caplog.text


@pytest.mark.parametrize(
    ("row", "unused"),
    [
        ({"body": PROSE, "passage": "a"}, "body"),
        ({"context": "a", "retrieved_contexts": ["b"]}, "retrieved_contexts"),
        ({"support": PROSE}, "support"),
        ({"gold_passage": PROSE}, "gold_passage"),
        ({"body": PROSE, "format_version": 1}, "body"),
    ],
)
def test_a_passage_is_not_left_out_in_silence(caplog, row, unused):
    assert one(row)[unused] == row[unused] and f"--columns context={unused}" in caplog.text
    assert one(row, columns=f"context={unused}")["context"] == row[unused]


def test_a_passage_of_unknown_shape_is_refused_until_it_is_set_aside():
    row = {"context": {"left": PROSE}}
    with pytest.raises(SelfKnowError, match=r"Row 1: 'context' holds neither.*--columns context="):
        one(row)
    assert one(row, columns="context=")["original_context"] == row["context"]
    assert one({"body": "a"}, columns="context=")["original_body"] == "a"


def test_a_record_opens_whatever_it_carries(caplog):
    carried = {"body": "sedan", "is_impossible": "?", "query": 1, "format_version": 1}
    record = one({"context": {"note": PROSE}, "answerable": "partly", **carried})
    aside = {"original_context": {"note": PROSE}, "original_answerable": "partly"}
    assert record == {"id": "1", "question": "q", **carried, **aside}
    assert "original_context" in caplog.text and "original_answerable" in caplog.text


@pytest.mark.parametrize(
    "row",
    [
        {"answerable": "no"},
        {"is_impossible": True, "answers": []},
        {"Unanswerable": "TRUE"},
        {"answers": {"text": [], "answer_start": []}},
    ],
)
def test_unanswerable(row):
    assert one(row, need=("answers",))["answerable"] is False


def test_answerable():
    assert one({"is_impossible": False}, columns="answerable=is_impossible")["answerable"] is True
    assert "answerable" not in one({"answers": []})


def test_squad_2_as_pandas_saves_it(tmp_path):
    answers = [
        {"text": np.array(t, object), "answer_start": np.arange(len(t))} for t in ([], ["a", "b"])
    ]
    frame = pandas.DataFrame({"question": "q", "context": "c", "answers": answers})
    frame.to_csv(tmp_path / "squad.csv", index=False)
    for data in (frame, tmp_path / "squad.csv"):
        found = [(r["answers"], r.get("answerable")) for r in read_records(data)]
        assert found == [([], False), (["a", "b"], None)]


def test_ragas_rows():
    (record,) = read_records(
        [{"user_input": "q", "retrieved_contexts": ["c"], "response": "r", "reference": "a"}]
    )
    assert record == {"id": "1", "question": "q", "context": ["c"], "response": "r"} | {
        "answers": ["a"]
    }


@pytest.mark.parametrize("name", ["Body", "article", "story", "Document", "paragraph_1"])
def test_a_loose_name_needs_prose(caplog, name):
    for cell in ("Mars", "der", "Royal Society of Chemistry", "火星"):
        assert one({name: cell}) == {"id": "1", "question": "q", name: cell}
    for cell in ("Paco had 26 cookies.", "I tried x and it failed", "渡船的烟囱是白色的。"):
        assert one({name: cell})["context"] == cell
    assert one({name: "Mars"}, columns=f"context={name}")["context"] == "Mars"
    assert not caplog.text


def test_a_loose_column_is_a_passage_in_every_row_or_in_none(caplog):
    def contexts(*cells, **options):
        rows = [{"question": "q", "Body": cell} for cell in cells]
        return [record.get("context") for record in read_records(rows, **options)]

    assert contexts("Ahoy", PROSE, PROSE) == ["Ahoy", PROSE, PROSE] and not caplog.text
    assert contexts("Ahoy", PROSE, PROSE, limit=1) == ["Ahoy"]
    assert contexts("Mars", PROSE, "Venus") == [None] * 3
    assert "Row 2: 'Body' is not used" in caplog.text
