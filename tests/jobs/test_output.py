"""A file of records replaces only the same command's untouched output, or its input in full."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
import tiny
from jobs.snapshots import refused

import selfknow
from selfknow import SelfKnowError
from selfknow.cli.main import main
from selfknow.data.readers import read_records
from selfknow.jobs.output import Output
from selfknow.jobs.run_file import read_run

ROWS = [
    {"question": f"Why {i}?", "answers": ["So"], "response": "So" if i else "No", "note": "é"}
    for i in range(6)
]
CELLS = [["question", "answers", "response", "note"], ["Why?", "So", "So", "=1"]]
STORED = Path(__file__).parents[1] / "release" / "stored" / "v1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_jsonl(tmp_path / "a.jsonl", ROWS)
    return tmp_path


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def workbook(change=lambda book: None):
    book = openpyxl.Workbook()
    for line in [CELLS[0], ["Why?", "So", "So", 7], ["How?", 12, "12", None]]:
        book.active.append(line)
    change(book)
    book.save("a.xlsx")
    return "a.xlsx"


@pytest.mark.parametrize(
    ("suffix", "start"), [("jsonl", b"{"), ("csv", b""), ("xlsx", b"PK"), ("parquet", b"PAR1")]
)
def test_the_extension_decides_and_a_command_can_be_repeated(suffix, start):
    out = Path(f"out.{suffix}")
    out.touch()
    selfknow.grade(data="a.jsonl", out=out, limit=2)
    selfknow.grade(data="a.jsonl", out=out)
    selfknow.grade(data=out, out=out, regrade=True)
    assert out.read_bytes().startswith(start)
    assert [row["correct"] for row in read_records(out)] == [False] + [True] * 5
    selfknow.grade(data="a.jsonl", out=out, limit=3)
    assert len(read_records(out)) == 3


@pytest.mark.parametrize("name", ["mine.jsonl", "book.xlsx", "out.jsonl.run.json"])
def test_a_users_file_is_refused_before_any_work(name, folder, capsys):
    Path(name).write_text('{"mine": 1}')
    out = name.removesuffix(".run.json")
    for command in ("generate", "grade", "score"):
        model = ["--model", "./absent"] * (command != "grade")
        assert main([command, "--data", "a.jsonl", "--out", out, *model]) == 2
        assert name in capsys.readouterr().err
    assert Path(name).read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("name", "old", "new"), [("o.jsonl", "false", "true"), ("o.jsonl.run.json", "built-in", "me")]
)
def test_an_edited_output_is_refused(name, old, new, folder):
    selfknow.grade(data="a.jsonl", out="o.jsonl")
    edit(name, old, new)
    with refused(folder, f"{name} has been edited"):
        selfknow.grade(data="a.jsonl", out="o.jsonl")


def test_another_commands_output_is_refused(folder):
    Output("o.jsonl", "generate").write(ROWS, {})
    with refused(folder, "output of `selfknow generate`"):
        selfknow.grade(data="a.jsonl", out="o.jsonl")


def test_working_in_place_does_not_make_a_users_file_ours(folder):
    selfknow.grade(data="a.jsonl", out="o.jsonl")
    edit("o.jsonl", "false", "true")
    for name in ("a.jsonl", "o.jsonl"):
        for _ in range(2):
            selfknow.grade(data=name, out=name)
        with refused(folder, "did not write"):
            selfknow.grade(data=ROWS[:1], out=name)
    assert all(row["correct"] for row in read_records("o.jsonl"))


def test_in_place_keeps_every_key_even_a_blank_one(checkpoint):
    rows = [row | {"context": "", "choices": None, "meta": {"n": [1.5]}} for row in ROWS]
    tiny.write_jsonl(Path("a.jsonl"), rows)
    selfknow.grade(data="a.jsonl", out="a.jsonl", limit=6)
    selfknow.score(model=checkpoint, data="a.jsonl", out="a.jsonl")
    for old, new in zip(rows, tiny.read_jsonl(Path("a.jsonl")), strict=True):
        assert new.items() >= old.items() and new.keys() >= {"correct", "p_correct"}


def test_a_users_plain_table_is_graded_in_place():
    Path("a.csv").write_text("\ufeff" + "".join(",".join(line) + "\r\n" for line in CELLS))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS[1:]), "a.parquet")
    Path("b.csv").write_text("answers,response\nSo,So\n")
    for name in ("a.csv", "b.csv", "a.parquet", workbook()):
        before = read_records(name, need=())
        selfknow.grade(data=name, out=name)
        for old, new in zip(before, read_records(name, need=()), strict=True):
            assert new["correct"] and str(new.get("note") or "") == str(old.get("note") or "")


@pytest.mark.parametrize("name", ["a.jsonl", "sub/../a.jsonl", "soft.jsonl", "hard.jsonl"])
@pytest.mark.parametrize("command", ["grade", "score"])
def test_a_limit_never_cuts_the_input_under_any_name(name, command, folder):
    Path("sub").mkdir()
    os.symlink("a.jsonl", "soft.jsonl")
    os.link("a.jsonl", "hard.jsonl")
    with refused(folder, "its 6 rows would become 2"):
        getattr(selfknow, command)(data="a.jsonl", out=name, limit=2)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": {"path": "a.jsonl", "skip": 1}}, "6 rows would become 5"),
        ({"data": ["a.jsonl", "sub/a.jsonl"], "limit": 6}, "replace the input"),
        ({"data": "sub", "out": "sub/a.jsonl"}, "replace the input"),
        ({"columns": "question=note"}, "'question' in row 1|'note'"),
        ({"columns": "question="}, "'question'"),
    ],
)
def test_a_selection_never_replaces_its_source(settings, cause, folder):
    Path("sub").mkdir()
    shutil.copy("a.jsonl", "sub")
    with refused(folder, cause):
        selfknow.grade(**{"data": "a.jsonl", "out": "a.jsonl"} | settings)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.jsonl", '{"answer": "So", "response": "So"}', "'answer' would be renamed"),
        ("b.jsonl", '{"answers": {"text": ["So"], "answer_start": [3]}, "response": "So"}', "keep"),
        ("b.jsonl", json.dumps(ROWS), "no longer be a JSON list"),
        ("b.jsonl", json.dumps({"version": 1, "data": ROWS}, indent=1), "one JSON document"),
        ("b.csv", "answers;response\nSo;So\n", "separated by ','"),
        ("b.csv", "My quiz\nanswers,response\nSo,So\n", "first row"),
        ("b.csv", "answers,response,x,x\nSo,So,1,2\n", "name of its own"),
        ("b.csv", "answers,response\nSo,So\n".encode("utf-16"), "encoding"),
    ],
)
def test_a_layout_that_would_not_survive_is_refused(name, content, cause, folder):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with refused(folder, f"{name} is the input too.*{cause}"):
        selfknow.grade(data=name, out=name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda book: book.create_sheet("Notes"), "other sheets"),
        (lambda book: book.active.cell(3, 4, "=1+1"), "formula"),
        (lambda book: setattr(book.active["A2"], "font", openpyxl.styles.Font(b=True)), "format"),
    ],
)
def test_a_workbook_that_holds_more_than_a_table_is_refused(change, cause, folder):
    name = workbook(change)
    with refused(folder, cause):
        selfknow.grade(data=name, out=name)


def test_a_link_cannot_put_one_format_under_anothers_name(folder):
    os.symlink("book.xlsx", "link.jsonl")
    with refused(folder, "extension differs"):
        selfknow.grade(data="a.jsonl", out="link.jsonl")


def test_a_result_may_lie_beside_the_shards_that_it_came_from():
    Path("run").mkdir()
    shutil.copy("a.jsonl", "run/shard-0.jsonl")
    for limit in (None, 2):
        selfknow.grade(data="run", out="run/graded.jsonl", limit=limit)
    assert len(read_records("run/graded.jsonl")) == 2


def test_standard_output_is_appended_to_and_gets_no_run_file(folder):
    command = [sys.executable, "-m", "selfknow", "grade", "--data", "a.jsonl"]
    command += ["--out", "/dev/stdout"]
    Path("log").write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    with open("log", "ab") as log:
        subprocess.run(command, stdout=log, check=True)
    assert len(tiny.read_jsonl(Path("log"))) == 12
    assert sorted(os.listdir()) == ["a.jsonl", "log"]


def test_finished_work_is_saved_if_the_format_cannot_hold_it():
    with pytest.raises(SelfKnowError, match=r"saved in o\.xlsx\.rescued\.jsonl"):
        selfknow.grade(data=[ROWS[1] | {"note": "x" * 40_000}], out="o.xlsx")
    assert not Path("o.xlsx").exists()
    assert read_records("o.xlsx.rescued.jsonl")[0]["correct"] is True


@pytest.mark.parametrize("out", ["a.jsonl", "o.jsonl"])
def test_an_edit_during_the_run_stays_and_so_does_the_work(out):
    def grader(record):
        Path(out).write_text("mine")
        return True

    with pytest.raises(SelfKnowError, match="rescued"):
        selfknow.grade(data="a.jsonl", out=out, grader=grader)
    assert Path(out).read_text() == "mine"
    assert len(read_records(f"{out}.rescued.jsonl")) == 6


def test_an_output_without_a_digest_is_kept_as_a_backup():
    for name in ("records.jsonl", "records.jsonl.run.json"):
        shutil.copy(STORED / name, name)
    for _ in range(2):
        selfknow.grade(data="a.jsonl", out="records.jsonl")
    backups = {path.stem: path.read_bytes() for path in Path().glob("*.bak")}
    assert backups == {path.name: path.read_bytes() for path in STORED.glob("records.*")}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda rows: rows[:2], {"model": "a/b", "grader": "g"}),
        (
            lambda rows: [row | {"correct": False} for row in rows],
            {"model": "a/b", "grader": "g, labels given with the data"},
        ),
        (
            lambda rows: [*rows, ROWS[0] | {"response": "Other"}],
            {"model": "a/b", "grader": "g", "mixed_responses": True},
        ),
        (lambda rows: [row | {"response": "Other"} for row in rows], {}),
    ],
    ids=["filtered", "relabelled", "extended", "replaced"],
)
def test_a_run_file_vouches_only_for_the_responses_that_it_saw(change, expected):
    rows = [row | {"correct": True} for row in ROWS]
    Output("o.jsonl", "generate").write(rows, {"model": "a/b", "grader": "g"})
    tiny.write_jsonl(Path("o.jsonl"), change(rows))
    assert read_run("o.jsonl") == expected
    selfknow.grade(data="o.jsonl", out="graded.jsonl")
    assert read_run("graded.jsonl").get("model") == expected.get("model")
