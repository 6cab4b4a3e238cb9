"""Which column is the gold, and what its cell means."""

from pathlib import Path

import pytest

from selfknow.data.grading import grade_response
from selfknow.data.readers import read_records
from selfknow.errors import SelfKnowError

CASES = Path(__file__).parent / "cases"


def gold(records):
    return [record["answers"] for record in records]


def test_numbered_columns_ask_where_positions_start(offers):
    assert offers(read_records, CASES / "numbered_choices.csv", "line 2: the answer '1'") == {
        "answer_index=answer": [["B"], ["C"]],
        "answer_position=answer": [["A"], ["B"]],
    }
    assert offers(read_records, CASES / "numbered_options.csv", "count from 0") == {
        "answer_index=Answer": [["C"]],
        "answer_position=Answer": [["B"]],
    }


@pytest.mark.parametrize(
    "header",
    [
        *("choice0,choice1,choice2", "Option 1,Option 2,Option 3", "choice_1,choice_2,choice_3"),
        *("ending0,ending1,ending2", "Answer 1,Answer 2,Answer 3", "answerA,answerB,answerC"),
        *("opa,opb,opc", "1,2,3", "A,B,C", "Option #1,Option #2,Option #3"),
    ],
)
def test_option_columns(read, offers, header):
    table = f"question,{header},Correct Answer\nq,x,y,z,"
    for cell in ("B", "y"):
        (record,) = read(table + cell)
        assert (record["choices"], record["answers"]) == (["x", "y", "z"], ["B"])
    assert offers(read, table + "2.0", "count from 0") == {
        "answer_index=Correct Answer": [["C"]],
        "answer_position=Correct Answer": [["B"]],
    }


@pytest.mark.parametrize("cell", ["Option 2", "option2", "B) y", "(b)"])
def test_gold_may_name_its_column_or_repeat_its_text(read, cell):
    assert gold(read(f"question,Option 1,Option 2,answer\nq,x,y,{cell}")) == [["B"]]


def test_a_number_among_numbered_options_may_be_text(read, offers):
    assert offers(read, "question,opt1,opt2,opt3,answer\nq,2,3,4,2", "text or a position") == {
        "answer_text=answer": [["A"]],
        "answer_index=answer": [["C"]],
        "answer_position=answer": [["B"]],
    }
    assert gold(read("question,opt1,opt2,answer\nq,20,30,30")) == [["B"]]


def test_numbered_columns_need_not_be_options(read):
    assert "choices" not in read("question,answer,Answer 1,Answer 2\nq,Rome,Rome,Pisa")[0]
    (record,) = read("question,answer,option1,option2\nq,1,x,y", columns="choices=")
    assert (record["answers"], record["option1"]) == (["1"], "x")


@pytest.mark.parametrize(
    ("table", "columns", "message"),
    [
        ("question,A,B,answer\nq,x,y,0", "answer_position=answer", "from 1 to 2, not '0'"),
        ("question,answer\nq,1", "answer_position=answer", "not multiple choice"),
        ("question,answer\nq,1", "answer_index=answer,answer_text=answer", "only one of"),
    ],
)
def test_bad_positions(read, table, columns, message):
    with pytest.raises(SelfKnowError, match=message):
        read(table, columns=columns)


def test_two_gold_columns_are_both_named(offers):
    assert offers(read_records, CASES / "two_answer_columns.csv", "line 2: both") == {
        "answers=Correct Answer": [["Rome"]],
        "answers=Answer": [["Milan"]],
    }


@pytest.mark.parametrize(
    "name", ["ground_truth", "Expected Answer", "gold", "target", "correctAnswer", "final_answer"]
)
def test_any_rival_that_differs_is_refused(offers, name):
    rows = [{"question": "q", "answer": cell, name: "Rome"} for cell in ("rome", "Milan")]
    assert offers(read_records, rows, "Row 2: both")[f"answers={name}"] == [["Rome"]] * 2
    chosen = read_records(rows, columns="answers=answer")
    assert read_records(chosen) == chosen


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"answer": "", "Correct Answer": "Rome"}, ["Rome"]),
        ({"answer": "Rome", "possible_answers": ["Roma", "Rome"]}, ["Rome"]),
        ({"choices": ["x", "y"], "answer": "B", "correct_answer": "y"}, ["B"]),
        ({"answer": "Half of 18 is 9, so nine.", "final_answer": 9}, ["9"]),
        ({"solution": "It is 2 or 9.", "Final Answer": "9"}, ["9"]),
        ({"solution": "It is 2 or 9.", "expected_answer": "9"}, ["9"]),
        ({"solution": ["So \\boxed{9}."]}, ["9"]),
        ({"answer": "Rome", "ground_truth": "Milan", "format_version": 1}, ["Rome"]),
    ],
)
def test_columns_that_agree(row, expected):
    assert gold(read_records([{"question": "q", **row}])) == [expected]


