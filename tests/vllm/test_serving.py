"""Replies from inside vLLM, against those of our own engine."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
import tiny

import selfknow
from selfknow.answering.answerer import open_answerer
from selfknow.answering.options import AnswerOptions, LoadOptions
from selfknow.engines.controls import Controls
from selfknow.train import familiarity

near = lambda expected: pytest.approx(expected, abs=1e-4)  # noqa: E731
PASSAGE = "The box is red. Which planet painted the box? The answer is blue. " * 2
QUESTIONS = [f"What colour is box number 0{i}?" for i in (7, 81, 123, 45)]
SMALL = "--max-model-len 320 --max-num-batched-tokens 64 --max-num-seqs 8 --block-size 32"


@pytest.fixture(scope="module")
def whole_head(backbone, tmp_path_factory):
    """With sentences, familiarity and sources."""
    out, data = tmp_path_factory.mktemp("whole") / "head", tiny.marked_records(120)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(familiarity, "LEAST_QUESTIONS", 50)
        small = {"system_prompt": "Answer.", "head_settings": {"parameters": 20000}}
        return selfknow.fit(model=backbone, data=data, out=out, max_new_tokens=6, epochs=1, **small)


@pytest.fixture(scope="module")
def own(whole_head):
    return selfknow.load(whole_head)


@pytest.fixture(scope="module")
def served(serving, whole_head):
    """Its cache is so small that prompts are chunked and requests preempted."""
    arguments = f"--threshold 0.3 -- {SMALL} --num-gpu-blocks-override 12"
    with serving(whole_head, arguments, ASYNC_SCHEDULING="1", VLLM_SERVER_DEV_MODE="1") as served:
        yield served


def assert_alike(choice, expected):
    assert (choice.message.content, choice.finish_reason) == (expected.text, expected.finish_reason)
    assert choice.p_correct == near(expected.p_correct)
    assert (choice.decision, choice.caveat) == (expected.decision, expected.caveat)


def test_many_at_once_through_chunks_cache_hits_and_preemption(served, own):
    asked = [(q, context) for q in QUESTIONS for context in (None, PASSAGE)]
    with ThreadPoolExecutor(len(asked)) as pool:
        replies = list(pool.map(lambda a: served.chat(a[0], context=a[1], max_tokens=24), asked))
    for (question, context), reply in zip(asked, replies, strict=True):
        expected = own.ask(question, context=context, max_new_tokens=24, threshold=0.3)
        assert_alike(reply.choices[0], expected)
    assert max(reply.usage.prompt_tokens for reply in replies) > 64
    assert "length" in {reply.choices[0].finish_reason for reply in replies}
    assert len({round(reply.choices[0].p_correct, 3) for reply in replies}) > 4
    served.chat(QUESTIONS[0], context=PASSAGE, n=2, max_tokens=1)
    assert served.count("vllm:num_preemptions_total") > 0
    assert served.count("vllm:prefix_cache_hits_total") > 0
    assert served.count("selfknow_decisions_total") >= len(asked)


def test_a_stream_has_our_scores_token_by_token(served, own):
    chunks = [chunk.choices[0] for chunk in served.chat(QUESTIONS[0], stream=True)]
    steps = list(own.stream(QUESTIONS[0], threshold=0.3))
    assert [c.delta.content for c in chunks] == [step.text for step in steps]
    assert [c.p_correct for c in chunks] == near([step.p_correct for step in steps])
    assert chunks[-1].decision == steps[-1].answer.decision


def test_each_sample_has_its_own_score_and_sentences(served, own):
    words = dict.fromkeys(own.tokenizer.encode(" The red."), 100)
    steering = {"logit_bias": words, "temperature": 2, "seed": 0, "logprobs": True}
    choices = served.chat(QUESTIONS[1], n=4, sentences=True, max_tokens=10, **steering).choices
    assert len({c.message.content for c in choices}) > 1
    assert any(len(c.sentences) > 1 for c in choices)
    for choice in choices:
        expected = own.check(QUESTIONS[1], "".join(t.token for t in choice.logprobs.content))
        assert choice.p_correct == near(expected.p_correct)
        found = [sentence["p_correct"] for sentence in choice.sentences]
        assert found == near([sentence.p_correct for sentence in expected.sentences])


def test_a_stop_string_and_an_end_token(served, own, whole_head):
    text = own.ask(QUESTIONS[2]).text
    stop = next(c for i, c in enumerate(text) if i > 1 and c.isascii() and c not in text[:i])
    answerer, options = open_answerer(LoadOptions(model=whole_head)), AnswerOptions(threshold=0.3)
    job = answerer.job({"question": QUESTIONS[2]}, options, controls=Controls(stop=[stop]))
    [(_, last)] = [event for events in answerer.run([job]) for event in events]
    assert last.answer.text and last.answer.finish_reason == "stop"
    assert_alike(served.chat(QUESTIONS[2], stop=stop).choices[0], last.answer)

    red, end = own.tokenizer.encode(" red")[0], own.tokenizer.eos_token_id
    steering = {"logit_bias": {red: 100, end: 100}, "frequency_penalty": 2, "max_tokens": 20}
    ended = [served.chat(question, **steering) for question in QUESTIONS]
    assert any(reply.usage.completion_tokens for reply in ended)
    for question, reply in zip(QUESTIONS, ended, strict=True):
        expected = own.score(question, " red" * reply.usage.completion_tokens)
        assert (reply.choices[0].finish_reason, reply.choices[0].p_correct) == (
            "stop",
            near(expected),
        )


def test_stored_answers_are_scored(served, own):
    texts = ["The answer is red. The answer is blue.", "Red", ""]
    records = [{"question": QUESTIONS[0], "context": PASSAGE, "response": t} for t in texts]
    found = served.http.post("/v1/score", json={"records": records, "sentences": True}).json()
    expected = [own.check(QUESTIONS[0], text, context=PASSAGE) for text in texts]
    assert found["p_correct"] == near([each.p_correct for each in expected])
    each = [sentence.p_correct for sentence in expected[0].sentences]
    assert [sentence["p_correct"] for sentence in found["sentences"][0]] == near(each)


def test_logprobs_and_a_schema(served):
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"enum": [[1, 2]]}}}
    [choice] = served.chat(
        QUESTIONS[0], response_format=schema, logprobs=True, top_logprobs=2
    ).choices
    assert choice.message.content == "[1, 2]" and 0 < choice.p_correct < 1
    tokens = choice.logprobs.content
    assert "".join(token.token for token in tokens) == "[1, 2]"
    assert all(len(token.top_logprobs) == 2 for token in tokens)


@pytest.mark.parametrize("route", ["stream", "chat/completions", "score"])
def test_a_client_that_leaves_frees_its_slot(served, route):
    def held():
        return served.http.post("/collective_rpc", json={"method": "slots_held"}).json()["results"]

    before = served.count("vllm:generation_tokens_total")
    if route == "stream":
        with served.chat(QUESTIONS[0], stream=True, max_tokens=200) as chunks:
            next(chunks)
            assert held() == ["1"]
    else:
        asked = {"messages": [{"role": "user", "content": QUESTIONS[0]}]}
        asked |= {"response": " red" * 200} if route == "score" else {"max_tokens": 200}
        with pytest.raises(httpx.TimeoutException):
            served.http.post(f"/v1/{route}", json=asked, timeout=1)
    served.until(lambda: held() == ["0"])
    assert served.count("vllm:generation_tokens_total") - before < 150


def test_bad_requests_and_the_key(served):
    with pytest.raises(openai.BadRequestError, match="context of 319"):
        served.chat("box " * 400)
    for path in ("/v1/chat/completions", "/tokenize", "/invocations"):
        assert served.http.post(path, json={}, headers={"Authorization": "no"}).status_code == 401
    assert "<html" in served.http.get("/").text
    [card] = served.client.models.list()
    asked = {
        "model": card.id,
        "prompt": "a",
        "max_tokens": 2,
        "vllm_xargs": {"selfknow": "signals"},
    }
    theirs = served.http.post("/v1/completions", json=asked).json()
    assert theirs["choices"] and not theirs.get("kv_transfer_params")
