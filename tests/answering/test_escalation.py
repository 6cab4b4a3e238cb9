import time
from concurrent.futures import ThreadPoolExecutor

import openai_server
import pytest
import tiny
import torch
from openai_server import chat, error, last_turn
from transformers import AutoModelForCausalLM, GPT2Config

import selfknow
from selfknow import SelfKnowError
from selfknow.answering import escalation
from selfknow.answering.escalation import Reply, open_escalator
from selfknow.engines.runner import Runner

TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Name a colour."},
    {"role": "assistant", "content": "Red."},
    {"role": "user", "content": "Another?"},
]
TOO_LONG = {"question": "~" * 2000}


def test_a_server_gets_conversations_and_choices_whole():
    with openai_server.serve(lambda _, body: chat(f"<think>Hm.</think>{last_turn(body)}")) as s:
        records = [{"messages": TALK}, {"question": "Which?", "choices": ["red", "blue"]}]
        replies = open_escalator("big", s.url).answer(records)
    assert replies == [Reply("Another?", "stop"), Reply("Which?\n\nA. red\nB. blue", "stop")]
    assert TALK in [body["messages"] for _, body in s.requests]


def test_a_servers_failures_are_results_and_bounded(monkeypatch):
    monkeypatch.setattr(escalation, "TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(escalation, "_PATIENCE_SECONDS", 0.1)
    scored = chat("Red.", "length")
    scored[1]["choices"][0]["p_correct"] = 0.75
    script = {"fine": scored, "500": error(500), "429": error(429), "odd": (200, []), "": None}
    script["empty"] = chat("<think>Still thinking", "length")
    with openai_server.serve(lambda _, body: script[last_turn(body)]) as server:
        fine, *rest = open_escalator("big", server.url).answer([{"question": q} for q in script])
    assert fine == Reply("Red.", "length", 0.75)
    assert all(isinstance(result, SelfKnowError) for result in rest)
    assert sum(last_turn(body) == "500" for _, body in server.requests) == 3

    monkeypatch.setattr(escalation, "TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(escalation, "_RETRIES", 0)
    with openai_server.serve(lambda *_: time.sleep(0.5)) as server:
        [silent] = open_escalator("big", server.url).answer([{"question": "Well?"}])
    assert "timed out" in str(silent)


def test_a_checkpoint_answers_and_scores_as_it_does_when_asked(checkpoint):
    record = {"question": "Which box?", "task": "trivia", "prompt": "Weak", "response": "Weak"}
    escalator, before = open_escalator(str(checkpoint), None), dict(record)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(escalator.answer, [[record, TOO_LONG, {"messages": TALK}]] * 2))
    reply, failure, talk = results[0]
    asked = selfknow.load(checkpoint).ask("Which box?")
    assert (reply.text, reply.p_correct) == (asked.text, pytest.approx(asked.p_correct, abs=1e-4))
    assert isinstance(failure, SelfKnowError) and talk.text
    assert results[1][0] == reply and record == before
    assert escalator.answer([]) == []


def test_the_stronger_model_takes_the_dtype_and_says_what_its_head_does_not_know(
    checkpoint, monkeypatch, caplog
):
    seen, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda r, *a: seen.append(r.model.dtype) or run(r, *a))
    sk = selfknow.load(checkpoint, dtype="bfloat16", escalate_to=str(checkpoint))
    sk.ask("Which box?", threshold=1)
    assert seen and set(seen) == {torch.bfloat16} and "may be off" not in caplog.text
    open_escalator(str(checkpoint)).answer([{"question": "2+2?", "task": "math"}], 4)
    assert "p_correct may be off for math" in caplog.text


def test_a_plain_backbone_has_no_score_and_a_crash_is_a_result(backbone, monkeypatch):
    escalator = open_escalator(str(backbone), None)
    [reply] = escalator.answer([{"question": "Which box?"}])
    assert reply.text and reply.p_correct is None
    monkeypatch.setattr(Runner, "run", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in str(escalator.answer([{"question": "Which box?"}])[0])


def test_another_family_answers_too(tmp_path):
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    config = GPT2Config(vocab_size=tiny.VOCABULARY, bos_token_id=0, eos_token_id=2, **sizes)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    reply, failure = open_escalator(str(tmp_path), None).answer([{"messages": TALK}, TOO_LONG], 4)
    assert reply.text and reply[1:] == ("length", None, False)
    assert isinstance(failure, SelfKnowError)


def test_a_model_that_cannot_be_opened_raises(tmp_path):
    for model, endpoint in ((str(tmp_path / "absent"), None), ("big", "not a url"), (" ", None)):
        with pytest.raises(SelfKnowError):
            open_escalator(model, endpoint)
