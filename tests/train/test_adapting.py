"""A few labels: the sheet, the refit, and the certificate after it."""

import csv
import json
import shutil

import numpy as np
import openpyxl
import pytest
import tiny
from scipy.special import expit

import selfknow
from selfknow import SelfKnowError
from selfknow.cli.main import main
from selfknow.train.platt import fit_calibrator
from selfknow.train.thresholds import Tally, choose_threshold


def shifted(count=240):
    """Traffic on which a red answer is nearly always right, as the head does not expect."""
    rows = tiny.graded_records(count, seed=7)
    return [row | {"correct": row["correct"] != (i % 25 == 0)} for i, row in enumerate(rows)]


def block(checkpoint):
    return json.loads((checkpoint / "config.json").read_text())["selfknow"]


def test_a_refit_moves_the_probabilities_and_never_certifies_on_its_own_rows(checkpoint, tmp_path):
    own, rows = shutil.copytree(checkpoint, tmp_path / "head"), shifted()
    outcome = selfknow.calibrate(model=own, data=rows, adapt=True, max_error=0.4)
    assert outcome["adapted"]["rows"] == outcome["questions"] == 120
    red = [row["question"] for row in rows], ["The answer is red."] * len(rows)
    before, after = (np.mean(selfknow.load(model).score(*red)) for model in (checkpoint, own))
    assert before < after == pytest.approx(0.96, abs=0.04)

    first = block(own)
    again = selfknow.calibrate(model=own, data=rows, max_error=0.45)
    assert again["left_out"]["trained_on"] == again["questions"] == 120
    assert selfknow.evaluate(model=own, data=rows)["run"]["rows_trained_on"] == 120
    selfknow.calibrate(model=own, data=rows, adapt=True, max_error=0.4)
    assert block(own) == first  # a second refit does not build on the first

    with pytest.raises(SelfKnowError, match=r"(?s)Refitted on 120.*Nothing was written"):
        selfknow.calibrate(model=own, data=rows, adapt=True, max_error=0.01, seed=1)
    with pytest.raises(SelfKnowError, match="voids this checkpoint's certificate"):
        selfknow.calibrate(model=own, data=rows, adapt=True)
    with pytest.raises(SelfKnowError, match="has 20 labelled rows to refit on"):
        selfknow.calibrate(model=own, data=rows[:40], adapt=True, max_error=0.4)
    assert block(own) == first

    selfknow.calibrate(model=own, data=rows, adapt=True, out=tmp_path / "copy")
    assert block(tmp_path / "copy")["certificate"] is None
    export = selfknow.export(model=tmp_path / "copy", out=tmp_path / "export")
    assert "refitted to 240 labelled rows" in (export / "README.md").read_text()


def test_a_refit_moves_long_answers_and_their_sentences_in_every_call(
    by_sentence, tmp_path, monkeypatch
):
    """Here blue is right, though the head has learnt otherwise."""
    text = "The answer is red. The answer is blue. The answer is red."
    rows = [r | {"response": text, "correct": i % 6 > 0} for i, r in enumerate(shifted(60))]
    outcome = selfknow.calibrate(model=by_sentence, data=rows, adapt=True, out=tmp_path / "mine")
    sk, questions = selfknow.load(tmp_path / "mine"), [row["question"] for row in rows]
    before = np.mean(selfknow.load(by_sentence).score(questions, [text] * 60))
    assert outcome["adapted"]["mean_score_before"] == pytest.approx(before, abs=1e-4)
    assert before < 0.5 and np.mean(sk.score(questions, [text] * 60)) == pytest.approx(5 / 6, 0.03)

    tiny.dictate(monkeypatch, sk.tokenizer, text)
    checked = sk.check(questions[0], text)
    steps = list(sk.stream(questions[0], sentences=True, max_new_tokens=90))
    each = [sentence.p_correct for step in steps for sentence in step.sentences]
    assert each == pytest.approx([s.p_correct for s in checked.sentences], abs=1e-4)
    assert steps[-1].p_correct == pytest.approx(checked.p_correct, abs=1e-4)
    assert checked.p_correct <= min(each) + 1e-4


