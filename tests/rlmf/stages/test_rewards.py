import math
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfknow.chat.sentences import Sentence, Tagged
from selfknow.labels.agreement import open_agreement
from selfknow.labels.options import AgreementOptions
from selfknow.rlmf.config import RlmfGrpoConfig
from selfknow.rlmf.stages.rewards import (
    Outcome,
    advantages,
    gold_faithfulness,
    metacognition,
    rewards,
    soft_format,
)
from selfknow.rlmf.stages.trainer import RlmfReward


def pair(confidence, text="It is so."):
    return f"<sentence> {text} </sentence><confidence> {confidence} </confidence>"


@pytest.mark.parametrize(
    ("output", "g", "expected"),
    [
        (pair(0.9) + pair(0.4), [0.85, 0.7], (1, 0, 0.8775, 0.95375, 0.5, 0.91)),
        (pair(0.9) + pair("high"), [0.85, 0.7], (-1, -0.375, 0.99, -0.00125, 0, 0.36)),
        (pair(0.9) + "<sentence> And", [0.85], (-1, -0.25, 0.99, 0.9975, 1, 0.96)),
    ],
)
def test_the_reward_vectors(output, g, expected):
    parsed = Tagged.read(output)
    earned, gold = rewards(parsed, g, True), gold_faithfulness(parsed, g)
    found = (earned.strict_format, earned.soft_format, earned.calibration, earned.faithfulness)
    assert (*found, gold, metacognition(0.8, gold)) == pytest.approx(expected)


def test_the_traps_of_the_rewards():
    assert rewards(Tagged.read(pair(90)), [0.5], True).calibration == -1
    assert rewards(Tagged.read("Paris"), [], True).faithfulness == -1
    assert rewards(Tagged.read(pair(1) + pair(0)), [1, 0], True, most=1).faithfulness == 0
    assert gold_faithfulness(Tagged.read(pair(0.8)), [0.7]) == 1
    assert metacognition(None, 1) is None
    assert metacognition(0.5, -1) == -1
    stray = Tagged.read(pair(0.9) + " And more")
    assert not stray.well_formed
    assert -1 < soft_format(stray) < 0
    chinese = Tagged.read(pair(0.9, "是巴黎。").replace("><", ">\n<"))
    assert (chinese.well_formed, chinese.sentences) == (True, [Sentence("是巴黎。", 0.9)])
    assert Tagged.read(pair("nan") + pair(0.5, "...")).sentences == [Sentence("It is so.", None)]


def credited(*said):
    """The advantages of one group's digits, and of its words."""
    config = RlmfGrpoConfig(group=len(said), metacognitive=False, credit="confidence")
    reward = RlmfReward(None, open_agreement(AgreementOptions()), None, config)
    asked = {"question": "Which city?", "answers": ["Rome"], "task": "trivia"}
    request = SimpleNamespace(prompt="")
    records = [asked | {"response": pair(confidence, city)} for city, confidence in said]
    reward([SimpleNamespace(record=record, request=request) for record in records])
    return reward.advantages, reward.word_advantages


def test_luck_in_the_answers_earns_a_confidence_nothing():
    digits, words = credited(("Rome", 0.95), ("Rome", 0.95), ("Milan", 0.95))
    assert digits == pytest.approx([0, 0, 0])
    assert words[0] > 0 > words[2]


@pytest.mark.parametrize("broken", ["high", "0.95555 <sentence>"])
def test_a_broken_output_is_penalised_and_lifts_no_other_confidence(broken):
    digits, words = credited(("Rome", 0.95), ("Turin", 0.95), ("Milan", broken))
    assert digits[:2] == pytest.approx([0, 0])
    assert digits[2] == words[2] < 0


def test_a_confidence_is_compared_with_the_others_on_its_own_answer():
    digits, _ = credited(("Rome", 0.95), ("Rome", 0.15), ("Rome", 0.95), ("Milan", 0.15))
    assert digits[3] > digits[0] > digits[1]


PIECES = ["<sentence>", "</sentence>", "<confidence>", "</confidence>", " ", "a", "0.5", "7", "-"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, pair(0.5)]), max_size=12).map("".join))
def test_any_output_earns_bounded_rewards(output):
    parsed = Tagged.read(output)
    earned = rewards(parsed, [0.3] * len(parsed.sentences), False)
    assert all(-1 <= value <= 1 for value in earned)
    assert earned.soft_format == 0 or not parsed.well_formed
    assert "<" not in parsed.untagged


def group(o=(0, 0, 0), z=(0.75,) * 3):
    return list(map(Outcome, (12, 9, 6), o, z))


@pytest.mark.parametrize(
    ("outcomes", "changes", "expected"),
    [
        (group(), {}, [5.25, 0, -3]),
        (group(o=(5, 2, 5)), {}, [6.25, -2, -2]),
        (group(z=(-1, 0.75, 0.75)), {}, [0, 0, -3]),
        (group(z=(None,) * 3), {}, [3, 0, -3]),
        (group(), {"metacognitive": False}, [3, 0, -3]),
        (group(), {"scale_below_mean": True}, [5.25, 0, -3.75]),
        (group(z=(1, 0.5, 0)), {"normalise_z": "centre"}, [4.5, 0, -3]),
        (group(), {"normalise_z": "standardise"}, [3, 0, -3]),
        ([*group(), Outcome(-12, -7, empty=True)], {}, [5.25, 0, -3, -28]),
        ([*group(), None, Outcome(math.nan, 0)], {}, [5.25, 0, -3, 0, 0]),
        ([Outcome(-12, -7, empty=True), Outcome(-12, -5, empty=True)], {}, [-1, 1]),
        ([None, None], {}, [0, 0]),
    ],
)
def test_the_advantage_vectors(outcomes, changes, expected):
    assert advantages(outcomes, RlmfGrpoConfig(**changes)) == pytest.approx(expected)
