import json
import math

import numpy as np
import pytest

from selfknow.errors import SelfKnowError
from selfknow.eval import metrics
from selfknow.eval.summary import Method, summarise
from selfknow.eval.text import format_summary

pytestmark = pytest.mark.filterwarnings("error")


def run(rows=60):
    rng = np.random.default_rng(0)
    p = rng.random(rows)
    y = rng.random(rows) < p
    records = [
        {"question": f"Who wrote book {i}?", "response": "Stoker", "correct": bool(y[i])}
        for i in range(rows)
    ]
    head = Method("head", "Head", p.tolist(), p.tolist(), cost=0.02)
    return records, y, head, Method("noise", "Noise", rng.normal(size=rows).tolist())


def strict(summary):
    return json.loads(json.dumps(summary, allow_nan=False))


def test_the_first_method_leads_and_the_others_are_paired_with_it():
    records, y, head, noise = run()
    summary = strict(summarise(records, [head, noise], seed=3))
    assert (summary["format_version"], summary["reference"]) == (1, "head")
    assert summary["accuracy"] == y.mean()
    assert summary["auroc"] == metrics.auroc(y, head.scores)
    assert summary["auroc_interval"] == metrics.auroc_interval(y, head.scores, seed=3)
    assert summary["ece"] == metrics.ece(y, head.scores)
    assert summary["brier"] == metrics.brier(y, head.scores)
    other = summary["methods"]["noise"]
    assert other["auroc_difference"] == pytest.approx(other["auroc"] - summary["auroc"])
    bootstrap = metrics.Bootstrap(y, None, seed=3)
    own, reference = bootstrap.run([bootstrap.auroc(m.scores) for m in (noise, head)])
    assert other["auroc_difference_interval"] == metrics.interval(own - reference)
    assert other["ece"] is other["brier"] is other["brier_difference"] is other["cost"] is None


def test_calibration_differences_have_intervals_about_them():
    records, _, head, _ = run(600)
    timid = Method("timid", "Timid", head.scores, [p / 3 for p in head.scores])
    results = summarise(records, [head, timid])["methods"]
    for key in ("ece", "brier"):
        low, high = results["timid"][f"{key}_difference_interval"]
        assert 0 < low < results["timid"][f"{key}_difference"] < high
    assert sum(results["head"]["ece_interval"]) / 2 == pytest.approx(results["head"]["ece"], 0.1)


def test_all_methods_see_the_same_rows_and_the_rest_are_counted():
    records, y, head, noise = run()
    records[0]["correct"] = None
    del records[1]["correct"]
    records[9]["finish_reason"] = "length"
    noise.scores[1:5] = None, None, math.nan, -math.inf
    head.probabilities[4:6] = None, None
    summary = strict(summarise(records, [head, noise]))
    assert summary["counts"] == {
        "rows": 60,
        "graded": 58,
        "ungraded": 2,
        "correct": y[2:].sum(),
        "accuracy": y[2:].mean(),
        "cut_off": 1,
        "echoes": 0,
        "unscored": 4,
        "compared": 54,
        "compared_questions": 54,
    }
    for method in (head, noise):
        assert summary["methods"][method.name]["auroc"] == metrics.auroc(y[6:], method.scores[6:])
    assert "2 ungraded; 4 that a method could not score (Head: 2, Noise: 3)" in format_summary(
        summary
    )


def test_a_method_that_always_fails_does_not_empty_the_table():
    records, y, head, _ = run()
    broken = Method("judge", "Judge", [None] * 60, [None] * 60, cost=math.nan)
    summary = strict(summarise(records, [head, broken]))
    assert summary["auroc"] == metrics.auroc(y, head.scores)
    assert (summary["methods"]["judge"]["failed"], summary["counts"]["compared"]) == (True, 60)
    assert summary["methods"]["judge"].keys() == summary["methods"]["head"].keys()
    assert format_summary(summary).splitlines()[-1].split() == ["Judge", "failed"]

    summary = strict(summarise(records, [broken, head]))
    assert summary["auroc"] is summary["methods"]["head"]["auroc_difference"] is None


def test_a_baseline_that_scores_under_half_of_the_rows_has_failed():
    records, y, head, noise = run()
    noise.scores[30:] = [None] * 30
    assert "(60 graded, 30 compared," in format_summary(summarise(records, [head, noise]))
    noise.scores[29] = None
    summary = summarise(records, [head, noise])
    assert summary["auroc"] == metrics.auroc(y, head.scores)
    assert summary["methods"]["noise"]["failed"] and summary["methods"]["noise"]["unscored"] == 31
    assert "60 compared" in format_summary(summary) and "scored 29" in format_summary(summary)
    assert summarise(records, [noise, head])["counts"]["compared"] == 29


def test_tasks_and_echoes_are_slices_of_their_own():
    records, y, head, noise = run()
    for record in records[:20]:
        record.update(task="math", response="The book")
    noise.scores[:20] = [None] * 20
    summary = strict(summarise(records, [head, noise]))
    assert summary["counts"]["echoes"] == 20
    rest = metrics.auroc(y[20:], head.scores[20:])
    assert summary["without_echoes"]["methods"]["head"]["auroc"] == rest
    assert summary["tasks"]["trivia"]["methods"]["head"]["auroc"] == rest
    math_results = summary["tasks"]["math"]["methods"]
    assert math_results["head"]["auroc"] == metrics.auroc(y[:20], head.scores[:20])
    assert math_results["noise"]["failed"]
    headings = [part.split(":")[0] for part in format_summary(summary).split("\n\n")]
    assert headings == ["All rows", "Without echoes", "Task math", "Task trivia"]


def test_samples_of_a_question_are_resampled_together():
    records, _, head, _ = run()
    shouted = [record | {"question": record["question"].upper()} for record in records]
    twice = summarise(records + shouted, [Method("head", "Head", head.scores * 2)])
    assert twice["counts"]["compared_questions"] == 60
    assert twice["auroc_interval"] == pytest.approx(summarise(records, [head])["auroc_interval"])


def test_rows_with_no_question_stand_alone():
    records, _, head, _ = run()
    bare = [{"correct": record["correct"]} for record in records]
    assert summarise(bare, [head]) == summarise(records, [head])


@pytest.mark.parametrize("label", [True, False, None])
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_one_class_or_none_is_undefined(label, rows):
    records, _, head, noise = run(rows)
    summary = strict(summarise([r | {"correct": label} for r in records], [head, noise]))
    assert summary["auroc"] is summary["auroc_interval"] is None
    assert not summary["methods"]["head"]["failed"]
    assert format_summary(summary).splitlines()[-2].split()[:2] == ["Head", "undefined"]


def test_no_methods_still_gives_the_counts():
    records, y, _, _ = run()
    summary = strict(summarise(records, []))
    assert (summary["accuracy"], summary["reference"], summary["auroc"]) == (y.mean(), None, None)


@pytest.mark.parametrize(
    ("label", "methods", "message"),
    [
        (True, [Method("a", "A", [1, 2])], "'a' gave 2 values for 1 records"),
        (True, [Method("a", "A", [1], [1.5])], "'a' gave a probability outside"),
        (True, [Method("a", "A", [1])] * 2, "distinct names"),
        ("false", [], "Row 1: correct is 'false'"),
    ],
)
def test_bad_input_is_named(label, methods, message):
    with pytest.raises(SelfKnowError, match=message):
        summarise([{"correct": label}], methods)
