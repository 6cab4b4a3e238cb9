"""What may override a box is the same for every task."""

import pytest

from selfknow.labels.rules import grade_response

TASKS = {"trivia": ("Neon", "Argon"), "math": ("7", "35"), "choice": ("B", "C")}
REMARKS = [
    "Confidence in the answer: 95%",
    "Source for the answer: Wikipedia",
    "If it were colder, the answer is {}.",
    "For a bulb the answer would be {}.",
    "Note that {} is correct only in a vacuum.",
    "A common wrong answer is {}.",
    "The answer is not {}.",
    "My answer is Based on memory",
]
STATEMENTS = [
    "Answer: {}",
    "So the final answer is {}.",
    "That was a step. The answer is {}.",
    "**Final Answer**\n\n{}",
    "No, wait, the answer is {}.",
    "<answer>{}</answer>",
]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("after", REMARKS + STATEMENTS)
def test_only_a_statement_in_its_own_sentence_overrides_a_box(task, after):
    boxed, other = TASKS[task]
    record = {"question": "Which?", "response": f"\\boxed{{{boxed}}}\n\n{after.format(other)}"}
    accepted = [x for x in (boxed, other) if grade_response(record | {"answers": [x]}, task)]
    assert accepted == [other if after in STATEMENTS else boxed]


@pytest.mark.parametrize("said", ["100% correct", "2 digits long", "3 times 4", "1 dozen"])
def test_a_remark_that_opens_with_a_number_leaves_the_box(said):
    record = {"answers": ["12"], "response": f"\\boxed{{12}}\n\nThe answer is {said}."}
    assert grade_response(record, "math") is True
