"""What `evaluate` says of a certified threshold, and of escalating."""

import json

import pytest
import tiny

import selfknow
from selfknow.engines.runner import Runner
from selfknow.eval.escalation import escalation_note, summarise_escalation
from selfknow.eval.text import format_summary

RECORDS = tiny.graded_records(30, seed=8)


@pytest.fixture(scope="module")
def certified(checkpoint, tmp_path_factory):
    out = tmp_path_factory.mktemp("certified") / "model"
    data = tiny.graded_records(80, seed=7)
    selfknow.calibrate(model=checkpoint, data=data, max_error=0.3, out=out)
    return out


def test_the_threshold_and_escalation_are_reported(certified, tmp_path):
    math = {"question": "2+2?", "task": "math", "response": "4", "correct": True}
    stronger = [{"question": r["question"].lower(), "correct": True} for r in RECORDS]
    summary = selfknow.evaluate(
        model=certified, data=[*RECORDS, math], escalation_data=stronger, out=tmp_path / "report"
    )
    decisions, escalation = summary["decisions"], summary["escalation"]
    *rows, outside = tiny.read_jsonl(tmp_path / "report" / "scored.jsonl")
    answered = [row for row in rows if row["p_correct"] >= decisions["threshold"]]
    assert answered == [row for row in rows if row["decision"] == "answer"]
    assert all(row["certified"] for row in rows) and not outside["certified"]
    assert outside["decision"] == ("answer" if outside["p_correct"] >= 0.7 else "abstain")
    assert decisions["not_covered"] == decisions["uncertified"]["rows"] == 1
    assert 0 < decisions["share_answered"] == len(answered) / 30 < 1
    assert decisions["wrong"] == sum(not row["correct"] for row in answered)
    assert (escalation["rows"], escalation["unmatched"]) == (30, 1)
    assert escalation["at_threshold"]["accuracy"] == pytest.approx(1 - decisions["wrong"] / 30)

    assert json.loads((tmp_path / "report" / "metrics.json").read_text()) == summary
    page = (tmp_path / "report" / "report.html").read_text()
    for text in (page, format_summary(summary)):
        assert "The error among them" in text and "at random" in text
    assert 'alt="Accuracy and share escalated plot"' in page
    export = selfknow.export(model=certified, out=tmp_path / "e", metrics=tmp_path / "report")
    assert "| Evaluated on rows given in Python | 30 |" in (export / "README.md").read_text()


def test_another_models_responses_are_not_certified(certified, tmp_path):
    data = tiny.write_jsonl(tmp_path / "rows.jsonl", RECORDS)
    (tmp_path / "rows.jsonl.run.json").write_text('{"format_version": 1, "model": "acme/big"}')
    summary = selfknow.evaluate(model=certified, data=data)
    assert summary["decisions"]["not_covered"] == 30 and summary["escalation"] is None
    assert "applies to no graded row" in format_summary(summary)


def test_each_source_and_kind_is_reported_apart(certified, tmp_path):
    (tmp_path / "other").mkdir()
    passages = [row | {"context": "It is red."} for row in tiny.graded_records(20, seed=9)]
    named = [row | {"data_source": "<b>mine"} for row in tiny.graded_records(10, seed=10)]
    files = {"a.jsonl": RECORDS, "other/a.jsonl": passages, "b.jsonl": named}
    data = [tiny.write_jsonl(tmp_path / name, rows) for name, rows in files.items()]
    summary = selfknow.evaluate(model=certified, data=data, out=tmp_path / "out")

    def sizes(key):
        return {name: part["counts"]["rows"] for name, part in summary[key].items()}

    assert sizes("sources") == {"a.jsonl (1)": 30, "a.jsonl (2)": 20, "<b>mine": 10}
    assert sizes("kinds") == {"trivia": 40, "open-book trivia": 20}
    alone, part = (
        selfknow.evaluate(model=certified, data=passages),
        summary["sources"]["a.jsonl (2)"],
    )
    assert part["methods"]["head"]["brier"] == pytest.approx(alone["brier"], abs=1e-4)
    assert part["decisions"] == alone["decisions"]
    page = (tmp_path / "out/report.html").read_text()
    assert "Source &lt;b&gt;mine" in page and "with no guarantee" in page
    assert "Task open-book trivia: 20" in format_summary(summary)


def test_a_users_own_certified_column_is_kept_and_an_earlier_runs_is_not(checkpoint, tmp_path):
    ours = RECORDS[0] | {"decision": "answer", "certified": True}
    data = [ours, *(row | {"certified": True} for row in RECORDS[1:])]
    selfknow.evaluate(model=checkpoint, data=data, out=tmp_path / "out")
    first, *others = tiny.read_jsonl(tmp_path / "out/scored.jsonl")
    assert "certified" not in first and all(row["certified"] for row in others)


def test_the_curve_escalates_the_lowest_first_and_ties_at_random():
    records = [{"correct": label} for label in (False, True, False, True, None, True)]
    scores, stronger = [0.1, 0.5, 0.5, 0.9, 0.2, 0.3], [1, 1, 1, 0.5, 1, None]
    result = summarise_escalation(records, scores, stronger, [None] * 6)
    assert [p["accuracy"] for p in result["curve"][::25]] == [0.5, 0.75, 0.875, 1, 0.875]
    assert result["curve"][50]["at_random"] == (0.5 + 0.875) / 2
    assert (result["rows"], result["unmatched"], result["at_threshold"]) == (4, 1, None)
    assert "no graded" in escalation_note(summarise_escalation([{}], [0.5], [1], [None]))


def test_bad_escalation_data_is_refused_before_any_work(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "run", lambda *_: pytest.fail("Work was done."))
    for data in (tmp_path / "absent.jsonl", tiny.questions(), tiny.graded_records(5, seed=9)):
        with pytest.raises(selfknow.SelfKnowError, match="--escalation-data"):
            selfknow.evaluate(model=checkpoint, data=RECORDS, escalation_data=data)
