import json

import pytest

from selfknow.data.readers import read_records
from selfknow.data.readers.rows import MAX_DEPTH, MAX_ROW_SIZE
from selfknow.errors import SelfKnowError

ROWS = [{"id": "a", "question": "é\u2028b\x85c"}, {"id": 7, "question": "d", "more": {"x": [1]}}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
GOOD = b'{"question": "q"}\n'


@pytest.mark.parametrize("name", ["d.jsonl", "d.JSON"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\r\n" + "\r\n  \r\n".join(LINES) + "\r\n",
        json.dumps(ROWS),
        json.dumps({"version": 1, "data": ROWS}, indent=1),
    ],
    ids=["lines", "blank lines", "array", "wrapper"],
)
def test_forms(tmp_path, name, encoding, text):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_records(tmp_path / name) == ROWS


def test_one_line_documents(tmp_path):
    for document, rows in [(ROWS[1], ROWS[1:]), ({"data": ROWS}, ROWS)]:
        (tmp_path / "d.json").write_text(json.dumps(document))
        assert read_records(tmp_path / "d.json") == rows


@pytest.mark.parametrize("name", ["d.jsonl", "d.json"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD + b'\n{"question": "cut', "line 3: not valid JSON"),
        (b'\n[\n{"question": "q"},\n]', "line [34]: not valid JSON"),
        (GOOD * 2 + b"[1]", "line 3: a row must be an object"),
        (GOOD + b'{"question": " "}', "line 2: the question is empty"),
        (GOOD * 999 + b'{"question": "\xe9"}', "line 1000: the text is not utf-8.*--encoding"),
        (GOOD + b'{"question": "q", "format_version": 2}', "line 2: .*format_version 2.*Upgrade"),
        (GOOD + b'{"question": ' + b"9" * 5000 + b"}", "line 2: a number has too many"),
        (GOOD + b'{"x": ' + b"[" * 100_000, "line 2: .*nested deeper"),
        (GOOD + b'{"x": ' + b"[" * MAX_DEPTH + b"]" * MAX_DEPTH + b"}", "line 2: .*nested deeper"),
        (b"", "is empty"),
        (b"[]", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SelfKnowError, match=message):
        read_records(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.jsonl", '{"question": "%s"}'),
        ("d.json", '[{"question": "%s"}]'),
        ("d.csv", "question\n%s"),
    ],
)
def test_row_size_limit(tmp_path, name, text):
    (tmp_path / name).write_text(text % ("x" * (MAX_ROW_SIZE + 1)))
    with pytest.raises(SelfKnowError, match="limit of 16,000,000"):
        read_records(tmp_path / name)


def test_limit_stops_before_a_bad_line(tmp_path):
    (tmp_path / "d.jsonl").write_bytes(GOOD * 2 + b"broken")
    assert len(read_records(tmp_path / "d.jsonl", limit=2)) == 2
