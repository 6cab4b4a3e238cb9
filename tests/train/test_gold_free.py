"""Training with no gold answers. A scripted engine stands in for what a model knows."""

import json
import re
from collections import Counter

import openai_server
import pytest
import tiny
from openai_server import chat, error, last_turn

import selfknow
from selfknow import SelfKnowError
from selfknow.engines.engine import Completion
from selfknow.engines.local import LocalEngine
from selfknow.labels import agreement
from selfknow.labels.sources import target

COLOURS = ["blue", "green", "pink", "grey", "black", "white", "gold", "brown"]
SMALL = {"head_settings": {"parameters": 20000}, "epochs": 1, "max_new_tokens": 8}


def asked(count=40, start=0):
    return [{"question": f"What colour is box number {i}?"} for i in range(start, start + count)]


def number(text):
    return int(re.findall(r"box number (\d+)", text)[-1])


@pytest.fixture
def drawn(monkeypatch):
    """It says red of even boxes and guesses at odd ones, but echoes box 1 and declines box 3."""
    counts = Counter()

    def stream(engine, requests, spec=None):
        for i, request in enumerate(requests):
            counts[box := number(request.prompt)] += 1
            text = COLOURS[counts[box] % 8] if box % 2 else "red"
            text = {1: "The colour of the box.", 3: "I don't know."}.get(box, text)
            yield {i: Completion(text, engine.tokenizer.encode(text), "stop")}

    monkeypatch.setattr(LocalEngine, "stream", stream)
    return counts


def trained(backbone, folder, data, **settings):
    out = selfknow.fit(model=backbone, data=data, out=folder / "head", **SMALL, **settings)
    records = tiny.read_jsonl(folder / "head.work" / "records.jsonl")
    return out, {number(record["question"]): record for record in records}


def results(checkpoint):
    return json.loads((checkpoint / "config.json").read_text())["selfknow"]["results"]


def test_questions_alone_give_a_head_that_owns_up_until_real_labels_certify_it(
    backbone, tmp_path, drawn, caplog
):
    out, records = trained(backbone, tmp_path, asked())
    assert "labelled by consistency (model-labelled)" in caplog.text
    assert set(drawn.values()) == {6}
    assert all(record["soft_label"] == (box % 2 == 0) for box, record in records.items())
    assert {r["label_source"] for r in records.values()} == {"consistency (model-labelled)"}
    assert results(out)["grader"] == "consistency (model-labelled)"

    sk = selfknow.load(out)
    sure, unsure = sk.ask([row["question"] for row in asked(2, 100)], threshold=0.5)
    assert (sure.decision, unsure.decision) == ("answer", "abstain")
    assert "agreement between samples" in sure.caveat and not sure.certified
    card = (selfknow.export(model=out, out=tmp_path / "export") / "README.md").read_text()
    assert "The calibration rows are model-labelled" in card and "40 by consistency" in card

    new = [row | {"response": "red", "correct": True} for row in asked(60, 100)]
    unchecked = [row | {"label_source": "consistency (model-labelled)"} for row in new]
    with pytest.raises(SelfKnowError, match="60 whose `label_source` says that a model"):
        selfknow.calibrate(model=out, data=unchecked, max_error=0.5)
    measured = selfknow.evaluate(model=out, data=unchecked, out=tmp_path / "results")
    assert "consistency (model-labelled)" in measured["run"]["grader"]
    assert "no gold behind them" in (tmp_path / "results" / "report.html").read_text()
    selfknow.calibrate(model=out, data=new, max_error=0.5)
    answer = selfknow.load(out).ask("What colour is box number 200?")
    assert answer.certified and answer.caveat is None


def test_logged_answers_get_their_share_and_gold_keeps_its_own_label(backbone, tmp_path, drawn):
    turns = [{"role": "system", "content": "Hi."}]
    logs = [
        row
        | {"messages": [*turns, {"role": "user", "content": row["question"]}], "response": "pink"}
        for row in asked(6, 50)
    ]
    gold = [row | {"answers": ["red"]} for row in asked(30, 4)]
    overruled = asked(3, 4)
    out, records = trained(backbone, tmp_path, logs + gold + overruled, labels="consistency")
    assert [records[box]["soft_label"] for box in (50, 51)] == [0, pytest.approx(0.2)]
    assert [target(records[box]) for box in (51, 4, 5)] == [pytest.approx(0.2), 1, 0]
    assert target(records[51] | {"correct": True}) == 1  # a person has overruled it
    assert (drawn[4], drawn[51], records[4]["label_source"]) == (1, 5, "gold")
    assert results(out)["rows_by_label_source"] == {"gold": 30, "consistency (model-labelled)": 6}
    assert results(out)["grader"] == "built-in, consistency (model-labelled)"


