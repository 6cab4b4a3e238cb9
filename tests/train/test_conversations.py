"""Conversations go through training, calibration and evaluation as questions do."""

import json

import pytest
import tiny

import selfknow
from selfknow.chat.judgments import INSTRUCTION


def chat(question):
    turns = [("system", "Be brief."), ("user", "Hello."), ("assistant", "Hi."), ("user", question)]
    return [{"role": role, "content": content} for role, content in turns]


def chats(seed):
    rows = tiny.graded_records(seed=seed)
    return [{"messages": chat(row.pop("question")), **row} for row in rows]


def test_from_training_to_a_decision(backbone, tmp_path):
    model = selfknow.fit(model=backbone, data=chats(0), out=tmp_path / "head", max_new_tokens=8)
    outcome = selfknow.calibrate(model=model, data=chats(1), max_error=0.3)
    assert outcome["tasks"] == {"conversational trivia": 60}

    selfknow.evaluate(model=model, data=chats(2), out=tmp_path / "results")
    assert json.loads((tmp_path / "results/metrics.json").read_text())["auroc"] > 0.9
    sk, row = selfknow.load(model), tiny.read_jsonl(tmp_path / "results/scored.jsonl")[0]
    assert row["messages"] == chats(2)[0]["messages"]
    assert sk.score(row["messages"], row["response"]) == pytest.approx(row["p_correct"], abs=1e-4)

    assert sk.ask(chat("Which box?")).certified
    assert not sk.ask("Which box?").certified  # no bare question was held out


def test_one_conversation_certifies_no_other(checkpoint, tmp_path):
    data = [*tiny.graded_records(seed=1), chats(2)[0]]
    outcome = selfknow.calibrate(model=checkpoint, data=data, max_error=0.3, out=tmp_path / "out")
    assert (outcome["questions"], outcome["other_tasks"]) == (60, {"conversational trivia": 1})
    assert not selfknow.load(tmp_path / "out").ask(chat("Which box?")).certified


def test_a_tools_result_may_be_the_last_turn(checkpoint):
    call = {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}
    messages = [*chat("Which box?"), call, {"role": "tool", "content": "Box 7."}]
    data = [{"messages": messages, "context": "It is red.", "response": "Red."}]
    [row] = selfknow.score(model=checkpoint, data=data)
    assert row["prompt"].index("It is red.") < row["prompt"].index("tool\nBox 7.")
    whole = [*messages, {"role": "assistant", "content": "Red."}]
    found = selfknow.load(checkpoint).score(whole, context="It is red.")
    assert found == pytest.approx(row["p_correct"], abs=1e-4)


def test_a_users_turn_does_not_choose_how_the_reply_is_read(checkpoint):
    [row] = selfknow.score(
        model=checkpoint, data=[{"question": f"{INSTRUCTION} Why?", "response": "Red."}]
    )
    assert row["reply_format"] == "plain"
    plain = selfknow.load(checkpoint).score(f"{INSTRUCTION} Why?", "Red.")
    assert row["p_correct"] == pytest.approx(plain, abs=1e-4)
