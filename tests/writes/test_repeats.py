import pytest
import tiny

import selfknow


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx", "rows.parquet"])
def test_regrading_our_own_table_in_place_adds_no_column(tmp_path, name):
    rows = selfknow.grade(data=tiny.graded_records(4), out=tmp_path / name)
    selfknow.grade(data=tmp_path / name, out=tmp_path / name, regrade=True)
    assert selfknow.grade(data=tmp_path / name) == [row | {"format_version": 1} for row in rows]


def test_an_empty_folder_of_the_users_outlives_its_use_for_work(tmp_path):
    (work := tmp_path / "mine").mkdir()
    selfknow.grade(data=tiny.graded_records(2), work_dir=work)
    assert work.is_dir() and not any(work.iterdir())
