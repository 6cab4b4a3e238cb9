"""Prefixes, gold answers and foils as further rows to fit."""

import pytest
import tiny
import torch
from torch.testing import assert_close

import selfknow
from selfknow import SelfKnowError
from selfknow.engines.options import ModelOptions
from selfknow.engines.setup import open_runner
from selfknow.heads.correctness import default_spec
from selfknow.labels.rules.aliases import main_alias
from selfknow.modeling.collect import collect_signals
from selfknow.modeling.texts import Text
from selfknow.train import correctness
from selfknow.train.examples import Examples
from selfknow.train.foils import gold_and_foils, gold_and_near_misses


def asked(question, answers, **more):
    return {"question": question, "answers": answers, "prompt": "", "task": "trivia"} | more


def test_the_main_alias_is_the_one_that_others_contain_in_its_best_spelling():
    aliases = ["Land of smelly onions", "CHICAGO", "Chicago, Illinois", "Chicago", "🌆"]
    assert main_alias(aliases) == "Chicago"
    assert main_alias([]) == ""


def test_a_foil_is_the_nearest_gold_that_is_wrong_here_in_the_same_words():
    records = [
        asked("Who wrote Dracula?", ["Bram Stoker"]),
        asked("Who wrote The Lair of the White Worm?", ["Bram Stoker"]),
        asked("Who wrote Frankenstein?", ["Mary Shelley"]),
        asked("What is the capital of Peru?", ["Lima"]),
        asked("What is the capital of Mali?", ["Bamako"]),
        asked("Which has no gold?", []),
    ]
    states = torch.tensor([[9, 0], [9, 0.1], [8, 1], [0, 9], [1, 8], [0, 9]])
    pairs = gold_and_foils(records, states)
    expected = ["Mary Shelley", "Mary Shelley", "Bram Stoker", "Bamako", "Lima"]
    for (gold, foil), record, wrong in zip(pairs, records[:5], expected, strict=True):
        assert (gold["correct"], foil["correct"]) == (True, False)
        assert gold["question"] == foil["question"] == record["question"]
        assert foil["response"] == gold["response"].replace(main_alias(record["answers"]), wrong)


def test_a_multiple_choice_foil_is_another_option():
    options = ["Wood", "Iron", "Glass"]
    records = [asked(f"Metal {i}?", ["B"], task="choice", choices=options) for i in range(30)]
    pairs = gold_and_foils(records, torch.zeros(30, 2))
    assert len(pairs) >= 25
    assert all("B" in gold["response"] or "Iron" in gold["response"] for gold, _ in pairs)
    assert not any("B" in foil["response"] or "Iron" in foil["response"] for _, foil in pairs)


def test_each_near_miss_is_paired_with_the_gold_in_the_same_words():
    misses = ["Milan", "Turin", "Rome, Italy"]  # the last is no miss
    record = asked("Capital of Italy?", ["Rome"], near_misses=misses, statement="{It} is {}.")
    pairs = gold_and_near_misses(record)
    assert [(gold["correct"], miss["correct"]) for gold, miss in pairs] == [(True, False)] * 2
    for (gold, miss), city in zip(pairs, misses, strict=False):
        assert miss["response"] == gold["response"].replace("Rome", city)
    assert sum(gold["response"] == "{It} is Rome." for gold, _ in pairs) == 1
    assert len(gold_and_near_misses(record | {"near_misses": "Milan"})) == 1
    assert gold_and_near_misses(record | {"near_misses": '["Milan", "Turin"]'}) == pairs
    for lack in ({"answers": []}, {"near_misses": None}, {"near_misses": float("nan")}):
        assert gold_and_near_misses(record | lack) == []


def test_a_prefix_cut_from_signals_equals_the_signals_of_the_prefix(backbone):
    runner = open_runner(ModelOptions(model=backbone, dtype="float32"), with_head=False)
    spec = default_spec(runner.decoder.shape)
    rows = runner.rows([{"question": "Why?", "response": "So it goes. " * 5, "correct": True}])
    examples, text = Examples(runner, rows, spec, None), runner.text(rows[0])
    added = examples.add_random_prefixes([0], seed=0) + examples.add_prefixes([(0, 0)])
    assert len(added) > 2
    assert examples.labels.all()
    ends = [text.start + examples.cuts[i] for i in added]
    later = collect_signals(runner.model, [Text(text.ids[:e], text.start, e) for e in ends], spec)
    assert_close(examples.signals(added).tensors(), later.tensors(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("cache", ["head", "none"])
def test_added_rows_are_of_fitted_questions_only(backbone, tmp_path, monkeypatch, cache):
    seen, fit = {}, correctness.fit_correctness_head

    def spy(head, examples, own, others, *rest):
        seen.update(own=examples.questions(own), others=examples.questions(others))
        seen["prefixes"] = len(examples.cuts)
        fit(head, examples, own, others, *rest)

    monkeypatch.setattr(correctness, "fit_correctness_head", spy)
    data = [row | {"answers": [f"Shade {i}"]} for i, row in enumerate(tiny.graded_records(40))]
    out = selfknow.fit(
        model=backbone, data=data, out=tmp_path / "head", gold_share=0.5, epochs=1, cache=cache
    )
    results = selfknow.load_model(out).selfknow.results
    assert results["rows_written"] == len(seen["own"]) == 34
    assert len(seen["others"]) - 34 == seen["prefixes"] > 0
    assert set(seen["others"]) <= set(seen["own"])
    assert results["held_out"]["rows"] == 6


def test_gold_share_needs_gold(backbone, tmp_path):
    data = [{k: v for k, v in row.items() if k != "answers"} for row in tiny.graded_records()]
    with pytest.raises(SelfKnowError, match="needs rows with gold"):
        selfknow.fit(model=backbone, data=data, out=tmp_path / "head", gold_share=1)
