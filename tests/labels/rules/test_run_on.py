import pytest

from selfknow.labels.rules import answer_key, grade_response

QUESTION = "Which gas glows in 12 signs?"
TASKS = {"trivia": ("Neon", "Argon"), "math": ("7", "35"), "choice": ("B", "C")}
RUN_ONS = [
    "{0}\n\nQuestion: What fills a bulb?\nAnswer: {1}",
    "The answer is {0}.\nQ: What fills a bulb?\nA: {1}",
    "Answer: {0} Question: What fills a bulb? Answer: {1}",
    "{0}\n\n**Question 2:** What fills a bulb?\n**Answer:** {1}",
    "{0}\n\n### Question\nWhat fills a bulb?\n### Answer\n{1}",
    "\\boxed{{{0}}}\n\nProblem: Fill a bulb.\nSolution: \\boxed{{{1}}}",
    "{0}\nUser: And a bulb?\nAssistant: The answer is {1}.",
    "{0}\n\nWhat is it that fills a bulb?\nAnswer: {1}",
    "{0}\n\nContext: Bulbs hold {1}.\nQuestion: What fills a bulb?\nAnswer: {1}",
    f"Question: {QUESTION}\nAnswer: {{0}}\n\nQuestion: What fills a bulb?\nAnswer: {{1}}",
    f"Sure!\nQuestion: {QUESTION}\nAnswer: {{0}}",
    "Let's take it in steps.\nQ: What fills a bulb?\nA: {1}\nQ: And a sign?\nThe answer is {0}.",
    "{0}\n\nQuestion: Which gas glows in 13 signs?\nAnswer: {1}",
    "{0}\n\nQuestion 2:",
    f"Good question!\n\nQuestion: {QUESTION}\nAnswer: {{0}}",
    f"# Solution\n\n**Problem:** {QUESTION}\n\n\\boxed{{{{{{0}}}}}}",
    f"Gases differ.\nSome are noble.\n\n### Question\n{QUESTION}\n\nThe answer is {{0}}.",
    "I'd be happy to help!\nProblem: Name the gas of the signs.\nThe answer is {0}.",
    "Sort the data.\nQ1: 3\nQ3: 9\nThe answer is {0}.",
    "Her day is split so.\nExercise: 30 minutes\n\\boxed{{{0}}}",
    "There are 9 tubes.\nQuestion: how many in each sign?\nAnswer: {1}.\n"
    "Question: how many in all?\nAnswer: {0}.",
]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("form", RUN_ONS)
def test_only_the_answer_to_our_question_counts(task, form):
    right, wrong = TASKS[task]
    record = {"task": task, "question": QUESTION, "answers": [right]}
    assert grade_response(record | {"response": form.format(right, wrong)}) is True
    assert grade_response(record | {"response": form.format(wrong, right)}) is False


def test_samples_are_compared_by_their_first_answer():
    assert answer_key(RUN_ONS[0].format("Neon", "Argon"), "trivia") == "neon"


def test_a_lone_q_is_no_marker():
    record = {"question": "Which letter follows P?", "answers": ["Q"]}
    assert grade_response(record | {"response": "It is the 17th letter.\nQ"}) is True


def test_another_question_word_makes_another_question():
    record = {"question": "When was Ada born?", "answers": ["1815"]}
    assert grade_response(record | {"response": "1815\nQ: Where was Ada born?\nAnswer: London"})
