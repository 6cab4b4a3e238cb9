import pytest

from selfknow.labels.rules import grade_response

ROWS = {
    "trivia": {"question": "What is the capital of Peru?", "answers": ["Lima"]},
    "math": {"question": "How many are left?", "answers": ["12"]},
    "choice": {"question": "Which gas glows?", "answers": ["B"], "choices": ["Helium", "Neon"]},
}


@pytest.mark.parametrize(
    ("task", "response", "expected"),
    [
        ("trivia", "Lima. It lies on the coast and", True),
        ("trivia", "Lima, which might be the driest", True),
        ("trivia", "Lima.\nQuestion: And of Chile?\nAnswer: Santiago", True),
        ("trivia", "Hmm, let me think. The answer is Lima. Let me check", True),
        ("trivia", r"Maybe \boxed{Lima}, as", True),
        ("trivia", "Okay, let me think. Lima is a big city, and Cusco", False),
        ("trivia", "It could be Lima, but", False),
        ("trivia", "Maybe the answer is Lima, though", False),
        ("trivia", "Is it Lima? The old", False),
        ("math", r"So \boxed{12}. Next, 5", True),
        ("math", "The answer is 12. To check, 5 and", True),
        ("math", "The answer is twelve, as", True),
        ("math", "Step 1: 3 * 4 = 12. Next we need to", False),
        ("math", "3 * 4 = 12", False),
        ("math", "3 * 4 = 12, so the answer is", False),
        ("choice", "The answer is B. Helium is", True),
        ("choice", "B\nHelium does not", True),
        ("choice", "Let us look at option B first, which", False),
        ("choice", "Helium is light. So B", False),
    ],
)
def test_a_cut_off_response_must_have_committed(task, response, expected):
    record = ROWS[task] | {"response": response, "finish_reason": "length"}
    assert grade_response(record, task) is expected


@pytest.mark.parametrize("prompt", [None, "assistant\n<think>\n"])
@pytest.mark.parametrize(
    ("task", "response", "expected"),
    [
        ("trivia", "Lima", True),
        ("trivia", "It could be Lima.", True),
        ("trivia", "It is Lima, and", True),
        ("trivia", "It is Lima, I think so", True),
        ("trivia", "It could be Lima, but", False),
        ("trivia", "It might be Lima, or...", False),
        ("trivia", "Maybe it is Lima,", False),
        ("trivia", "Okay, the user asks about Peru. Lima is big. Wait, let me recall", False),
        ("math", "3 * 4 = 12", True),
        ("math", "Let me add them: we need to pay 12 dollars", True),
        ("math", "3 * 4 = 12, but", False),
        ("choice", "It could be B, but", False),
    ],
)
def test_a_text_may_show_that_it_broke_off(prompt, task, response, expected):
    assert grade_response(ROWS[task] | {"prompt": prompt, "response": response}, task) is expected