def test_a_final_answer_beats_the_solution():
    (record,) = read_records(CASES / "final_answer_column.jsonl", task="math")
    assert record["answers"] == ["9"] and grade_response(record) is True


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        ({"solution": "and so " * 20}, "all of 'solution' is taken as the gold"),
        ({"answer": "Rome", "Reference": "Atlas, p. 3"}, "--columns answers=Reference"),
        ({"answer": "Honey; Wax"}, "--columns answer_list=answer"),
        ({"answers": "Honey, Wax"}, "--columns answer_list=answers"),
    ],
)
def test_doubtful_gold_is_warned_of_once(caplog, row, warning):
    records = read_records([{"question": "q", **row}] * 3)
    assert caplog.text.count(warning) == 1 and len(records[0]["answers"]) == 1


@pytest.mark.parametrize("columns", [None, "answers=Correct Answers"])
def test_semicolons_separate_the_answers_of_a_plural_column(columns):
    (record,) = read_records(CASES / "semicolon_answers.csv", columns=columns)
    assert record["answers"] == ["Honey", "Wax", "Bees make honey"] and grade_response(record)


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("a | b", {}, ["a", "b"]),
        ("a\r\nb;", {}, ["a", "b"]),
        ("AT&amp;T; Bell (US; Canada)", {}, ["AT&amp;T", "Bell (US; Canada)"]),
        ("|x|", {}, ["|x|"]),
        ('["a; b"]', {}, ["a; b"]),
        ("x=1; y=2", {"task": "math"}, ["x=1; y=2"]),
        ("a; b", {"columns": "answer_text=answers"}, ["a; b"]),
        ("a, b", {"columns": "answer_list=answers"}, ["a", "b"]),
        ("a, b; c", {"columns": "answer_list=answers", "task": "math"}, ["a, b", "c"]),
    ],
)
def test_lists_in_a_cell(cell, options, expected):
    assert gold(read_records([{"question": "q", "answers": cell}], **options)) == [expected]


def test_decimal_commas():
    records = read_records(CASES / "decimal_commas.csv", task="math")
    assert gold(records) == [["1250.5"], ["12000"], ["1.125"], ["1.125"]]
    assert [grade_response(record) for record in records] == [True, True, True, False]


def column(delimiter, *cells):
    return f"question{delimiter}answer\n" + "".join(f'q{delimiter}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (";", ["1.000", "Rome", "-0,5", "12,5 %"], ["1000", "Rome", "-0.5", "12.5 %"]),
        (";", ["1,5E-05", "1.2.2020", "€ 3,50"], ["1.5E-05", "1.2.2020", "€ 3.50"]),
        ("\t", ["1 250,5 kg", "1,125"], ["1250.5 kg", "1.125"]),
        (";", ["1,125", "2.5"], ["1,125", "2.5"]),
        (",", ["1,125", "12.000"], ["1,125", "12.000"]),
        (",", ["2,3", "0.5"], ["2,3", "0.5"]),
    ],
)
def test_the_whole_column_decides_the_decimal_mark(read, delimiter, cells, expected):
    assert gold(read(column(delimiter, *cells))) == [[cell] for cell in expected]


@pytest.mark.parametrize(
    ("delimiter", "cells", "converted"),
    [
        (";", ["1,125", "7"], ["1.125", "7"]),
        (";", ["12.000"], ["12000"]),
        (";", ["1,5", "2.5"], ["1.5", "2.5"]),
        (",", ["2,3"], ["2.3"]),
    ],
)
def test_an_unclear_decimal_mark_is_refused(read, offers, delimiter, cells, converted):
    assert offers(read, column(delimiter, *cells), "line 2: .* is ambiguous") == {
        "answer_decimal_comma=answer": [[cell] for cell in converted],
        "answer_text=answer": [[cell] for cell in cells],
    }


def test_decimal_commas_in_responses_and_options(read):
    records = read("question;answer;response\nq;1,5;1,5\nq;2;It is 1,5\n")
    assert [record["response"] for record in records] == ["1.5", "It is 1,5"]
    assert gold(read("question;A;B;C;answer\nq;0,5;1,5;2,5;1,5\n")) == [["B"]]
    assert gold(read("question;A;B;answer\nq;0,5;1,5;B\n")) == [["B"]]


def test_a_response_may_have_decimal_commas_too(read):
    table = "question;answer;response\nq;1,5;Es sind 1,5.\nq;1,5;Es sind 11,55.\nq;1,125;So 1,125\n"
    assert [grade_response(record) for record in read(table)] == [True, False, True]


def test_a_table_without_a_header():
    with pytest.raises(SelfKnowError, match=r"choices\.csv, line 1: the header is missing"):
        read_records(CASES / "headerless_choices.csv")
