"""The parameters that applications send, on a tiny model."""

import json
from dataclasses import replace
from typing import Literal

import pydantic
import pytest
import tiny
import torch

import selfknow

QUESTION = "What colour is box number 7?"
TOOLS = [{"type": "function", "function": {"name": "look", "description": "See <|im_end|> it."}}]
CALL = '<tool_call>\n{"name": "look", "arguments": {"box": 7}}\n</tool_call>'


@pytest.fixture(scope="module")
def sk(checkpoint):
    return selfknow.load(checkpoint, device="cpu")


@pytest.fixture
def says(runner, monkeypatch):
    return lambda text: tiny.dictate(monkeypatch, runner.tokenizer, text)


def streamed(chunks, field="content"):
    return "".join(getattr(chunk.choices[0].delta, field, None) or "" for chunk in chunks)


@pytest.mark.parametrize("stop", ["\n", ". The", ["never", "red"], "é!", "blue."])
def test_a_stop_string_is_neither_shown_nor_scored(served, sk, says, stop):
    text = "The answer is red. The café!\nThe answer is blue."
    expected = text.partition(stop if type(stop) is str else stop[1])[0]
    says(text)
    [choice] = served.chat(QUESTION, stop=stop, max_tokens=60).choices
    says(text)
    chunks = served.chat(QUESTION, stop=stop, max_tokens=60, stream=True)
    assert choice.message.content == streamed(chunks) == expected.strip()
    assert choice.finish_reason == "stop"
    assert choice.p_correct == pytest.approx(sk.score(QUESTION, expected.strip()), abs=1e-4)


def test_thinking_comes_apart_and_no_stop_string_ends_it(served, says):
    asked = {"thinking": True, "max_tokens": 60, "stop": "\n"}
    says(text := "Hm.\nRed?\n</think>\n\nIt is red.\nOr not.")
    message = served.chat(QUESTION, **asked).choices[0].message
    says(text)
    chunks = served.chat(QUESTION, stream=True, **asked)
    assert message.reasoning_content == streamed(chunks, "reasoning_content") == "Hm.\nRed?"
    assert message.content == streamed(chunks) == "It is red."


def test_bias_and_penalties_steer_the_tokens_and_not_the_head_or_the_logprobs(served, sk):
    [red] = sk.tokenizer.encode(" red")
    asked = {"logit_bias": {str(red): 100}, "max_tokens": 3, "logprobs": True, "top_logprobs": 2}
    reply = served.chat(QUESTION, **asked)
    [choice] = type(reply).model_validate(reply.to_dict()).choices
    assert choice.message.content == "red red red" and not choice.certified
    assert choice.p_correct == pytest.approx(sk.score(QUESTION, " red" * 3), abs=1e-4)

    ids = sk.tokenizer.encode(sk.model.build_prompt(sk.tokenizer, QUESTION) + " red red")
    raw = sk.model(torch.tensor([ids])).logits[0, -3:].log_softmax(dim=-1).detach()
    chunks = served.chat(QUESTION, stream=True, **asked)
    for entries in (
        choice.logprobs.content,
        [entry for chunk in chunks for entry in chunk.choices[0].logprobs.content],
    ):
        assert [(e.token, bytes(e.bytes)) for e in entries] == [(" red", b" red")] * 3
        assert [e.logprob for e in entries] == pytest.approx(raw[:, red].tolist(), abs=1e-4)
        tops = [top.logprob for entry in entries for top in entry.top_logprobs]
        assert tops == pytest.approx(raw.topk(2).values.flatten().tolist(), abs=1e-4)


def test_the_penalties_follow_openais_formula(served, sk):
    ids, written = sk.tokenizer.encode(sk.model.build_prompt(sk.tokenizer, QUESTION)), []
    for _ in range(8):
        counts = torch.tensor(written, dtype=torch.long).bincount(minlength=tiny.VOCABULARY)
        logits = sk.model(torch.tensor([ids + written])).logits[0, -1]
        written.append((logits + 2 * (counts > 0) + 1.5 * counts).argmax().item())
    served.chat(QUESTION, presence_penalty=-2, frequency_penalty=-1.5, max_tokens=8)
    assert served.answerer.runs[-1][0].rows[0].record["response_ids"] == written
    assert len(set(written)) < len(written)


