import json

import pytest
import tiny

import selfknow
from selfknow.engines.runner import Runner
from selfknow.fok.stages.correctors import Correction, correct_by_rule, locate, read_correction
from selfknow.fok.stages.op_sft import correction_example


def record(response, prompt="<|im_start|>assistant\n"):
    answers = ["Paris, France", "Paris", "City of Paris"]
    question = "What is the capital of France?"
    return {"question": question, "answers": answers, "prompt": prompt, "response": response}


@pytest.mark.parametrize(
    ("response", "target"),
    [
        ("The answer is the city of Lyon. It lies on the Rhône.", "The answer is Paris."),
        ("The capital of France is Lyon, I believe.", "The capital of France is Paris."),
        ("Lyon", "Paris."),
        (r"So \boxed{Lyon}. Lyon it is.", r"So \boxed{Paris."),
        ("What is the capital of France?", "Paris."),
        ("", "Paris."),
    ],
)
def test_the_rule_keeps_what_precedes_the_first_claim(response, target):
    assert correct_by_rule(record(response)).target == target


def test_a_prefilled_lead_in_is_followed_by_the_answer_itself():
    assert correct_by_rule(record(" the Loire.", "assistant\nThe answer is")).target == "Paris."


@pytest.mark.parametrize(
    ("span", "start"),
    [("St. Denis", 23), ("st. denis", 12), ('"St. Denis"', 12), ("StDenis", 12), ("rison", None)],
)
def test_a_span_is_located_exactly_and_then_ever_more_loosely(span, start):
    assert locate(span, "Comparison: ST. DENIS, St. Denis") == start


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"correct": False, "span": "Lyon", "replacement": "paris"}, "It is paris."),
        ({"correct": False, "span": "Lyon", "replacement": "Nice"}, "It is Paris."),
        ({"correct": True}, "correct"),
        ({"correct": False, "span": "Lille", "replacement": "Paris"}, "unlocatable"),
        ({"correct": False, "span": "", "replacement": "Paris"}, "unlocatable"),
        ({"correct": False, "span": None}, "unparsable"),
        ("no", "unparsable"),
    ],
)
def test_a_correctors_reply_is_checked_and_only_gold_is_taught(reply, expected):
    found = read_correction(
        f"```json\n{json.dumps(reply)}\n```", record("It is Lyon, of pipeline.")
    )
    assert getattr(found, "target", found) == expected


@pytest.mark.parametrize(
    ("supervise", "supervised"), [("replacement", " red"), ("ending", " red.<|im_end|>")]
)
def test_the_loss_is_on_the_replacement_and_not_an_earlier_use_of_it(
    backbone, supervise, supervised
):
    runner = Runner(selfknow.load_model(backbone), tiny.tokenizer())
    fix = Correction("Not red as such. The answer is ", "red", "red.")
    example = correction_example(runner, "Is it red?\n", fix, supervise)
    cut = len(example.ids) - len(example.weights)
    assert (
        runner.tokenizer.decode(example.ids[:cut]) == "Is it red?\nNot red as such. The answer is"
    )
    assert runner.tokenizer.decode(example.ids[cut:]) == supervised
    assert set(example.weights) == {1}
