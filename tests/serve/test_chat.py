"""What a user of the official client sees."""

import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import openai_server
import pytest
import tiny

import selfknow
from selfknow.answering.escalation import open_escalator

QUESTION = "What colour is box number 7?"


def text_of(chunks, index=0):
    return "".join(c.delta.content for chunk in chunks for c in chunk.choices if c.index == index)


def texts(reply):
    return [choice.message.content for choice in reply.choices]


def test_models_and_health(served):
    [model] = served.client.models.list()
    assert served.client.models.retrieve(model.id).to_dict() == model.to_dict()
    assert served.chat(QUESTION).model == model.id
    with pytest.raises(openai.NotFoundError):
        served.client.models.retrieve("another")
    assert served.call("/health") == (200, {"status": "ok"})


def test_answers_and_scores_are_the_librarys(served, checkpoint):
    sk = selfknow.load(checkpoint, device="cpu")
    answer, reply = sk.ask(QUESTION), served.chat(QUESTION)
    type(reply).model_validate(reply.to_dict())
    [choice] = reply.choices
    assert (choice.message.content, choice.finish_reason) == (answer.text, answer.finish_reason)
    assert choice.p_correct == pytest.approx(answer.p_correct, abs=1e-4)
    assert (choice.decision, choice.certified) == (None, False)
    assert "no certified threshold" in choice.caveat
    prompt = sk.tokenizer.encode(sk.model.build_prompt(sk.tokenizer, QUESTION))
    assert reply.usage.prompt_tokens == len(prompt)
    assert reply.usage.total_tokens == len(prompt) + reply.usage.completion_tokens

    responses = ["The answer is red.", "", "The answer is blue, or so I am told."]
    expected = sk.score([QUESTION] * 3, responses)
    records = [{"question": QUESTION, "response": response} for response in responses]
    many = served.client.post("/score", body={"records": records}, cast_to=object)
    assert many["p_correct"] == pytest.approx(expected, abs=1e-4)
    one = {"messages": [{"role": "user", "content": QUESTION}], "answer": responses[1]}
    assert served.call("/v1/score", one)[1]["p_correct"] == pytest.approx(expected[1], abs=1e-4)


def test_a_stream_adds_up_to_the_whole_reply(served):
    whole = served.chat(QUESTION, threshold=0)
    *chunks, last = served.chat(
        QUESTION, stream=True, threshold=0, stream_options={"include_usage": True}
    )
    assert (last.choices, last.usage) == ([], whole.usage)
    assert text_of(chunks) == texts(whole)[0]
    assert len({chunk.id for chunk in chunks}) == 1
    *during, end = [type(c).model_validate(c.to_dict()).choices[0] for c in chunks]
    assert during[0].delta.role == "assistant"
    assert len({choice.p_correct for choice in during}) > 1
    assert {(choice.decision, choice.finish_reason) for choice in during} == {(None, None)}
    assert end.decision == "answer"
    assert end.p_correct == pytest.approx(whole.choices[0].p_correct, abs=1e-4)


def test_samples_follow_the_seed_and_differ_without_one(served):
    sampling = {"n": 3, "temperature": 1.5, "top_p": 0.99}
    seeded = texts(served.chat(QUESTION, seed=-5, **sampling))
    assert len(set(seeded)) == 3
    chunks = served.chat(QUESTION, stream=True, seed=-5, **sampling)
    assert [text_of(chunks, i) for i in range(3)] == seeded
    assert texts(served.chat(QUESTION, **sampling)) != texts(served.chat(QUESTION, **sampling))


def test_settings_reach_the_answerer(served):
    for name in ("max_tokens", "max_completion_tokens"):
        reply = served.chat(QUESTION, **{name: 2})
        assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (2, "length")

    extras = {"best_of": 2, "select": "vote", "top_k": 5, "thinking": False, "seed": 1}
    asked = {"task": "choice", "choices": ["red", "blue"]}
    reply = served.chat(QUESTION, **asked, **extras)
    [job] = served.answerer.runs[-1]
    assert {name: getattr(job.options, name) for name in extras} == extras
    assert "B. blue" in job.rows[0].record["prompt"]
    assert text_of(served.chat(QUESTION, stream=True, **asked, **extras)) == texts(reply)[0]


def test_text_parts_and_the_developer_role(served):
    served.chat(
        [
            {"role": "developer", "content": "Be brief."},
            {"role": "assistant", "content": "Hello.", "refusal": None, "tool_calls": []},
            {"role": "user", "content": [{"type": "text", "text": t} for t in ("Red?", "Blue?")]},
        ]
    )
    assert served.answerer.runs[-1][0].record["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": "Red?\nBlue?"},
    ]


def test_a_request_overrides_the_servers_decision_settings(start):
    served = start(threshold=1, stop_below=1)
    [choice] = served.chat(QUESTION).choices
    assert (choice.finish_reason, choice.stop_reason) == ("length", "hopeless")
    assert choice.decision == "abstain"
    [choice] = served.chat(QUESTION, threshold=0, stop_below=0).choices
    assert (choice.decision, choice.stop_reason) == ("answer", None)


