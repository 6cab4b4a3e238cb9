import json
import zlib
from pathlib import Path

import pytest

from selfknow.chat.replies import last_box
from selfknow.labels.rules import grade_response

DATA = Path(__file__).resolve().parents[4] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")


def read(name):
    with open(DATA / f"{name}.jsonl", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


@pytest.mark.parametrize("name", ["grader_gsm8k", "grader_math"])
def test_math(name):
    rows = read(name)
    for row in rows:  # The reference takes "4:30 \text{ p.m.}" to differ from "\text{4:30 p.m.}".
        if row["answers"] == [r"\text{4:30 p.m.}"]:
            row["correct"] = "4:30" in last_box(row["response"])
    assert sum(grade_response(row, "math") == row["correct"] for row in rows) >= 0.995 * len(rows)


def test_trivia_on_the_development_half():
    rows = [
        r for r in read("grader_evouna_triviaqa") if zlib.crc32(r["question"].encode()) % 2 == 0
    ]
    pairs = [(row["correct"], grade_response(row)) for row in rows]
    whole_word_agreement = 0.924
    assert sum(truth == label for truth, label in pairs) >= (whole_word_agreement + 0.025) * len(
        rows
    )
    on_wrong = [label for truth, label in pairs if not truth]
    assert sum(on_wrong) <= 0.035 * len(on_wrong)
