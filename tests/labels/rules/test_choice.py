import pytest

from selfknow.labels.rules import answer_key, grade_response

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


@pytest.mark.parametrize("label", ["({}){}", "{}){}", "{}. {}", "{}: {}", "[{}] {}", "{0}){0}){1}"])
@pytest.mark.parametrize(
    ("options", "right", "wrong"),
    [
        (
            ["36", "42", "4.2"],
            ["42", "The answer is 42.0.", r"\boxed{42}", "It is forty-two."],
            "36",
        ),
        (["Rs. 360", "Rs. 4,200", "None"], ["The answer is Rs. 4200.", r"\boxed{4200}"], "360"),
        (["36 km", "42 km", "42 m"], ["So it is 42 kilometres.", r"\boxed{42\text{ km}}"], "42"),
        (["1/3", "1/2", "2"], [r"\boxed{\frac{1}{2}}", r"The answer is $\frac12$.", "0.5"], "2"),
        (["3", "√3", "3√3"], ["The answer is √3."], "The answer is 3."),
        (["5", "-5", "5%"], ["The answer is –5."], "The answer is 5%."),
        (["1e-9", "2e-9", "2"], [r"\boxed{2 \times 10^{-9}}"], "2"),
        (["1969-07-02", "1969-07-20", "Never"], ["It was on July 20, 1969."], "July 2, 1969"),
    ],
)
def test_options_that_bring_their_own_letters(label, options, right, wrong):
    choices = [label.format(letter, text) for letter, text in zip("ABC", options, strict=True)]
    record = {"question": "Which?", "choices": choices, "answers": ["B"]}
    responses = [*right, "B", choices[1]]
    assert [r for r in [*responses, wrong] if grade_response(record | {"response": r})] == responses


def test_options_in_a_row_and_options_listed_twice():
    record = {"question": "6 x 7? (A) 36 (B) 42", "answers": ["B"], "response": "It is 42."}
    assert grade_response(record, "choice") is True
    assert grade_response(record | {"choices": ["42", "42", "36"], "response": "42"}) is True


@pytest.mark.parametrize(
    ("response", "letter"),
    [
        (r"We have \boxed{x + 1}. So the answer is C.", "C"),
        ("\\boxed{\\text{Helium}} is too light.\n\nAnswer: C", "C"),
        ("\\boxed{x + 1}\nC", "C"),
        (r"The answer is C, since \boxed{x + 1} holds.", "C"),
        (r"\boxed{C}. The answer is a gas.", "C"),
        (r"The answer is C. No, the answer is \boxed{x + 1}.", ""),
        ("The answer is\n\\[\n\\text{C}\n\\]", "C"),
    ],
)
def test_boxes_around_steps(response, letter):
    assert answer_key(response, "choice", GASES) == letter