def test_a_stream_holds_one_answer_whether_or_not_it_is_escalated(start):
    replies = [openai_server.chat("It is red.")] * 2 + [openai_server.error(400)] * 9
    with openai_server.serve(lambda route, body: replies.pop(0)) as stronger:
        served = start(open_escalator("big", stronger.url), threshold=1)
        [choice] = served.chat(QUESTION).choices
        assert (choice.message.content, choice.source) == ("It is red.", "big")
        assert (choice.decision, choice.p_correct) == ("escalate", None)

        chunks = served.chat(QUESTION, stream=True)
        assert text_of(chunks) == "It is red."
        assert 0 < chunks[0].choices[0].p_correct < 1
        assert chunks[-1].choices[0].decision == "escalate"

        [local] = texts(served.chat(QUESTION, threshold=0))
        assert text_of(served.chat(QUESTION, stream=True, threshold=0)) == local

        chunks = served.chat(QUESTION, stream=True)
        assert text_of(chunks) == local
        assert chunks[-1].choices[0].decision == "abstain"
        assert "HTTP 400" in chunks[-1].choices[0].escalation_error


def test_thinking_counts_towards_max_tokens(served):
    assert served.chat(QUESTION, thinking=True, max_tokens=3).usage.completion_tokens == 3


def test_a_full_escalation_queue_gives_the_local_answer(start, monkeypatch):
    monkeypatch.setattr("selfknow.serve.chat._THREADS", 1)
    go = threading.Event()
    with openai_server.serve(lambda *_: go.wait(60) and openai_server.chat("Red.")) as stronger:
        served = start(open_escalator("big", stronger.url), threshold=1, max_queue=1)
        with ThreadPoolExecutor(3) as pool:
            asked = []
            for count in (1, 2, 3):
                asked.append(pool.submit(served.chat, QUESTION))
                served.until(lambda n=count: sum(t.closed for t in served.submitted) == n)
            [turned_away] = asked[2].result().choices
            go.set()
    assert [reply.result().choices[0].decision for reply in asked[:2]] == ["escalate"] * 2
    assert turned_away.decision == "abstain" and "Too many" in turned_away.escalation_error


def test_a_taught_model_answers_or_declines_with_its_reason(start, updated):
    served, sk = start(model=updated), selfknow.load(updated, device="cpu")
    for question, decision in ((tiny.CAN, "answer"), (tiny.CANNOT, "abstain")):
        answer, [choice] = sk.ask(question), served.chat(question).choices
        assert (choice.decision, choice.reason, choice.p_correct) == (decision, answer.reason, None)
        assert choice.message.content == text_of(served.chat(question, stream=True)) == answer.text
    status, body = served.call("/v1/score", {"records": [{"question": "Q?", "response": "A."}]})
    assert status == 400 and "head" in body["error"]["message"]


def test_stated_confidences_come_beside_a_text_without_tags(start, stating):
    served, question = start(model=stating), tiny.questions(1)[0]["question"]
    [said] = selfknow.load(stating, device="cpu").ask(question).sentences
    [choice], chunks = served.chat(question).choices, served.chat(question, stream=True)
    assert choice.message.content == text_of(chunks) == said.text
    unscored = dict.fromkeys(("start", "end", "p_correct"))
    expected = [{"text": said.text, "confidence": said.confidence} | unscored]
    assert choice.sentences == chunks[-1].choices[0].sentences == expected


def test_a_context_reaches_both_routes(served, checkpoint):
    sk, passage = selfknow.load(checkpoint), "Box 7 is red."
    [choice] = served.chat("Why?", context=passage).choices
    assert choice.p_correct == pytest.approx(sk.ask("Why?", context=passage).p_correct, abs=1e-4)
    assert "refusal" in choice.message.model_fields_set
    _, body = served.call("/v1/score", {"question": "Why?", "response": "So", "context": [passage]})
    assert body["p_correct"] == pytest.approx(sk.score("Why?", "So", context=passage), abs=1e-4)


def test_a_server_that_stops_tells_those_who_still_wait(start, caplog):
    served = start(drain_seconds=0.05)
    served.hold()
    messages = [{"role": "user", "content": "Why?"}]
    whole, streamed = (
        served.send("/v1/chat/completions", {"messages": messages, "stream": stream})
        for stream in (False, True)
    )
    served.until(lambda: len(served.submitted) == 2)
    served.server.should_exit = True  # as SIGTERM does
    reply, events = whole.getresponse(), streamed.getresponse().read().decode()
    assert reply.status == 503 and b"shutting_down" in reply.read()
    assert "shutting_down" in events and events.endswith("data: [DONE]\n\n")
    assert not any(record.exc_info for record in caplog.records)
