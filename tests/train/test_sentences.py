import json

import pytest
import tiny

import selfknow
from selfknow.data.readers import read_records
from selfknow.data.spans import label_by_spans, sentence_labels

THREE = "Ann is 2! Bob is 3! So 6."
STEPS = [{"start": 0, "end": 9}, {"start": 10, "end": 19}, {"start": 20, "end": 25}]


def fit(backbone, data, out):
    small = {"head_settings": {"parameters": 20000}, "epochs": 1}
    return selfknow.load(selfknow.fit(model=backbone, data=data, out=out, **small), device="cpu")


@pytest.mark.parametrize(
    ("fields", "labels", "correct"),
    [
        ({}, [None] * 3, None),
        ({"spans": []}, [True] * 3, True),
        ({"spans": [], "answers": ["7"]}, [True] * 3, None),
        ({"spans": [], "response": " "}, [], False),
        ({"spans": "[[17, 18]]"}, [True, False, True], False),
        ({"spans": [[17, 18]], "correct": True}, [True, False, True], True),
        ({"spans": [], "unlabelled": [[0, 3]]}, [None, True, True], None),
        ({"spans": STEPS[1:2], "steps": STEPS, "first_error": 1}, [True, False, None], False),
        ({"spans": [], "steps": STEPS, "first_error": -1}, [True] * 3, True),
    ],
)
def test_spans_label_sentences_and_the_row(fields, labels, correct):
    record = {"response": THREE, **fields}
    label_by_spans([record])
    assert (sentence_labels(record), record.get("correct")) == (labels, correct)


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([{"start": 3, "end": 400}], "no part of the response"),
        ([{"start": -1, "end": 4}], "no part of the response"),
        ([{"start": 5, "end": 2}], "no part of the response"),
        ([{"start": 0, "end": 3, "text": "red"}], "Offsets count Unicode characters"),
        (["blue"], "must be a list such as"),
    ],
)
def test_bad_spans_are_refused_by_row_before_a_model_loads(spans, cause, tmp_path):
    rows = tiny.marked_records(3)
    rows[1]["spans"] = spans
    with pytest.raises(selfknow.SelfKnowError, match=f"Row 2.*{cause}"):
        selfknow.fit(model=tmp_path / "absent", data=rows, out=tmp_path / "out")


def test_a_tables_spans_are_found_in_any_case(tmp_path):
    table = 'Question,Response,SPANS,Unlabelled\nWho?,Ada did. It is. Yes.,"[[9, 11]]","[[16, 20]]"'
    (tmp_path / "marked.csv").write_text(table)
    [record] = read_records(tmp_path / "marked.csv")
    assert sentence_labels(record) == [True, False, None]


def test_unlabelled_parts_carry_no_loss(backbone, tmp_path):
    """Were the many unmarked blue sentences taken as right, blue would be right on the whole."""
    rows = tiny.marked_records()
    for row in rows:
        start = len(row["response"])
        row["response"] += " The answer is blue." * 4
        row |= {"unlabelled": [[start, len(row["response"])]], "correct": not row["spans"]}
    checked = fit(backbone, rows, tmp_path / "out").check("What colour?", rows[0]["response"])
    assert all(s.p_correct < 0.5 for s in checked.sentences if "blue" in s.text)


def test_too_few_marked_sentences_give_a_head_without_them(backbone, tmp_path, caplog):
    sk = fit(backbone, tiny.graded_records(seed=1) + tiny.marked_records(4), tmp_path / "out")
    assert "will not score sentences" in caplog.text and sk.model.sentence_head is None


def test_evaluate_reports_by_sentence_and_marks_them_as_text(by_sentence, tmp_path):
    rows = tiny.marked_records(30, seed=1)
    for row in rows:
        row["response"] += " <b>Red</b>."
    selfknow.evaluate(model=by_sentence, data=rows, out=tmp_path / "r", sentences=True)
    part = json.loads((tmp_path / "r/metrics.json").read_text())["sentences"]
    assert part["counts"]["graded"] == sum(len(sentence_labels(row)) for row in rows)
    assert part["methods"]["head"]["auroc"] > 0.9 > part["methods"]["position"]["auroc"]
    page = (tmp_path / "r/report.html").read_text()
    assert 'class="wrong" title="0.' in page and "&lt;b&gt;Red" in page and "<b>Red" not in page
