"""Which column is the gold, and what its cell means."""

from itertools import repeat
from pathlib import Path

import pytest

from selfknow.data.readers import read_records
from selfknow.errors import SelfKnowError
from selfknow.labels.rules import grade_response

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
    "name",
    [
        *("ground_truth", "Expected Answer", "gold", "target", "correctAnswer", "final_answer"),
        *("Correct answer(s)", "Correct Answer:", "Answer (correct)", "Actual Answer", "gt_answer"),
        *("Target Answer", "Gold Standard", "The right answer?", "True answer (in English)"),
    ],
)
def test_any_rival_that_differs_is_refused(offers, name):
    rows = [{"question": "q", "answer": cell, name: "Rome"} for cell in ("rome", "Milan")]
    assert offers(read_records, rows, "Row 2: both")[f"answers={name}"] == [["Rome"]] * 2
    chosen = read_records(rows, columns="answers=answer")
    assert read_records(chosen) == chosen


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"answer": "Rome", "label": "city", "solution": "Think of Milan."}, ["Rome"]),
        ({"answer": "Rome", "answer_correct": False, "Incorrect Answer": "Pisa"}, ["Rome"]),
        ({"answer": "Rome", "gold_answer_id": 7, "Answer #": 3, "gold": "#N/A"}, ["Rome"]),
        ({"Correct answer(s):": "Rome"}, ["Rome"]),
        ({"gt_answer": "Rome"}, ["Rome"]),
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
        ("a || b", {}, ["a || b"]),
        ('["a; b"]', {}, ["a; b"]),
        ("x=1; y=2", {"task": "math"}, ["x=1; y=2"]),
        ("a; b", {"columns": "answer_text=answers"}, ["a; b"]),
        ("a, b", {"columns": "answer_list=answers"}, ["a", "b"]),
        ("a, b; c", {"columns": "answer_list=answers", "task": "math"}, ["a, b", "c"]),
    ],
)
def test_lists_in_a_cell(read, cell, options, expected):
    quoted = cell.replace('"', '""')
    assert gold(read(f'question,answers\nq,"{quoted}"\n', **options)) == [expected]


@pytest.mark.parametrize("text", ["hydrogen; oxygen", "x = 1\ny = 2", "a | b"])
def test_only_a_table_has_lists_in_text(read, text):
    rows = [{"question": "q", "answers": text}]
    assert gold(read(rows)) == gold(read_records(rows)) == [[text]]
    assert len(gold(read(rows, columns="answer_list=answers"))[0]) == 2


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


def test_decimal_commas_in_options(read):
    assert gold(read("question;A;B;C;answer\nq;0,5;1,5;2,5;1,5\n")) == [["B"]]
    assert gold(read("question;A;B;answer\nq;0,5;1,5;B\n")) == [["B"]]


def test_a_response_may_have_decimal_commas_too(read):
    table = "question;answer;response\nq;1,5;Es sind 1,5.\nq;1,5;Es sind 11,55.\nq;1,125;So 1,125\n"
    assert [grade_response(record) for record in read(table)] == [True, False, True]


def test_a_table_without_a_header():
    with pytest.raises(SelfKnowError, match=r"choices\.csv, line 1: the header is missing"):
        read_records(CASES / "headerless_choices.csv")


@pytest.mark.parametrize("columns", [None, "answer_decimal_comma=answer"])
def test_a_response_is_never_rewritten(read, columns):
    said = {"3.500": True, "3,5": True, " 3,50": True, "3.5": True, "35": False, "3.500,0": False}
    table = "question;answer;response\n" + "".join(f"q;3,5;{response}\n" for response in said)
    records = read(table, task="math", columns=columns)
    assert {record["response"]: grade_response(record) for record in records} == said


