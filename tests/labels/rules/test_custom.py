import json

import pytest

from selfknow.errors import SelfKnowError
from selfknow.labels.rules import resolve_grader


def test_from_a_module():
    assert resolve_grader("json:JSONDecoder.decode") is json.JSONDecoder.decode


def test_from_a_file(tmp_path):
    (tmp_path / "mine.py").write_text("def grade(record):\n    return record['response'] == 'x'\n")
    assert resolve_grader(f"{tmp_path}/mine.py:grade")({"response": "x"}) is True


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("json", "package.module:function"),
        ("no_such_module:grade", "No module named"),
        ("json:grade", "defines no 'grade'"),
        ("math:pi", "not a function"),
        ("{}/absent.py:grade", "does not exist"),
        ("{}/broken.py:grade", "SyntaxError"),
    ],
)
def test_mistakes(tmp_path, name, message):
    (tmp_path / "broken.py").write_text("def (")
    with pytest.raises(SelfKnowError, match=message):
        resolve_grader(name.format(tmp_path))
