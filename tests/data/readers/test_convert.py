import copy

import numpy as np
import pytest

from selfknow.data.readers import read_records
from selfknow.data.readers.columns import parse_columns
from selfknow.errors import SelfKnowError

USER = {"role": "user", "content": "q"}
ASSISTANT = {"role": "assistant", "content": "a"}


def one(row, **options):
    (record,) = read_records([row], **options)
    assert read_records([record], need=()) == [record], "reading twice must change nothing"
    return record


@pytest.mark.parametrize("column", ["answer", "answers", "Answer "])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Paris, France", ["Paris, France"]),
        (0, ["0"]),
        (142.0, ["142"]),
        (1e-7, ["0.0000001"]),
        (["a", 2, None, "a", ""], ["a", "2"]),
        (np.array(["a", "b"]), ["a", "b"]),
        ('["a", "b"]', ["a", "b"]),
        ("['a', \"b's\"]", ["a", "b's"]),
        ("['a b' 'c'\n ... 'd']", ["a b", "c", "d"]),
        ("[a, b]", ["[a, b]"]),
        ("{1, 2}", ["{1, 2}"]),
        (
            {"aliases": np.array(["b"]), "value": "a", "normalized_value": "c", "type": "T"},
            [*"acb"],
        ),
        ('{"value": "a", "aliases": "[\'b\' \'c\']", "normalized_aliases": "[]"}', [*"abc"]),
    ],
)
def test_gold_forms(column, value, expected):
    assert one({"question": "q", column: value}) == {
        "id": "1",
        "question": "q",
        "answers": expected,
    }


def test_an_interval_is_one_answer():
    assert one({"question": "q", "answer": "[0, 1]"})["answers"] == ["[0, 1]"]
    assert one({"question": "q", "answers": "[0, 1]"}, task="math")["answers"] == ["[0, 1]"]
    assert one({"question": "q", "answers": "[0, 1]"})["answers"] == ["0", "1"]


def test_labels():
    for expected, forms in [
        (True, [True, 1, 1.0, "TRUE", " yes", np.True_]),
        (False, [False, 0, "0.0", "No", np.int8(0)]),
        (None, [None, -1, "", float("nan"), "null"]),
    ]:
        for form in forms:
            assert one({"question": "q", "correct": form})["correct"] is expected


@pytest.mark.parametrize(
    ("row", "gold"),
    [
        ({"choices": ["x", "y"], "answer": "b"}, "B"),
        ({"choices": ["B", "A"], "answer": "A"}, "A"),
        ({"choices": '["x", "y"]', "answer": "Y"}, "B"),
        ({"choices": [3, 4], "answer": 4}, "B"),
        ({"choices": {"A": "x", "B": "y"}, "answer": "B"}, "B"),
        ({"options": ["x", "y"], "answer_index": 0}, "A"),
        ({"choices": ["1", "2"], "subject": "sums", "answer": 1}, "B"),
        ({"A": "x", "B": "y", "C": "", "answer": "B"}, "B"),
        ({"a": "x", "b": "y", "c": "", "answer": "y"}, "B"),
        ({"Option A": "x", "option_b": "y", "answer": "Option B"}, "B"),
        ({"ChoiceA": "x", "ChoiceB": "y", "answer": "x"}, "A"),
        ({"choices": ["1", "2"], "answer": "2"}, "B"),
    ],
)
def test_choice_gold_becomes_a_letter(row, gold):
    record = one({"question": "q", **row})
    assert record["answers"] == [gold]
    assert [type(choice) for choice in record["choices"]] == [str, str]


def test_two_lettered_columns_need_not_be_options():
    assert "choices" not in one({"question": "q", "A": "Rome", "B": "Pisa", "answer": "Rome"})


def test_what_stands_for_a_question():
    assert one({"messages": [USER]})["messages"] == [USER]
    assert (
        one({"prompt": "<s>q", "response": ""}, need=("question", "response"))["prompt"] == "<s>q"
    )
    row = {"messages": [USER, ASSISTANT]}
    before = copy.deepcopy(row)
    assert one(row, need=("response",)) == {"id": "1", "messages": [USER], "response": "a"}
    assert row == before


def test_mapping_wins_and_loses_no_column():
    row = {"Frage": "q", "question": "other", "task": "geography", "z": None}
    assert one(row, columns=parse_columns("question=Frage,task=")) == {
        "id": "1",
        "question": "q",
        "original_question": "other",
        "original_task": "geography",
        "z": None,
    }


