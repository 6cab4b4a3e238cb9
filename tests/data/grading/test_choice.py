import pytest

from selfknow.data.grading import answer_key, grade_response

GASES = ["Helium", "Carbon dioxide", "Neon", "Carbon", "E. coli", "Argon", "Xenon", "Radon", "Air"]
PICKS = {
    "A": [
        *["A", "a", "A.", "(a)", "A) Helium", "A Helium", "Answer: A because it is light"],
        "A is the correct answer.",
    ],
    "B": [
        *["**B**", "[B]", "Option B", "B. Carbon dioxide", "answer = b", "**Answer:** B"],
        *[r"\boxed{\textbf{(B)}}", r"\boxed{B. Carbon dioxide}", r"\boxed{\text{carbon dioxide}}"],
        *["Plants take in carbon dioxide.", "Not neon but carbon dioxide.", "I would choose B."],
        *["The correct option is B.", "A is wrong. B is correct.", "The answer is:\n\nB"],
        *["The answer is A. No, wait, the answer is B.", "It is not (A), it is (B).", "答案是B"],
        *["A. Helium\nB. Carbon dioxide\nC. Neon\nAnswer: B", "Let me think.\nB", "It's B."],
        *["The answer is B, a gas.", "The answer is B. A plant needs it.", "The answer is $B$"],
        *["B, because helium is not used.", "Answer: B. Neon is not right.", "I think it is B"],
        *["The answer is not A; the answer is B.", "<answer>B</answer>", "B is my answer"],
    ],
    "C": ["Answer: Because they need neon.", "A plant takes in neon.", "I think neon."],
    "D": ["carbon"],
    "E": ["E. coli", "E"],
    "I": ["I", "The answer is I.", "(I)", "Answer: I. Air"],
    "": [
        *["", "J", "A or B", "The answer is A or B.", r"\boxed{A, B}", "Helium or neon", "Not B."],
        *["I don't know.", "The answer is a gas.", "Answer: I am not sure", "Both B12 and C4"],
        *["A. Helium\nB. Carbon dioxide\nC. Neon", "The answer is not B.", "B is incorrect."],
        *["<think>The answer is B", "Answer: Definitely unknown"],
    ],
}


@pytest.mark.parametrize("letter", PICKS)
def test_the_picked_letter(letter):
    picks = {response: answer_key(response, "choice", GASES) for response in PICKS[letter]}
    assert {response: pick for response, pick in picks.items() if pick != letter} == {}


@pytest.mark.parametrize(
    ("choices", "gold", "response", "expected"),
    [
        (GASES, "b", "B", True),
        (GASES, "(B)", "B", True),
        (GASES, "Carbon dioxide", "B", True),
        (GASES, "E. coli", "E", True),
        (GASES, "B", "Who knows?", False),
        (GASES, "Z", "B", None),
        (["24", "-24", "2.4"], "B", "The determinant is -24.", True),
        (["24", "-24", "2.4"], "B", r"\boxed{24}", False),
        (["x < 2", "x > 2"], "B", "x>2", True),
        (["x < 2", "x > 2"], "B", "x < 2", False),
        (["B", "A", "O"], "A", "A", True),
        (["Vitamin C", "Vitamin A", "Iron"], "A", "It is vitamin C.", True),
        (["A cat", "A dog"], "B", "A dog", True),
        (None, "G", "The answer is (G).", True),
    ],
)
def test_gold_and_options(choices, gold, response, expected):
    record = {"question": "Which?", "choices": choices, "answers": [gold], "response": response}
    assert grade_response(record, "choice") is expected


def test_options_written_into_the_question():
    record = {"question": "Which?\n\nA. Helium\nB. Neon", "answers": ["B"], "response": "Neon"}
    assert grade_response(record, "choice") is True


@pytest.mark.parametrize(
    ("response", "letter"),
    [
        ("Option A is too light. Option C fits. So C.", "C"),
        ("A. Helium is light.\nC. Neon glows.\nTherefore, C.", "C"),
        ("Not B. C.", "C"),
        ("The incorrect option is C.", "C"),
        ("Why not A? It is light. C", "C"),
        ("The answer is C. A common wrong answer is A.", "C"),
        ("Neon, because helium does not glow.", "C"),
        ("Neon. Helium does not glow.", "C"),
        ("B. It is measured in Washington D. C.", "B"),
        ("Neon. Helium. Argon.", ""),
        ("Neon, helium", ""),
    ],
)
def test_closing_letters_and_opening_texts(response, letter):
    assert answer_key(response, "choice", GASES) == letter
