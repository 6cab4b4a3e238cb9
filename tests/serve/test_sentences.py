import pytest
import tiny

QUESTION, TEXT = "What colour is box number 77?", "The answer is red. The answer is blue."


def scores(sentences):
    assert [TEXT[s["start"] : s["end"]] for s in sentences] == [s["text"] for s in sentences]
    return [s["p_correct"] for s in sentences]


def test_chat_and_score_give_the_same_sentences(start, by_sentence, monkeypatch):
    served = start(model=by_sentence)
    tiny.dictate(monkeypatch, served.answerer.runner.tokenizer, TEXT)
    body = {"question": QUESTION, "response": TEXT}
    _, one = served.call("/v1/score", body | {"sentences": True})
    _, many = served.call("/v1/score", {"records": [body] * 2, "sentences": True})
    right, wrong = expected = scores(one["sentences"])
    assert right > 0.5 > wrong >= one["p_correct"]
    assert "sentences" not in served.call("/v1/score", body)[1]

    whole = served.chat(QUESTION, sentences=True, max_tokens=60).choices[0]
    *early, last = (
        chunk.choices[0].model_extra.get("sentences")
        for chunk in served.chat(QUESTION, stream=True, sentences=True, max_tokens=60)
    )
    for sentences in (many["sentences"][1], whole.sentences, last):
        assert scores(sentences) == pytest.approx(expected, abs=1e-4)
    assert [scores(ended) for ended in early if ended] == [[pytest.approx(right, abs=1e-4)]]


def test_a_head_with_no_sentence_training_is_a_bad_request(served):
    asked = {"messages": [{"role": "user", "content": QUESTION}], "sentences": True}
    for path, body in (("chat/completions", asked), ("score", asked | {"response": TEXT})):
        status, reply = served.call(f"/v1/{path}", body)
        assert status == 400 and "not trained on sentences" in reply["error"]["message"]