def test_parse_columns():
    parsed = parse_columns("Question = Frage, kurz, answer=Antwort")
    assert parsed == {"question": "Frage, kurz", "answers": "Antwort"}
    for text in ("Frage", "Frage=question", "question=a,question=b"):
        with pytest.raises(SelfKnowError, match="FIELD=COLUMN"):
            parse_columns(text)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"question": 5}, {}, "question must be text, not 5"),
        ({"question": "\ud83d"}, {}, "whole Unicode characters"),
        ({"response": ["a"]}, {}, "response must be text"),
        ({"correct": 0.5}, {}, "correct must be true or false"),
        ({"p_correct": 7}, {}, "from 0 to 1"),
        ({"response_ids": ["a"]}, {}, "token ids"),
        ({"task": "poetry"}, {}, r"known task \(trivia, math, choice\), not 'poetry'"),
        ({}, {"task": "poetry"}, "known task"),
        ({"answers": [["a"]]}, {}, "flat list"),
        ({"answers": {"x": 1}}, {}, "value or aliases"),
        ({"choices": "x or y"}, {}, "choices must be a list"),
        ({"choices": ["x", "y"], "answer": 1}, {}, "--columns answer_index="),
        ({"choices": ["x", "y"], "answer": "E"}, {}, "letter from A to B"),
        ({"choices": ["x", "y"], "answer_index": 2}, {}, "from 0 to 1"),
        ({"messages": ["hi"]}, {}, "messages must be a list of"),
        ({"question": None, "messages": [ASSISTANT]}, {}, "question is empty"),
        ({"question": None, "prompt": "<|user|>p"}, {}, "question is empty"),
        ({"choices": ["1", "2", "3", "4"], "answer": 2}, {}, "text or a position"),
        ({"choices": ["1", "2"], "answer": "1"}, {}, "text or a position"),
        ({"choices": ["1", "0"], "answers": [0]}, {}, "text or a position"),
        ({"response": None}, {"need": ["response"]}, "the response is empty"),
        ({"response": None}, {"need_columns": ["response"]}, "'response' is empty in every row"),
        ({"Gold": "a"}, {"need_columns": ["answers"]}, "'question', 'Gold'.*--columns answers="),
        ({"gold": "a"}, {"need": ["answers"]}, "'question', 'gold'.*--columns answers="),
        ({"answer": {"value": "<unk>"}}, {"need": ["answers"]}, "no gold answer"),
        ({}, {"columns": {"correct": "label"}}, "no column 'label'"),
    ],
)
def test_bad_rows(row, options, message):
    with pytest.raises(SelfKnowError, match=message):
        read_records([{"question": "q", **row}], **options)


def test_a_row_that_contains_itself():
    row = {"question": "q"}
    row["self"] = [row, row]
    with pytest.raises(SelfKnowError, match="nested deeper"):
        read_records([row])


def test_operands_are_not_options():
    assert "choices" not in one({"question": "a + b + c?", "a": 1, "b": 2, "c": 4, "answer": 7})


def test_a_plain_prompt_is_the_question():
    expected = {"id": "1", "question": "q", "response": "a"}
    assert one({"Prompt": " q", "Response": "a"}) == expected
    assert one({"question": "q", "prompt": "q ", "response": "a"}) == expected
    assert "prompt" not in one({"messages": [USER], "prompt": "q"})
    assert one({"prompt": "q"})["question"] == "q"


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "<|im_start|>user\nq"},
        {"prompt": "[INST] q [/INST]"},
        {"prompt": "<｜User｜>q"},
        {"prompt": "Human: q\n\nAssistant:"},
        {"prompt": "q", "format_version": 1},
        {"prompt": "q", "question": "q", "format_version": 1},
        {"prompt": "Q: q\nA:", "question": "q"},
    ],
)
def test_an_exact_prompt_is_kept(row):
    assert one(row | {"response": "a"}) == {"id": "1", "response": "a", **row}


def test_a_needed_column_may_have_gaps():
    rows = [{"response": None, "answer": None}, {"response": 8, "answers": []}]
    assert read_records(rows, need=(), need_columns=("response", "answers")) == [
        {"id": "1", "answers": []},
        {"id": "2", "response": "8", "answers": []},
    ]
    assert "answers" not in one({"question": "q", "choices": {"A": "x", "B": "y"}})
