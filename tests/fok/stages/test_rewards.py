import openai_server
import pytest

from selfknow.engines.auxiliary import open_chat
from selfknow.engines.runner import Row
from selfknow.fok.stages.rewards import FokReward

T = "<think>Let me recall.</think>"


def tagged(verdict, response):
    return f"<answer>{verdict}</answer><response>{response}</response>"


def rewards(*cases, **judges):
    base = {"question": "Capital of France?", "answers": ["Paris"], "task": "trivia", "prompt": ""}
    records = [
        base | {"can": can, "response": output, "finish_reason": "stop" if ended else "length"}
        for can, output, ended in cases
    ]
    return [value for value, _ in FokReward(**judges)([Row(r, None, "") for r in records])]


@pytest.mark.parametrize(
    ("can", "output", "ended", "expected"),
    [
        (True, T + tagged("yes", "Paris"), True, 2.186),
        (False, T + tagged("yes", "Lyon"), False, -2.114),
        (False, tagged("no", "I confuse these two cities."), True, 0.6),
        (False, T + tagged("no", "No idea"), True, -0.314),
        (True, "Yes, Paris.", True, -0.9),  # a stray yes is no judgment
        (True, T + "Paris", False, -1.2),
    ],
)
def test_the_worked_examples(can, output, ended, expected):
    assert rewards((can, output, ended)) == [pytest.approx(expected)]


@pytest.mark.parametrize(
    ("can", "output", "base"),
    [
        (True, tagged("YES", "Lyon"), -1.5),
        (True, tagged("yes", "Par"), -1.5),
        (True, tagged("yes", "comparison"), -1.5),
        (True, "<answer>yes</answer><response>Paris", -1.5),
        (True, tagged("no", "I do not recall this city."), -1.0),
        (False, tagged("yes", "Paris"), -0.5),
        (False, tagged("no", "one two three four five"), -0.5),
        (True, "<response>Paris</response> <answer> yes </answer><answer>no</answer>", 2.0),
    ],
)
def test_the_rest_of_the_table(can, output, base):
    assert rewards((can, output, True)) == [pytest.approx(base + 0.1)]


def test_a_reason_judges_verdict_is_a_whole_word_and_its_failure_gives_no_reward():
    replies = ["Reasonable.", "unreasonable", "Not reasonable", "Hmm"]

    def answer(route, body):
        return openai_server.chat(replies[int(openai_server.last_turn(body)[-1])])

    cases = [(False, tagged("no", f"This is my reason number {i}"), True) for i in range(4)]
    with openai_server.serve(answer) as server:
        found = rewards(*cases, reason_judge=open_chat("judge", server.url))
    assert found == pytest.approx([0.6, -0.4, -0.4, None])


def test_a_failing_grader_gives_no_reward():
    assert rewards((True, tagged("yes", "Paris"), True), grader=lambda record: 1 / 0) == [None]