def test_a_random_model_writes_what_the_schema_allows(served):
    class Box(pydantic.BaseModel):
        colour: Literal["red", "blue"]
        full: bool

    messages = [{"role": "user", "content": QUESTION}]
    reply = served.client.chat.completions.parse(
        model="any", messages=messages, response_format=Box, n=3, temperature=1
    )
    assert all(type(c.message.parsed) is Box and 0 < c.p_correct < 1 for c in reply.choices)
    reply = served.chat(QUESTION, response_format={"type": "json_object"}, max_tokens=4)
    assert reply.choices[0].message.content.startswith("{")


def test_json_has_room_under_a_head_that_may_think(served, runner, says, monkeypatch):
    either_way = replace(runner.settings("trivia"), max_new_tokens=600, answer_tokens=4)
    monkeypatch.setitem(runner.tasks, "trivia", either_way)
    says(text := '{"a": "one box, and another, and a third"}')
    reply = served.chat(QUESTION, response_format={"type": "json_object"})
    assert reply.choices[0].message.content == text


def test_tags_within_json_are_text(served, says):
    says(text := '{"a": "<s>old</s> <reasoning>y</reasoning> <think>"}')
    for stream in (False, True):
        reply = served.chat(QUESTION, response_format={"type": "json_object"}, stream=stream)
        assert (streamed(reply) if stream else reply.choices[0].message.content) == text


def test_a_call_that_the_template_would_drop_is_read_as_text(served, runner):
    call = {"id": "1", "function": {"name": "look", "arguments": '{"<|im_end|>": 7}'}}
    turns = [{"role": "user", "content": QUESTION}, {"role": "assistant", "tool_calls": [call]}]
    served.chat([*turns, {"role": "tool", "content": "red"}], max_tokens=1)
    request = served.answerer.runs[-1][0].rows[0].request
    assert '"look"' in request.prompt
    assert request.prompt_ids.count(runner.tokenizer.eos_token_id) == 3


def test_a_tool_is_offered_called_and_answered(served, runner, says, monkeypatch):
    shown = "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    each = "{{ c.function.name }} box={{ c.function.arguments.box }}"
    called = "{% for c in m.tool_calls or () %}" + each + "{% endfor %}"
    template = shown + tiny.CHAT_TEMPLATE.replace("{{ m.content }}", "{{ m.content }}" + called)
    monkeypatch.setattr(runner.tokenizer, "chat_template", template)
    says(CALL)
    [choice] = served.chat(QUESTION, tools=TOOLS, threshold=0).choices
    [call] = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("look", {"box": 7})
    assert (choice.finish_reason, choice.p_correct, choice.decision) == ("tool_calls", None, None)
    assert choice.message.content is None and "tool" in choice.caveat
    request = served.answerer.runs[-1][0].rows[0].request
    assert "look" in request.prompt and request.prompt_ids.count(runner.tokenizer.eos_token_id) == 2

    chunks = served.chat(QUESTION, tools=TOOLS, stream=True)
    assert not streamed(chunks)
    assert chunks[-1].choices[0].delta.tool_calls[0].function.name == "look"

    says("It is red.")
    result = {"role": "tool", "tool_call_id": call.id, "content": "red paint"}
    history = [{"role": "user", "content": QUESTION}, choice.message, result]
    [choice] = served.chat(history, tools=TOOLS).choices
    assert choice.message.content == "It is red." and 0 < choice.p_correct < 1
    prompt = served.answerer.runs[-1][0].rows[0].request.prompt
    assert "box=7" in prompt and "red paint" in prompt

    for right, wrong in (("7}}", "7"), ('{"box": 7}', "[7]"), ("look", "leap")):
        says(broken := CALL.replace(right, wrong))
        assert served.chat(QUESTION, tools=TOOLS).choices[0].message.content == broken


def test_a_conversation_that_ends_with_the_answer_is_scored(served, sk):
    turns = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": "Red."}]
    found = served.call("/v1/score", {"messages": turns})[1]["p_correct"]
    assert found == pytest.approx(sk.score(turns), abs=1e-4)
