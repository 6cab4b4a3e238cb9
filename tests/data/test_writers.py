import csv
import io
import json

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfknow.data import table_writers
from selfknow.data.readers import read_records
from selfknow.data.readers.columns import Columns
from selfknow.data.writers import check_format, encode_records
from selfknow.errors import SelfKnowError

FORMATS = [".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".parquet"]
FORMULAS = ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
AWKWARD = [*FORMULAS, "007", "7", "1,5", "null", "TRUE", "#N/A", '"a"', "'a", '["a"]', "{", "```"]
AWKWARD += [" a ", "a\r\nb", "a\tb\nc\td", "a;b|c, d", "\0\x1b", "\u2060", "\ufeffa", "e\u0301"]
AWKWARD += ["_x000D_", "_x005F_", "x005F_", "a\u2028\x85", "\uffff", "🙂", "json_cells", "sep=;"]

texts = st.sampled_from(["", " ", "\n", *AWKWARD]) | st.text(max_size=6)
filled = texts.filter(str.strip)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(10**20), 10**20),
    st.floats(allow_nan=False, allow_infinity=False),
    texts,
    st.just("\ud83d"),
)
others = st.recursive(
    scalars, lambda x: st.lists(x, max_size=2) | st.dictionaries(texts, x, max_size=2), max_leaves=3
)
fields = st.fixed_dictionaries(
    {"id": filled | st.integers(), "question": filled},
    optional={
        "sample": st.integers(0, 9),
        "messages": st.lists(
            st.fixed_dictionaries({"role": st.just("user"), "content": texts}),
            min_size=1,
            max_size=2,
        ),
        "context": filled | st.lists(filled, max_size=2),
        "answerable": st.booleans(),
        "answers": st.lists(filled.map(str.strip), unique=True, max_size=3),
        "prompt": filled,
        "response": texts,
        "response_ids": st.lists(st.integers(0, 10**6), max_size=3),
        "correct": st.none() | st.booleans(),
        "p_correct": st.floats(0, 1),
    },
)
names = (st.sampled_from(["x", "y", "body"]) | texts).filter(lambda n: not Columns({}).field_of(n))
tables = st.lists(
    st.builds(lambda a, b: a | b, fields, st.dictionaries(names, others, max_size=3)),
    min_size=1,
    max_size=4,
)


def encoded(records, suffix):
    return b"".join(encode_records(records, f"out{suffix}"))


def read_back(folder, content, suffix):
    (folder / f"out{suffix}").write_bytes(content)
    return read_records(folder / f"out{suffix}", quiet=True)


def assert_round_trip(folder, records):
    """Compared as JSON, in which 1, 1.0 and true differ."""
    expected = json.dumps([record | {"format_version": 1} for record in records], sort_keys=True)
    for suffix in FORMATS:
        back = read_back(folder, encoded(records, suffix), suffix)
        assert json.dumps(back, sort_keys=True) == expected, suffix


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(tables)
def test_any_table_reads_back_the_same(tmp_path_factory, records):
    assert_round_trip(tmp_path_factory.getbasetemp(), records)


def test_awkward_text_reads_back_in_any_place(tmp_path):
    places = ("id", "question", "context", "prompt", "response")
    records = [dict.fromkeys((*places, text), text) | {"choices": [text, ""]} for text in AWKWARD]
    assert_round_trip(tmp_path, records)


def test_a_column_may_mix_types(tmp_path):
    values = [7, "007", 7.0, True, None, "", [], {}, {"a": 1}, 0.1 + 0.2, 2**63]
    records = [
        {"id": value if n < 2 else n, "question": "q", "x": value} for n, value in enumerate(values)
    ]
    assert_round_trip(tmp_path, [*records, {"id": "z", "question": "q", "response": ""}])


def test_no_cell_is_a_formula():
    records = [{"question": text, text: text} for text in FORMULAS]
    for suffix, delimiter in ((".csv", ","), (".tsv", "\t")):
        text = io.StringIO(encoded(records, suffix).decode("utf-8-sig"), newline="")
        cells = [cell for row in csv.reader(text, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.lstrip(" ").startswith(tuple("=+-@\t\r"))]
    sheet = openpyxl.load_workbook(io.BytesIO(encoded(records, ".xlsx"))).active
    assert (sheet["A2"].value, sheet["A2"].quotePrefix) == ("=1+1", True)
    assert {cell.data_type for row in sheet.iter_rows() for cell in row} == {"s", "n"}


RECORD = {"id": "1", "question": "é?", "answers": ["a"], "correct": True, "p_correct": 0.25}


def test_other_programs_see_plain_values():
    assert encoded([RECORD], ".CSV").decode() == (
        "\ufeffid,question,answers,correct,p_correct,format_version,json_cells\r\n"
        '1,é?,"[""a""]",true,0.25,1,\r\n'
    )
    stamped = RECORD | {"format_version": 1}
    assert json.loads(encoded([RECORD] * 2, ".json")) == [stamped] * 2
    sheet = openpyxl.load_workbook(io.BytesIO(encoded([RECORD], ".xlsx"))).active
    assert [cell.value for cell in sheet[2]][:6] == ["1", "é?", '["a"]', True, 0.25, 1]
    table = pyarrow.parquet.ParquetFile(io.BytesIO(encoded([RECORD], ".parquet"))).read()
    assert table.to_pylist() == [stamped | {"json_cells": ""}]


def test_a_table_may_be_labelled_and_saved_again_in_a_spreadsheet(tmp_path):
    record = {"id": 7, "question": "=é", "correct": None, "p_correct": 0.25, "seen": True}
    header, row = csv.reader(io.StringIO(encoded([record], ".csv").decode("utf-8-sig")))
    row[2:5] = "WAHR", "0,25", "TRUE"
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=";").writerows([["Checked"], [*header, "note"], [*row, "ok"]])
    assert read_back(tmp_path, text.getvalue().encode("cp1252"), ".csv") == [
        record | {"correct": True, "format_version": 1, "note": "ok"}
    ]


def test_a_header_may_be_restyled(tmp_path):
    header, row = encoded([{"id": 7, "question": "=1"}], ".csv").split(b"\n", 1)
    content = header.upper().replace(b"_", b" ") + b"\n" + row
    assert read_back(tmp_path, content, ".csv") == [
        {"id": 7, "question": "=1", "format_version": 1}
    ]


def test_what_a_sheet_cannot_hold_is_refused(tmp_path, monkeypatch):
    assert_round_trip(tmp_path, [{"id": 1, "question": "x" * 32_767}])
    for text in ("x" * 32_768, "🙂" * 16_384):
        with pytest.raises(SelfKnowError, match=r"out.xlsx: 'response' in row 2 has 32,768 char"):
            encoded([RECORD, {"response": text}], ".xlsx")
    monkeypatch.setattr(table_writers, "MAX_SHEET_ROWS", 3)
    with pytest.raises(SelfKnowError, match=r"3 rows .* room for 2 .* Write \.csv"):
        encoded([RECORD] * 3, ".xlsx")


@pytest.mark.parametrize("name", ["out.xls", "out.txt", "out.jsonl.gz", "out.ods"])
def test_an_unknown_extension_is_refused(name):
    with pytest.raises(SelfKnowError, match=f"{name}: end its name in"):
        check_format(name)


@pytest.mark.parametrize("name", ["out", "/dev/stdout", "out.NDJSON"])
def test_other_names_get_json_lines(name):
    assert list(encode_records([{"id": 1}], name)) == [b'{"id": 1, "format_version": 1}\n']
