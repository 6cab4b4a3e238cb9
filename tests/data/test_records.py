import datetime
import hashlib
import json
import os
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest
from tiny import write_records

from selfknow.data.records import question_key, question_mark, question_text, task_of
from selfknow.errors import SelfKnowError


def key(question, **rest):
    return question_key({"question": question, **rest})


def chat(*turns):
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[i % 2], "content": t} for i, t in enumerate(turns)]}


def test_task_precedence():
    assert task_of({"task": "math", "choices": ["a"]}, "trivia") == "math"
    assert task_of({"choices": ["a"]}, "math") == "math"
    assert task_of({"choices": ["a"]}) == "choice"
    assert task_of({"task": None}) == "trivia"
    with pytest.raises(SelfKnowError, match="Unknown task 'poetry'"):
        task_of({"task": "poetry"})


def test_question_text_precedence():
    assert question_text({"question": "q", "prompt": "p", **chat("m")}) == "q"
    assert question_text({"prompt": "p", **chat("first", "a", "last", "b")}) == "last"
    assert question_text(chat([{"type": "text", "text": "part"}])) == "part"
    assert question_text({"prompt": "p"}) == "p"


@pytest.mark.parametrize(
    "pair",
    [
        ("Who wrote “Dracula”?", " who  wrote Dracula"),
        ("Who is Spider-Man's aunt?", "Who is Spider Man’s aunt"),
        ("Pokémon\u00a0?", "POKEMON"),
        ("Кто он?", "кто он"),
        ("谁写了红楼梦？", "谁写了红楼梦"),
    ],
)
def test_spellings_share_a_key(pair):
    assert key(pair[0]) == key(pair[1])


def test_different_questions_have_different_keys():
    questions = ["2+3", "2-3", "2*3", "2/3", "2.3", "23", "23!", "x=y", "x≠y", "x-y", "x y"]
    questions += ["?", "??", "🙂", "🙁", "谁", "哪", "काल", "कुल", "かき", "かぎ"]
    keys = {key(question) for question in questions}
    assert len(keys) == len(questions) and all(keys)


def test_key_covers_choices_and_every_user_turn():
    assert key("Which?", choices=["a", "b"]) == key("Which?", choices=["b", "a"])
    assert key("Which?", choices=["a", "b"]) != key("Which?", choices=["a", "c"])
    assert question_key(chat("Why?")) == key("Why?")
    assert question_key(chat("Why?", "x", "Sure?")) != question_key(chat("How?", "x", "Sure?"))


def test_odd_values_are_written_as_strict_json(tmp_path):
    record = {
        "question": "é\u2028\x85",
        "nested": {(1, 2): [float("nan"), np.float32("inf")]},
        "day": datetime.date(2020, 1, 2),
        "raw": b"\xff",
        "price": Decimal("1.10"),
        "half": "\ud83d",
        "ids": np.arange(2),
    }
    path = tmp_path / "new" / "out.jsonl"
    write_records(path, [record])
    (line,) = path.read_text("utf-8").splitlines()
    assert "é" in line and "format_version" not in record
    assert json.loads(line) == record | {
        "nested": {"(1, 2)": [None, None]},
        "day": "2020-01-02",
        "raw": "/w==",
        "price": "1.10",
        "ids": [0, 1],
        "format_version": 1,
    }


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def interrupted():
        yield {"question": "new"}
        raise KeyboardInterrupt

    path = tmp_path / "out.jsonl"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_records(path, interrupted())
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    for bad in (tmp_path, path / "under_a_file.jsonl"):
        with pytest.raises(SelfKnowError, match=bad.name):
            write_records(bad, [])


def test_stdout_is_utf8_and_imports_are_light():
    code = (
        "import sys, selfknow.data.readers, selfknow.data.splits, selfknow.data.writers as r;"
        "r.print_records([{'question': '\\u8c01'}]);"
        "assert not {'torch', 'datasets', 'pyarrow', 'bs4', 'clevercsv', 'openpyxl'}"
        " & set(sys.modules)"
    )
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    out = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, check=True)
    assert json.loads(out.stdout)["question"] == "谁"


def test_a_mark_is_a_short_digest_of_the_key():
    mark = question_mark({"question": " WHO wrote Dracula? "})
    assert mark == hashlib.sha256(b"who wrote dracula").hexdigest()[:10]
    assert mark != question_mark({"question": "Who wrote \ud83d?"})