@pytest.mark.parametrize(
    ("header", "options"), [("A,B,C,D", "2,3,1,4"), ("choices", '"[2, 3, 1, 4]"')]
)
def test_a_digit_that_is_a_text_and_a_position(read, offers, header, options):
    table = f"question,{header},answer\nq,{options},1\n"
    assert offers(read, table, "line 2: .* text or a position") == {
        "answer_text=answer": [["C"]],
        "answer_index=answer": [["B"]],
        "answer_position=answer": [["A"]],
    }
    text_only = f"q,{options.replace('4', '42')},42\n"
    assert gold(read(table + text_only)) == [["C"], ["D"]]
    assert gold(read(table + text_only, limit=1)) == [["C"]]
    for unsettling in (f"q,{options},B\n", f"{text_only}q,{options.replace('2', '9')},2\n"):
        with pytest.raises(SelfKnowError, match=r"line 2: .* text or a position"):
            read(table + unsettling)


def test_a_digit_in_our_own_record_is_text():
    row = {"question": "q", "choices": ["2", "1"], "answers": ["1"], "format_version": 1}
    assert gold(read_records([row])) == [["B"]]


@pytest.mark.parametrize(
    "table",
    [
        "question,A,B,answer\nWhat is A-B?,5,3,2\n",
        "question,A,B,C,answer\nWhat is A-B-C?,9,4,3,2\n",
        "question,A,B,answer\nDifference?,5,3,2\nSum?,5,3,8\n",
        "question,answer1,answer2,answer3,answer\nq,Rome,Pisa,Bari,Rome\nr,Ulm,Ulm,Bonn,Ulm\n",
        "question,answer1,answer2,answer\nVitamin?,A,C,A\nq,x,y,x\nr,x,y,z\n",
    ],
)
def test_vague_columns_are_options_in_no_row(read, table):
    for limit in (None, 1):
        assert not any("choices" in record for record in read(table, limit=limit))


def test_vague_columns_are_options_in_every_row(read):
    assert gold(read("question,A,B,answer\nq,x,y,y\nq,x,y,A\nq,x,y,B\nq,x,y,\n")) == [
        *(["B"], ["A"], ["B"], [])
    ]
    with pytest.raises(SelfKnowError, match=r"If 'A', 'B' are not options, use --columns choices="):
        read("question,A,B,answer\nWhich is larger?,5,3,1\n")


@pytest.mark.parametrize("name", ["Answer", "answers"])
@pytest.mark.parametrize("cells", ["q,,Rome\nr,Milan,", "q,Milan,\nr,,Rome"])
def test_the_gold_column_is_the_same_in_every_row(read, offers, name, cells):
    found = offers(read, f"question,{name},Correct Answer\n{cells}", "line 3: both")
    assert sorted(found[f"answers={name}"]) == [[], ["Milan"]]
    assert sorted(found["answers=Correct Answer"]) == [[], ["Rome"]]


def test_rows_that_were_joined_from_two_sets_each_keep_their_one_gold():
    rows = [{"question": "q", name: name} for name in ("answer", "ground_truth")]
    assert gold(read_records(rows)) == [["answer"], ["ground_truth"]]


def test_a_final_answer_is_the_gold_of_every_row(read):
    table = "question,Answer,Final Answer\nq,9,9\nr,It is 2 and not 9,2\n"
    assert gold(read(table)) == [["9"], ["2"]]


def test_a_solution_does_not_fill_a_gap_in_the_gold(read, caplog):
    assert gold(read("question,answer,solution\nq,,So 3\nr,2,So 2\n")) == [[], ["2"]]
    assert "line 2: there is no gold in 'answer'" in caplog.text
    assert gold(read("question,answer,solution\nq,,3\nr,,2\n")) == [["3"], ["2"]]


def test_looking_ahead_raises_a_fault_only_in_its_turn(read):
    table = "question,A,B,answer\nq,x,y,B\nr,x,y,B,surplus\n"
    assert gold(read(table, limit=1)) == [["B"]]
    with pytest.raises(SelfKnowError, match=r"^\S+, line 3: 5 cells"):
        read(table)
    endless = repeat({"question": "q", "A": "x", "B": "y", "answer": "B"})
    assert gold(read_records(endless, limit=1)) == [["B"]]
