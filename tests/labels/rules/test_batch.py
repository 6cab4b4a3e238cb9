import json
import threading
from pathlib import Path

import numpy as np
import pytest

from selfknow.errors import SelfKnowError
from selfknow.labels.rules import grade_records, grade_response, math_process

with open(Path(__file__).with_name("cases.jsonl"), encoding="utf-8") as lines:
    CASES = [json.loads(line) for line in lines]


def row(response="Lima", **fields):
    return {"question": "Capital of Peru?", "answers": ["Lima"], "response": response} | fields


def labels(rows):
    return [record["correct"] for record in rows]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_cases(case, monkeypatch):
    if None in case["allowed"]:
        monkeypatch.setattr(math_process, "DEADLINE_SECONDS", 0.3)
    assert grade_response(case) in case["allowed"], case["why"]


def test_labels_are_set_in_place_and_counted():
    thinking = row(prompt="<think>\n", finish_reason="length")
    rows = [row(), row("Cusco"), row(""), row(answers=[" "]), row(None), thinking]
    summary = grade_records(rows)
    assert labels(rows) == [True, False, False, None, None, False]
    assert str(summary) == "1 correct, 3 wrong, 2 ungraded (as trivia)"


def test_the_rows_task_wins_then_the_argument_then_choices():
    half = {"answers": ["1/2"], "response": "2/4"}
    rows = [dict(half), half | {"task": "trivia"}]
    grade_records(rows, task="math")
    assert labels(rows) == [True, False]
    assert grade_response(row(answers=["B"], choices=["Cusco", "Lima"])) is True


def test_labels_that_came_with_the_rows():
    rows = [row(correct=False), row(correct=True, answers=[]), row(correct=None)]
    assert grade_records(rows).kept == 2
    assert labels(rows) == [False, True, True]
    assert grade_records(rows, regrade=True).kept == 1
    assert labels(rows) == [True, True, True]


@pytest.mark.parametrize("task", ["trivia", "math", "choice"])
@pytest.mark.parametrize("error", ["#N/A", " #DIV/0! ", "#NAME?", "#WERT!", "Err:502", np.nan])
def test_a_spreadsheets_error_is_no_gold(task, error):
    assert grade_response(row(str(error), answers=[error]), task) is None
    assert grade_response(row(answers=[error, "Lima"])) is True


def test_a_hash_may_start_a_gold():
    assert grade_response(row("#MeToo", answers=["#MeToo"])) is True


def test_aliases_may_be_any_sequence():
    assert grade_response(row(answers=np.array(["Ciudad de los Reyes", "Lima"]))) is True


def test_a_callable_gets_a_copy_and_its_failures_are_counted():
    verdicts = iter([1, np.False_, None, TimeoutError("slow judge"), "no", 0.5])

    def grader(record):
        assert record["task"] == "trivia"
        record["answers"].clear()
        if isinstance(verdict := next(verdicts), Exception):
            raise verdict
        return verdict

    rows = [row(id=f"q{i}") for i in range(6)]
    summary = grade_records(rows, grader=grader)
    assert json.dumps(labels(rows)) == "[true, false, null, null, null, null]"
    assert (summary.correct, summary.wrong, summary.ungraded, summary.failed) == (1, 1, 4, 3)
    assert summary.first_failure == "row 4 (id q3): TimeoutError: slow judge"
    assert rows[0] == row(id="q0", correct=True)


def test_concurrency_runs_calls_together_and_keeps_order():
    barrier = threading.Barrier(3, timeout=30)

    def grader(record):
        barrier.wait()
        return record["response"] == "Lima"

    grader.concurrency = 3
    rows = [row(), row("Cusco"), row("Cusco"), row(), row(), row("Quito")]
    grade_records(rows, grader=grader)
    assert labels(rows) == [True, False, False, True, True, False]


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        (row(task="poetry"), {}, "poetry"),
        (row(), {"task": "maths"}, "maths"),
        (row(["Lima"]), {}, "row 2 is not text"),
        (row(), {"grader": "module:function"}, "must be callable"),
    ],
)
def test_mistakes_are_refused_before_any_row_changes(bad, options, message):
    rows = [row(), bad]
    with pytest.raises(SelfKnowError, match=message):
        grade_records(rows, **options)
    assert "correct" not in rows[0]


def test_the_summary_names_the_built_in_graders_and_counts_their_rows():
    rows = [row(), row("4", task="math", answers=["4"]), row(task="choice", correct=True)]
    summary = grade_records(rows)
    assert summary.kept == 1 and "(as math and trivia)" in str(summary)
    assert grade_records(rows).kept == 3
    assert str(grade_records([row()], grader=bool)) == "1 correct, 0 wrong, 0 ungraded"


def test_a_failure_in_regrading_keeps_the_label():
    def grader(record):
        raise TimeoutError("The judge is slow.")

    rows = [row(correct=True), row(correct=False), row()]
    summary = grade_records(rows, grader=grader, regrade=True)
    assert labels(rows) == [True, False, None]
    assert (summary.failed, summary.kept, summary.ungraded) == (3, 2, 1)
    assert str(summary).endswith("The judge is slow")


@pytest.mark.parametrize(("verdict", "expected"), [(False, False), (None, True)])
def test_a_callable_regrades_rows_without_gold_unless_it_abstains(verdict, expected):
    rows = [row(answers=[], correct=True)]
    grade_records(rows, grader=lambda record: verdict, regrade=True)
    assert labels(rows) == [expected]
