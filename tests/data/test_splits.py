import random
from collections import Counter

import pytest

import selfknow
from selfknow.data.splits import rebalance, split_by_question
from selfknow.errors import SelfKnowError


def singles(right, wrong, task="trivia"):
    return [
        {"question": f"{task} {i}", "task": task, "correct": i < right}
        for i in range(right + wrong)
    ]


def samples(question, labels, task="trivia"):
    label = {"1": True, "0": False, "?": None}
    return [{"question": question, "task": task, "correct": label[c]} for c in labels]


def tally(records, rows, by="task"):
    return Counter((records[row][by], records[row]["correct"]) for row in rows)


def test_parts_are_stratified_and_cover_every_row():
    records = singles(20, 80) + singles(60, 40, "math")
    parts = split_by_question(records, [0.7, 0.2, 0.1], seed=0)
    assert sorted(row for part in parts for row in part) == list(range(200))
    assert tally(records, parts[2]) == {
        ("trivia", True): 2,
        ("trivia", False): 8,
        ("math", True): 6,
        ("math", False): 4,
    }


def test_spellings_of_a_question_stay_together():
    records = [
        {"question": f"{q} {i}{end}"} for q, end in [("Q", "?"), ("q", "")] for i in range(30)
    ]
    for part in split_by_question(records, [0.5, 0.5], seed=1):
        assert len(part) == 30 and set(Counter(row % 30 for row in part).values()) == {2}


@pytest.mark.parametrize("wrong", [3, 4, 11, 50])
def test_a_rare_label_reaches_every_part_with_a_share(wrong):
    records = singles(3, wrong)
    *parts, empty = split_by_question(records, [0.8, 0.1, 0.1, 0], seed=0)
    assert [len(tally(records, part)) for part in parts] == [2, 2, 2] and empty == []


def test_split_follows_the_seed_and_not_the_order():
    def split(records, seed):
        parts = split_by_question(records, [0.6, 0.4], seed)
        return [{records[row]["question"] for row in part} for part in parts]

    records = singles(10, 20) + samples("tied", "10") + samples("ungraded", "??")
    shuffled = random.Random(0).sample(records, len(records))
    assert split(records, 3) == split(shuffled, 3) != split(records, 4)


@pytest.mark.parametrize("fractions", [[], [0.5, 0.2], [1.5, -0.5], [float("nan")]])
def test_bad_fractions(fractions):
    with pytest.raises(SelfKnowError, match="add up to 1"):
        split_by_question(singles(2, 2), fractions, 0)


@pytest.mark.parametrize(("method", "each"), [("downsample", 1), ("upsample", 3)])
def test_several_samples_are_merged_per_question(method, each):
    records = samples("mixed", "1000?") + samples("easy", "111") + samples("hard", "000", "math")
    assert tally(records, rebalance(records, range(11), method, 0), "question") == {
        ("mixed", True): each,
        ("mixed", False): each,
        ("easy", True): 1,
        ("hard", False): 2,
    }


@pytest.mark.parametrize(("method", "each"), [("downsample", 3), ("upsample", 11)])
def test_single_samples_are_balanced_per_task_despite_a_repeat(method, each):
    records = singles(3, 10) + samples("trivia 5", "0") + singles(4, 0, "math") + singles(9, 9)
    kept = rebalance(records, range(18), method, 0)
    assert max(kept) < 18 and kept == rebalance(records, range(18), method, 0)
    assert tally(records, kept) == {
        ("trivia", True): each,
        ("trivia", False): each,
        ("math", True): 4,
    }


def test_none_keeps_everything_and_unknown_methods_are_refused():
    assert rebalance(samples("q", "11?"), [2, 0, 1], "none", 0) == [2, 0, 1]
    with pytest.raises(SelfKnowError, match="none, downsample, upsample"):
        selfknow.fit(data=[], rebalance="smote")
