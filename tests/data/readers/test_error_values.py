"""A spreadsheet's error values mean the same in every format."""

import openpyxl
import pandas
import pytest

from selfknow.data.readers import read_records
from selfknow.labels.rules import grade_response


@pytest.fixture(params=[".csv", ".xlsx", ".jsonl", ".parquet"])
def saved(request, tmp_path):
    """Reads a file of these rows, of which the first is the header."""

    def saved(header, *rows, **options):
        path, frame = tmp_path / f"t{request.param}", pandas.DataFrame(rows, columns=header)
        if request.param == ".xlsx":
            book = openpyxl.Workbook()
            for row in (header, *rows):
                book.active.append(row)
            book.save(path)
        elif request.param == ".csv":
            frame.to_csv(path, index=False)
        elif request.param == ".jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            frame.to_parquet(path)
        return read_records(path, **options)

    return saved


def test_a_failed_gold_leaves_its_row_ungraded(saved, caplog):
    rows = [["q", gold, "Rome"] for gold in ("#N/A", "Rome", "#BEZUG!")]
    records = saved(["question", "answer", "response"], *rows)
    assert [grade_response(record) for record in records] == [None, True, None]
    (warning,) = caplog.messages
    assert "the gold is the spreadsheet error '#N/A'" in warning and "Likewise" in warning


@pytest.mark.parametrize(
    ("columns", "gold"), [(None, "B"), ("answer_index=key", "1"), ("answer_position=key", "2")]
)
def test_a_failed_gold_among_options(saved, columns, gold):
    header = ["question", "A", "B", "key" if columns else "answer", "response"]
    rows = [["q", "x", "y", cell, "B"] for cell in ("#N/A", gold)]
    assert [grade_response(record) for record in saved(header, *rows, columns=columns)] == [
        *(None, True)
    ]


def test_a_failed_response_is_text(saved, caplog):
    (record,) = saved(["question", "answer", "response"], ["q", "x", "#NAME?"])
    assert record["response"] == "#NAME?" and "looks like a spreadsheet error" in caplog.text


def test_the_warning_names_the_rows(read, caplog):
    read("question,answer\n" + "q,#N/A\n" * 13)
    assert "t.csv, line 2: " in caplog.text and "Likewise line 3; line 4;" in caplog.text
    assert "line 12 and 2 more." in caplog.text
