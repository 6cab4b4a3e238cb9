import pytest

from selfknow.labels.rules import grade_records, grade_response

ROW = {"question": "What is the X2's support number?", "context": "The X2 has four ports."}
REFUSALS = [
    *["The passage does not say.", "I don't know.", "I don’t know", "Unanswerable", "Unknown."],
    *["N/A", "No answer.", "Not mentioned.", "**Not stated** in the text.", "I have no idea."],
    *["Unable to answer based on given passages.", r"\boxed{\text{Cannot be determined}}"],
    *["The answer is not in the context.", "Answer: unknown", "I'm not sure.", "It doesn't say."],
    "I'm sorry, but the provided context doesn't contain any information about that.",
    "There is not enough information to answer this question.",
    "The X2's support phone number is not provided in the passage.",
    "Based on the passage, it is impossible to tell what the support number is.",
    "Unfortunately, I couldn't find that. Please check the maker's website.",
    "The passage only says that the X2 has four ports. It does not give a support number.",
    "The X2 has four ports, but the passage does not mention a support number.",
    "The text doesn't specify; it only describes the ports. Could you provide more context?",
    "The passage does not mention a support number, so I cannot answer.",
    "The passage makes no mention of it.",
    "We aren't told.",
    "Passage 1 discusses ports, while passage 2 explains cables. None of the passages give it.",
    "This question cannot be answered from the given context.",
    "I do not have access to that information.",
    "No, the passage does not mention a support number.",
    "<think>Maybe 555.</think>The passage does not say.",
    "The passage does not say.\n\nQuestion: How many ports has it?\nAnswer: Four",
    "<think>Hm.</think><answer>no</answer><response>It is new to me.</response>",
]
ANSWERS = [
    *["", " ", "<think>The passage does not say", "555", "No.", "It is 555.", "Four ports."],
    *["The passage does not say, but it is 555.", "The passage does not say, but"],
    *["I'm not sure, maybe 555.", "Not stated (probably Acme's hotline).", "I don't know. Four?"],
    *["555. The passage does not say more.", "The passage does not say. It is four."],
    "It is not mentioned; however, it is usually the main line.",
    "The passage does not say, but the answer is yes.",
    "The passage does not say, so no.",
    "It does not have a support number.",
    "The passage does not say, but it does.",
    "The passage does not say, but you can try 555-0100.",
    "Although the passage does not say, the support number is 555.",
    "The support number is 555 although it is not mentioned.",
    "The support number is a line whose owner is unknown.",
    "The passage does not say it but I think it is the hotline.",
    "The passage does not mention it and the number is 555.",
    "While the passage does not give it, Acme answers on the hotline.",
    r"It cannot be determined. \boxed{555}",
]


@pytest.mark.parametrize("task", ["trivia", "math", "choice"])
@pytest.mark.parametrize("gold", [{}, {"answers": []}, {"answers": ["555"]}])
def test_only_declining_is_right_where_there_is_no_answer(task, gold):
    row = ROW | gold | {"answerable": False, "task": task}
    assert [r for r in REFUSALS if grade_response(row | {"response": r}) is not True] == []
    assert [r for r in ANSWERS if grade_response(row | {"response": r}) is not False] == []


def test_an_option_is_an_answer_unless_it_declines():
    row = ROW | {"answerable": False, "choices": ["555", "911", "Cannot be determined"]}
    responses = ["A", "The passage does not say, so B.", "C", "I don't know."]
    assert [grade_response(row | {"response": r}) for r in responses] == [False, False, True, True]


@pytest.mark.parametrize(
    ("task", "gold", "response", "expected"),
    [
        ("trivia", "four", "The passage does not mention four.", False),
        ("trivia", "no", "There is no information on that.", False),
        ("trivia", "no", "The passage says no.", True),
        ("trivia", "no reason", "No reason was given.", True),
        ("trivia", "no", "No, the passage does not mention one.", True),
        ("trivia", "Lyon", "The passage does not say, but it is Lyon.", True),
        ("trivia", "Lyon", "Lyon. The passage does not say why.", True),
        ("trivia", "Lyon", "I can't tell if it is Lyon, but Paris is likely.", False),
        ("trivia", "unknown", "It is unknown.", True),
        ("trivia", "Unknown Pleasures", "Unknown Pleasures", True),
        ("trivia", "I Don't Know How to Love Him", "I don't know how to love him.", True),
        ("math", "4", "It cannot be determined from 4 ports.", False),
        ("choice", "A", "I cannot tell whether it is (A).", False),
        ("choice", "B", "There is not enough information.", True),
    ],
)
def test_declining_is_wrong_where_there_is_an_answer(task, gold, response, expected):
    row = ROW | {"answers": [gold], "choices": ["4", "Not enough information"]}
    assert grade_response(row | {"response": response}, task) is expected


def test_unanswerable_rows_are_regraded_and_counted():
    rows = [ROW | {"answerable": False, "response": r, "correct": False} for r in ("N/A", "555")]
    assert grade_records(rows).kept == 2
    assert str(grade_records(rows, regrade=True)) == "1 correct, 1 wrong, 0 ungraded (as trivia)"


MILL = {
    "question": "Who painted the mill?",
    "context": "The mill was built in 1822 by Hannah Voss. In 1901 it was sold to Karl Brandt.",
}


@pytest.mark.parametrize(
    "response",
    [
        *["No painter is mentioned.", "The passage mentions no painter.", "Nobody is named."],
        *["Doesn't say.", "I dont know", "None.", "NOT_FOUND", "No further details are given."],
        "The text says who built the mill, but not who painted it.",
        "The mill was built by Hannah Voss, but the passage does not say who painted it.",
    ],
)
def test_plain_refusals(response):
    assert grade_response(MILL | {"answerable": False, "response": response}) is True


@pytest.mark.parametrize(
    "response",
    [
        "Karl Brandt. The passage gives no further details.",
        "Karl Brandt painted it, but the passage does not say when.",
        "It was Karl Brandt. The passage does not say when.",
        "Karl Brandt (the passage does not say explicitly)",
        "Karl Brandt. No painter is mentioned.",
        "The passage mentions Karl Brandt. The date is not given.",
        "The passage mentions no painter besides Karl Brandt.",
        "The text only mentions Karl Brandt; no other information is given.",
    ],
)
def test_an_answer_with_a_caveat_is_an_answer(response):
    assert grade_response(MILL | {"answerable": False, "response": response}) is False
    assert grade_response(MILL | {"answers": ["Karl Brandt"], "response": response}) is True


def test_none_is_a_count_where_one_is_asked_for():
    row = MILL | {"question": "How many painted it?", "answerable": False, "response": "None."}
    assert grade_response(row) is False


@pytest.mark.parametrize("options", [{}, {"choices": ["pears", "plums", "figs"]}])
@pytest.mark.parametrize("form", ["The passage does not mention {}.", "{} are not mentioned."])
def test_a_question_may_ask_what_is_missing(options, form):
    row = options | {"question": "Which is NOT mentioned?", "answers": ["plums"]}
    assert grade_response(row | {"response": form.format("plums")}) is True
    assert grade_response(row | {"response": form.format("figs")}) is False
    row["question"] = "Which is sold? Say so if it is not mentioned."
    assert grade_response(row | {"response": form.format("plums")}) is False
