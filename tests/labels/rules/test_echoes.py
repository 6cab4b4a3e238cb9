import pytest

from selfknow.labels.rules.questions import echoes_question
from selfknow.labels.rules.words import strip_accents


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("The Conte Grading System.", True),
        ("The answer is the conté grading systems", True),
        (r"<think>pencils</think>\boxed{Conte}", True),
        ("The makers of pencils", False),
        ("Grading system A", False),
        ("No.", False),
        ("", False),
        ("<think>The Conte", False),
    ],
)
def test_echoes(response, expected):
    question = "The Conte Grading System was used by the makers of what?"
    assert echoes_question(question, response) is expected


def test_strip_accents_keeps_case_and_other_scripts():
    assert strip_accents("Łódź, Ærø, ２ガ") == "Lodz, Aero, 2ガ"
