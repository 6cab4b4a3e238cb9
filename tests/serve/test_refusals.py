"""Bad requests get OpenAI-shaped errors that name the fault."""

import json

import openai
import pytest

from selfknow.serve.guards import MAX_BODY_BYTES

CHAT, SCORE = "/v1/chat/completions", "/v1/score"
ASKED = {"model": "any", "messages": [{"role": "user", "content": "What colour?"}]}
PAIR = {"question": "What colour?", "response": "Red."}


def saying(content, role="user"):
    return {"messages": [{"role": role, "content": content}]}


def schema(given):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": given}}


def refusal(served, path, body=None, headers=None):
    status, reply = served.call(path, body, headers)
    assert set(reply["error"]) == {"message", "type", "param", "code"}
    return status, reply["error"]


def test_malformed_requests(served):
    cases = [
        (CHAT, b"", "not valid JSON"),
        (CHAT, b'{"messages": "\xff"}', "not valid JSON"),
        (CHAT, b"[" * 100_000, "not valid JSON"),
        (CHAT, saying("\ud800"), "not valid JSON"),
        (CHAT, ASKED | {"temperature": float("nan")}, "not valid JSON"),
        (CHAT, [], "JSON object"),
        (CHAT, {}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": ["Hello"]}, "messages.0"),
        (CHAT, saying(None), "content"),
        (CHAT, saying(" "), "empty"),
        (CHAT, saying([3]), "object"),
        (CHAT, saying([{"type": "text"}]), "text"),
        (CHAT, saying([{"type": "image_url", "image_url": {"url": "data:,"}}]), "image_url"),
        (CHAT, saying("4", role="robot"), "role"),
        (CHAT, saying("Hello", role="assistant"), "user"),
        (CHAT, saying("7 " * 2000), "context"),
        (CHAT, saying("7 " * 2000) | {"stream": True}, "context"),
        (CHAT, ASKED | {"temperature": "hot"}, "temperature"),
        (CHAT, ASKED | {"top_p": 0}, "top_p"),
        (CHAT, ASKED | {"top_k": 10**400}, "top_k"),
        (CHAT, ASKED | {"max_tokens": 0}, "max_tokens"),
        (CHAT, ASKED | {"max_tokens": 1, "max_completion_tokens": 2}, "disagree"),
        (CHAT, ASKED | {"n": True}, "n"),
        (CHAT, ASKED | {"n": 20, "best_of": 20}, "best_of"),
        (CHAT, ASKED | {"task": "poetry"}, "poetry"),
        (CHAT, ASKED | {"choices": ["a"] * 27}, "choices"),
        (CHAT, ASKED | {"stop": [""]}, "stop"),
        (CHAT, ASKED | {"logit_bias": {"99999": 1}}, "logit_bias"),
        (CHAT, ASKED | {"logit_bias": {"-1": 1}}, "logit_bias"),
        (CHAT, ASKED | {"top_logprobs": 2}, "needs logprobs"),
        (CHAT, ASKED | {"logprobs": True, "top_logprobs": 20, "n": 99, "max_tokens": 99}, "most"),
        (CHAT, ASKED | {"frequency_penalty": 3}, "frequency_penalty"),
        (CHAT, ASKED | {"tool_choice": "required"}, "tool_choice"),
        (CHAT, ASKED | {"tools": [{"type": "function", "function": {"name": "f"}}]}, "ignores"),
        (CHAT, ASKED | {"response_format": {"type": "json_schema"}}, "response_format"),
        (CHAT, ASKED | {"response_format": {"type": "json_object"}, "thinking": True}, "thinking"),
        (CHAT, ASKED | {"response_format": schema({"type": "colour"})}, "cannot be enforced"),
        (CHAT, ASKED | {"response_format": schema({"$ref": "other.json"})}, "cannot be enforced"),
        (SCORE, {"question": "What colour?"}, "response"),
        (SCORE, {"response": "Red."}, "question"),
        (SCORE, PAIR | ASKED, "either"),
        (SCORE, PAIR | {"question": ""}, "empty"),
        (SCORE, {"records": []}, "records"),
        (SCORE, {"records": [PAIR] * 2000}, "records"),
        (SCORE, {"records": [PAIR, PAIR | {"response": "7 " * 2000}]}, "records.1"),
    ]
    for path, body, named in cases:
        status, error = refusal(served, path, body)
        assert (status, error["type"]) == (400, "invalid_request_error")
        assert named in error["message"]
    assert refusal(served, "/v1/embeddings", {})[0] == 404
    assert refusal(served, CHAT)[0] == 405
    assert not served.submitted
    status, error = refusal(served, CHAT, ASKED | {"response_format": schema({"$ref": "#"})})
    assert (status, error["param"]) == (400, "response_format")  # found only as it is followed


def test_what_cannot_be_honoured_is_refused_by_name(served):
    unsupported = {
        "functions": [{"name": "f"}],
        "prediction": {"type": "content", "content": "Red."},
        "repetition_penalty": 1.5,
        "store": True,
        "treshold": 0.5,
    }
    for name, value in unsupported.items():
        with pytest.raises(openai.BadRequestError, match=name) as caught:
            served.chat("What colour?", **{name: value})
        assert (caught.value.param, caught.value.code) == (name, "unsupported_parameter")

    neutral = {name: type(value)() for name, value in unsupported.items()}
    neutral |= {"response_format": {"type": "text"}, "tool_choice": "auto", "n": None, "stop": ""}
    served.chat("What colour?", **neutral, user="me", metadata={"run": "1"}, stream_options=None)


def test_oversized_bodies(served):
    body = json.dumps(saying("x" * 4 * MAX_BODY_BYTES)).encode()
    assert refusal(served, CHAT, body, {"Connection": "close"})[0] == 413
    chunked = (body[i : i + 65536] for i in range(0, len(body), 65536))
    assert refusal(served, SCORE, chunked)[0] == 413
    assert served.call(SCORE, iter([json.dumps(PAIR).encode()]))[0] == 200


def test_the_key_guards_the_api_but_not_health(start):
    served = start(api_key="secret")
    served.chat("What colour?")
    with pytest.raises(openai.AuthenticationError):
        served.client.with_options(api_key="wrong").models.list()
    for header in ("", "secret", "Basic secret", "Bearer secre", "Bearer sécret"):
        for path, body in ((CHAT, ASKED), (SCORE, PAIR), ("/v1/models/x", None)):
            assert refusal(served, path, body, {"Authorization": header})[0] == 401
    assert served.call("/health")[0] == 200


def test_without_a_key_other_sites_pages_are_refused(served):
    assert refusal(served, CHAT, ASKED, {"Sec-Fetch-Site": "cross-site"})[0] == 403
