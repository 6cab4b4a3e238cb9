from datetime import datetime

import openpyxl
import pytest
import tiny

import selfknow


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx", "rows.parquet"])
def test_regrading_our_own_table_in_place_adds_no_column(tmp_path, name):
    rows = selfknow.grade(data=tiny.graded_records(4), out=tmp_path / name, regrade=True)
    selfknow.grade(data=tmp_path / name, out=tmp_path / name, regrade=True)
    assert selfknow.grade(data=tmp_path / name) == [row | {"format_version": 1} for row in rows]


def test_an_empty_folder_of_the_users_outlives_its_use_for_work(tmp_path):
    (work := tmp_path / "mine").mkdir()
    selfknow.grade(data=tiny.graded_records(2), work_dir=work)
    assert work.is_dir() and not any(work.iterdir())


def test_in_place_a_workbooks_numbers_stay_numbers_and_its_dates_refuse(tmp_path):
    def grade(extra):
        book, path = openpyxl.Workbook(), tmp_path / f"{type(extra).__name__}.xlsx"
        book.active.append(["question", "answers", "response", "cost"])
        book.active.append(["Why?", "red", "red", extra])
        book.save(path)
        selfknow.grade(data=path, out=path)
        return openpyxl.load_workbook(path).active["D2"].value

    assert grade(1234.5678) == 1234.5678
    with pytest.raises(selfknow.SelfKnowError, match="'cost' in row 1 would not keep its value"):
        grade(datetime(2024, 3, 1, 9, 30))


def test_labels_added_in_place_are_not_replaced_by_the_files_first_author(backbone, tmp_path):
    run = {"model": backbone, "data": tiny.questions(2), "out": tmp_path / "rows.jsonl"}
    selfknow.generate(**run)
    selfknow.grade(data=run["out"], out=run["out"], regrade=True, grader=lambda _: True)
    with pytest.raises(selfknow.SelfKnowError, match="Choose another --out"):
        selfknow.generate(**run)