@pytest.mark.parametrize("role", ["reference", "judge"])
def test_a_failed_label_is_left_out_and_a_lost_server_loses_no_work(
    backbone, tmp_path, drawn, caplog, role
):
    up_to, seen = 64, []

    def answer(route, body):
        text = last_turn(body)
        if len(seen) >= up_to:
            return error(404)
        if "box number" not in text:
            return chat("Yes")
        seen.append(text)
        if number(text) == 70:
            return error(400)
        return chat("It is red." if role == "reference" else "Yes" if ": red" in text else "No")

    data = [row | {"context": "Box 0 is red."} if not i else row for i, row in enumerate(asked(80))]
    with openai_server.serve(answer) as server:
        name = {"reference_model" if role == "reference" else "judge": "big"}
        settings = name | {f"{role}_endpoint": server.url}
        with pytest.raises(SelfKnowError, match=f"The {role} does not answer.*rows are kept"):
            trained(backbone, tmp_path, data, **settings)
        up_to = 1000
        _, records = trained(backbone, tmp_path, data, **settings)
    assert set(drawn.values()) == {1} and len(set(seen)) == len(seen)
    assert any("Box 0 is red." in text for text in seen)
    assert records.pop(70)["correct"] is None and "1 left out" in caplog.text
    assert all(record["correct"] == (box % 2 == 0) for box, record in records.items())
    assert records[0]["label_source"] == f"{role} (model-labelled)"


def test_a_reference_is_asked_for_the_answer_alone_and_one_cut_off_is_no_label(
    backbone, tmp_path, drawn
):
    def answer(route, body):
        if "number 6?" in (text := last_turn(body)):
            return chat("First we", finish_reason="length")
        return chat("Red." if "answer alone" in text else f"Red, unlike {' or '.join(COLOURS)}.")

    with openai_server.serve(answer) as server:
        settings = {"reference_model": "big", "reference_endpoint": server.url}
        _, records = trained(backbone, tmp_path, asked(), **settings)
    assert records.pop(6)["correct"] is None
    assert all(record["correct"] == (box % 2 == 0) for box, record in records.items())


def test_a_lost_agreement_model_stops_the_run_and_its_verdicts_are_kept(backbone, tmp_path, drawn):
    up_to, seen = 64, []

    def answer(route, body):
        if len(seen) >= up_to:
            return error(404)
        seen.append(last_turn(body))
        return chat("No")

    with openai_server.serve(answer) as server:
        settings = {"agreement": "big", "agreement_endpoint": server.url}
        with pytest.raises(SelfKnowError, match="The agreement model does not answer"):
            trained(backbone, tmp_path, asked(), **settings)
        up_to = 1000
        _, records = trained(backbone, tmp_path, asked(), **settings)
    assert len(set(seen)) == len(seen)
    assert all(record["correct"] == (box % 2 == 0) for box, record in records.items())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": "gold"}, "No row has gold"),
        ({"labels": "judge"}, "needs --judge"),
        ({"labels": "reference"}, "--reference-model go together"),
        ({"reference_endpoint": "http://127.0.0.1:1/v1"}, "needs --reference-model"),
        ({"reference_model": "./gone"}, "does not exist"),
        ({"labels": "consistency", "grader": tiny.coin_grader}, "not both"),
        ({"certify_share": 0.2}, "needs questions with gold"),
    ],
)
def test_refusals_come_before_any_answer(backbone, tmp_path, drawn, settings, message):
    with pytest.raises(SelfKnowError, match=message):
        trained(backbone, tmp_path, asked(), **settings)
    assert not drawn


def test_only_a_long_sentence_goes_to_the_entailment_model():
    class Agreeing:
        def entails(self, pairs):
            return [True] * len(pairs)

    question = agreement.Question("Why is the sky blue?")
    long = "Short waves of sunlight scatter more strongly off air molecules."
    claims = [agreement.Claim(question, text, "Rayleigh scattering.") for text in (long, "Ozone.")]
    assert agreement._matched_or_entailed(Agreeing, claims) == [True, False]