def test_a_regrade_that_fails_leaves_no_gold_free_label_to_certify_on(checkpoint, tmp_path):
    def broken(record):
        raise ValueError("no")

    rows = [row | {"label_source": "consistency (model-labelled)"} for row in shifted(60)]
    settings = {"grader": broken, "regrade": True, "max_error": 0.5, "out": tmp_path / "out"}
    with pytest.raises(SelfKnowError, match="No row has both a label and a score"):
        selfknow.calibrate(model=checkpoint, data=rows, **settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"correct": None}, "draw_number is 3 are missing"),
        ({"Draw number": None}, "Row 3 has no draw_number"),
        ({"Draw number": 2}, "Several rows have the draw_number 2"),
        ({"response_ids": [40]}, "At draw_number 3 the response reads 'The answer is"),
    ],
)
def test_a_sheet_that_is_no_fair_record_is_refused(checkpoint, tmp_path, change, message):
    rows = [row | {"Draw number": i} for i, row in enumerate(shifted(40), start=1)]
    rows[2] |= change
    with pytest.raises(SelfKnowError, match=message):
        selfknow.calibrate(model=checkpoint, data=rows, adapt=True, out=tmp_path / "out")


@pytest.mark.parametrize(("slope", "shift"), [(1, -2), (0.4, 0), (2, 1)])
def test_the_certificate_holds_after_a_refit(slope, shift):
    """The head's logit is z, and the truth is sigmoid(slope · z + shift)."""
    draw, everyone = np.random.default_rng(0), np.random.default_rng(1).normal(0, 2.5, 20_000)
    passed = broken = 0
    for _ in range(300):
        z = draw.normal(0, 2.5, 300)
        y = draw.random(300) < expit(slope * z + shift)
        fit = fit_calibrator(z[:150], y[:150], logits=True)
        tally = Tally.of(expit(fit.scale * z[150:] + fit.bias), y[150:])
        if choice := choose_threshold(tally, 0.35, 0.95, average=True):
            given = everyone[expit(fit.scale * everyone + fit.bias) >= choice.threshold]
            passed, broken = passed + 1, broken + (expit(-slope * given - shift).mean() > 0.35)
    assert passed > 50 and broken <= 0.05 * 300


def fill_in(path, labels):
    """As a person would. Gives the header."""
    if path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path)
        header = [cell.value for cell in book.active[1]]
        for row, label in enumerate(labels, start=2):
            book.active.cell(row, header.index("correct") + 1).value = label
        book.save(path)
        return header
    header, *rows = csv.reader(path.open(encoding="utf-8-sig", newline=""))
    for row, label in zip(rows, labels, strict=False):
        row[header.index("correct")] = label
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return header


@pytest.mark.parametrize("name", ["sheet.xlsx", "sheet.csv"])
def test_a_sheet_is_drawn_by_lot_and_reads_back(checkpoint, tmp_path, capsys, caplog, name):
    logs = [row | {"p_correct": 0.5} for row in tiny.graded_records(100, seed=3)]
    logs, sheet = (
        tiny.write_jsonl(tmp_path / "logs.jsonl", logs + tiny.graded_records()),
        tmp_path / name,
    )
    command = [
        "calibrate",
        "--model",
        checkpoint,
        "--data",
        logs,
        "--to-label",
        sheet,
        "--rows",
        50,
    ]
    assert main(list(map(str, command))) == 0 and "Wrote 50 answers" in capsys.readouterr().out

    def adapt():
        return selfknow.calibrate(model=checkpoint, data=sheet, adapt=True, out=tmp_path / "mine")

    with pytest.raises(SelfKnowError, match="No row is labelled yet"):
        adapt()
    header = fill_in(sheet, ["yes", None, "No"] + ["yes", "no"] * 20)
    assert header[:4] == ["draw_number", "question", "response", "correct"]
    assert "p_correct" not in header and "answers" not in header
    with pytest.raises(SelfKnowError, match="draw_number is 2 are missing or have no label"):
        adapt()
    fill_in(sheet, ["yes", "no"])
    caplog.clear()
    assert adapt()["adapted"] | {"mean_score_before": 0} == {
        "data": name,
        "rows": 43,  # all new to the head
        "accuracy": 21 / 43,
        "mean_score_before": 0,
    }
    assert "used as given" not in caplog.text
    assert main(list(map(str, command))) == 2  # the labels are not written over
