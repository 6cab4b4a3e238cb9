import json
import math
from dataclasses import replace

import pytest
import tiny

import selfknow
from selfknow.answering.decisions import threshold_for
from selfknow.engines.runner import Runner
from selfknow.heads.calibrator import Calibrator
from selfknow.modeling.config import Certificate, SelfKnowConfig
from selfknow.modeling.loading import load_tokenizer

QUESTION = "What colour is box number 1?"
USER = {"role": "user", "content": QUESTION}


@pytest.fixture(scope="module")
def parts(checkpoint):
    model = selfknow.load_model(checkpoint)
    tasks = dict(model.selfknow.tasks)
    model.selfknow.certificate = Certificate(0.6, 0.2, 0.95, tasks, 100, 40, 2)
    return model, load_tokenizer(checkpoint)


def threshold(parts, record, **changes):
    trivia = replace(parts[0].selfknow.tasks["trivia"], **changes)
    runner = Runner(*parts, tasks={"trivia": trivia})
    return threshold_for(runner, runner.row({"response": "The answer is red.", **record}))


def test_the_threshold_applies_to_the_certified_way_of_asking(parts):
    model, tokenizer = parts
    own = model.build_prompt(tokenizer, QUESTION)
    for record in ({"messages": [USER]}, {"question": QUESTION, "prompt": own}):
        assert threshold(parts, record) == (0.6, None)
    assert threshold(parts, {"question": QUESTION}, top_p=0.5) == (0.6, None)  # greedy all the same
    assert threshold(parts, {"question": QUESTION}, temperature=1, top_k=1) == (0.6, None)
    spare = model.config.max_position_embeddings - len(tokenizer.encode(own))
    assert threshold(parts, {"question": QUESTION + "~" * (spare - 6)}) == (0.6, None)


@pytest.mark.parametrize(
    ("record", "changes"),
    [
        ({"task": "math"}, {}),
        ({"choices": ["red", "blue"]}, {}),
        ({"sample": 1}, {}),
        ({"prompt": "Colour?"}, {}),
        ({"messages": [{"role": "system", "content": "Be brief."}, USER]}, {}),
        ({"messages": [USER, {"role": "assistant", "content": "Red."}, USER]}, {}),
        ({}, {"temperature": 0.5}),
        ({}, {"max_new_tokens": 4}),
        ({}, {"prefill": "Surely"}),
        ({}, {"system_prompt": "Guess."}),
        ({}, {"template_kwargs": {"enable_thinking": True}}),
    ],
)
def test_any_other_gets_a_stricter_one_and_a_caveat(parts, record, changes):
    value, caveat = threshold(parts, {"question": QUESTION, **record}, **changes)
    assert value == 0.8 and "was certified" in caveat


@pytest.mark.parametrize(
    ("tokens", "finish_reason", "budget", "certified"),
    [(3, "stop", 4, True), (7, "stop", 99, True), (8, "stop", 99, False), (4, "length", 4, False)],
)
def test_a_budget_that_neither_way_of_asking_reaches_keeps_the_certificate(
    parts, tokens, finish_reason, budget, certified
):
    record = {"question": QUESTION, "response": "~" * tokens, "finish_reason": finish_reason}
    caveat = threshold(parts, record, max_new_tokens=budget).caveat  # the checkpoint's is 8
    assert caveat is None if certified else "max_new_tokens" in caveat


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, None),
        ({"stop_below": 1e-9}, None),
        ({"stop_below": 1.0}, "given up"),
        ({"temperature": 1.0}, "temperature"),
        ({"system_prompt": "Guess."}, "another prompt"),
        ({"context": "It is red."}, "this is open-book trivia"),
        ({"best_of": 2}, "best of several"),
        ({"threshold": 0.5}, "caller's own"),
    ],
)
def test_every_answer_has_a_decision(parts, checkpoint, options, cause):
    sk = selfknow.load(checkpoint)
    assert "no certified threshold" in sk.ask(QUESTION).caveat
    for p in (0.55, 0.7, 0.9):
        sk.model.selfknow.certificate = parts[0].selfknow.certificate
        sk.model.selfknow.calibrator = Calibrator(0.0, math.log(p / (1 - p)))
        answer = sk.ask(QUESTION, **options)
        least = {None: 0.6, "given up": 1, "caller's own": 0.5}.get(cause, 0.8)
        assert answer.decision == ("answer" if p >= least else "abstain")
        assert answer.certified == (cause is None)
        assert cause in answer.caveat if cause else answer.caveat is None


def test_the_certificate_is_stored_optional_and_tied_to_the_head(parts):
    block = parts[0].selfknow
    stored = json.loads(json.dumps(block.to_dict()))
    assert SelfKnowConfig.from_dict(stored, "here").certificate == block.certificate
    assert block.without_head(block.backbone).certificate is None
    stored["certificate"]["threshold"] = "high"
    with pytest.raises(selfknow.SelfKnowError, match="damaged"):
        SelfKnowConfig.from_dict(stored, "here")
    del stored["certificate"]
    assert SelfKnowConfig.from_dict(stored, "here").certificate is None


def test_a_conversation_has_room_to_answer_unless_the_caller_sets_a_budget(checkpoint):
    sk = selfknow.load(checkpoint)
    chat = [{"role": "system", "content": "Be kind."}, USER]
    bare, roomy = sk.ask(QUESTION), sk.ask(chat)
    assert bare.finish_reason == "length" and len(roomy.text) > 4 * len(bare.text)
    assert len(sk.ask(chat, max_new_tokens=8).text) < len(roomy.text) / 4


def test_conversations_that_were_cut_shorter_than_ask_would_are_not_certified(checkpoint, tmp_path):
    chats = tiny.questions(4)
    out = tmp_path / "short.jsonl"
    selfknow.generate(model=checkpoint, data=chats, vary=1, max_new_tokens=8, out=out)
    with pytest.raises(selfknow.SelfKnowError, match="the budget in a conversation"):
        selfknow.calibrate(model=checkpoint, data=out, max_error=0.5, out=tmp_path / "sure")


def test_a_conversation_that_makes_the_model_think_is_not_certified(parts, monkeypatch):
    chat = {"messages": [{"role": "system", "content": "/think"}, USER]}
    runner, block = Runner(*parts), parts[0].selfknow
    row = runner.row(dict(chat))
    tasks = {row.conversation.kind: row.request.settings}
    monkeypatch.setattr(block, "certificate", replace(block.certificate, tasks=tasks))
    assert threshold(parts, chat) == (0.6, None)
    thought = threshold(parts, chat | {"response": "<think>\nHm.\n</think>\n\nRed."})
    assert thought == (0.8, "The threshold was certified without thinking.")
