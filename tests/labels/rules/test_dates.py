from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfknow.labels.rules import answer_key, grade_response

LANDING = [
    *["1969-07-20", "1969/7/20", "1969-07-20 00:00:00", "1969-07-20T00:00:00Z", "20.07.1969"],
    *["7/20/1969", "7/20/1969 0:00", "20-Jul-1969", "20-Jul-69", "20JUL1969", "Jul. 20, 1969"],
    *["July 20th, 1969", "the 20th of July, 1969", "20 of July of 1969", "1969 July 20"],
    *["the twentieth of July 1969", "july 20 , 1969", "1969年7月20日", "Sunday, July 20, 1969"],
]


def grade(gold, response, question="When did it land?", task="trivia"):
    return grade_response({"question": question, "answers": [gold], "response": response}, task)


@pytest.mark.parametrize("gold", LANDING)
def test_every_spelling_of_one_day(gold):
    assert [said for said in LANDING if not grade(gold, f"It landed on {said}.")] == []


def test_samples_that_give_one_day_agree():
    assert len({answer_key(said, "trivia") for said in LANDING[:8]}) == 1


@pytest.mark.parametrize(
    "response",
    [
        *["July 21, 1969", "20 June 1969", "July 20, 1968", "July 1969", "1969", "July 20"],
        *["1969-07-02", "Not July 20, 1969.", "July 20, 1969 or July 21, 1969"],
        *["19 or 20 July 1969", "July 16, 1969, with 20 aboard", "20 June 1969 to 3 July 1969"],
    ],
)
@pytest.mark.parametrize("gold", ["1969-07-20", "20 July 1969"])
def test_another_day_is_wrong(gold, response):
    assert grade(gold, response) is False


@pytest.mark.parametrize(
    ("gold", "response", "expected"),
    [
        ("July 1969", "20 Jul 1969", True),
        ("July 1969", "1969-07", True),
        ("July 1969", "July 1968, a year before 1969", False),
        ("20 July", "Jul 20, 1969", True),
        ("September", "On 1931-09-14.", True),
        ("1969", "1969-07-20", True),
        ("1969-07-20", "In 1969, on July 20.", True),
        ("1969-07-20 20:17:00", "July 20, 1969, at 8:17 pm", True),
        ("1969-07-20 20:17:00", "July 20, 1969, at 9:17 pm", False),
        ("17 July 1972 - 5 April 1977", "From Jul 17, 1972 to Apr 5, 1977.", True),
        ("17 July 1972 - 5 April 1977", "From Jul 5, 1972 to Apr 17, 1977.", False),
        ("1.2.10", "1.2.10", True),
        ("1.2.10", "2.1.10", False),
        ("01/02/2024", "1/2/2024", True),
        ("01/02/2024", "January 2, 2024", None),
        ("01/02/2024", "1 February 2024", None),
        ("01/02/2024", "02/01/2024", None),
        ("2024-02-01", "01/02/2024", None),
        ("01/02/2024", "March 1, 2024", False),
        ("02/02/2024", "Feb 2, 2024", True),
    ],
)
def test_partial_and_ambiguous_dates(gold, response, expected):
    assert grade(gold, response) is expected


def test_the_question_may_give_the_year_or_the_order():
    assert grade("1969-07-20", "July 20", "On what day in 1969?") is True
    assert grade("01/02/2024", "1 February 2024", "When? Use DD/MM/YYYY.") is True
    assert grade("01/02/2024", "1 February 2024", "When? Use MM/DD/YYYY.") is False


def test_a_date_is_no_subtraction():
    assert grade("1969-07-20", r"\boxed{\text{July 20, 1969}}", task="math") is True
    assert grade("1969-07-20", r"\boxed{1942}", task="math") is False
    assert grade("1969-07-20", r"\boxed{1969-08-19}", task="math") is False


FORMS = ["{0:%Y-%m-%d}", "{0:%Y-%m-%d} 00:00:00", "{0.day} {0:%B %Y}", "{0:%b} {0.day}, {0:%Y}"]
FORMS += ["{0:%d-%b-%Y}", "{0:%B %d, %Y}", "{0:%Y/%m/%d}"]


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(st.dates(date(1100, 1, 1), date(2200, 1, 1)), st.integers(-800, 800), st.sampled_from(FORMS))
def test_a_day_is_right_in_any_spelling_only_if_it_is_the_same(day, offset, form):
    others = [day + timedelta(offset), day + timedelta(1)]
    if day.day <= 12:
        others.append(date(day.year, day.day, day.month))
    for said in (day, *others):
        labels = {grade(form.format(day), f"It was on {other.format(said)}.") for other in FORMS}
        assert labels == {said == day}
