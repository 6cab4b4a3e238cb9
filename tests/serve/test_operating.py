"""What an operator sets and sees: abstentions, metrics, chunks, the budget, and draining."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest
import tiny
from prometheus_client.parser import text_string_to_metric_families

import selfknow
from selfknow.serve.batcher import Batcher

QUESTION = "What colour is box number 7?"
LONG = " ".join(f"Box {i} is red." for i in range(40))


@pytest.mark.parametrize("stream", [False, True])
def test_nothing_of_a_withheld_answer_leaves(start, by_sentence, monkeypatch, stream):
    served = start(model=by_sentence, threshold=1, on_abstain="withhold", abstain_message="Ask us.")
    tiny.dictate(monkeypatch, served.answerer.runner.tokenizer, "red?</think>It is red. Not blue.")
    asked = {"thinking": True, "sentences": True, "logprobs": True, "max_tokens": 60}
    reply = served.chat(QUESTION, stream=stream, **asked)
    [sent] = reply if stream else [reply]
    [choice] = sent.choices
    assert (choice.delta if stream else choice.message).content == "Ask us."
    assert choice.decision == "abstain" and 0 < choice.p_correct < 1
    assert "red" not in json.dumps(choice.to_dict())


def test_only_an_abstention_is_hedged(start, runner, monkeypatch):
    served = start(threshold=1, on_abstain="hedge")
    tiny.dictate(monkeypatch, runner.tokenizer, "Red.")
    [hedged] = served.chat(QUESTION).choices
    assert hedged.message.content.endswith("Red.") and hedged.message.content != "Red."
    chunks = served.chat(QUESTION, stream=True)
    assert "".join(c.choices[0].delta.content for c in chunks) == hedged.message.content
    assert served.chat(QUESTION, threshold=0).choices[0].message.content == "Red."


def test_withheld_json_is_a_refusal_that_the_client_can_parse(start):
    class Box(pydantic.BaseModel):
        full: bool

    served = start(threshold=1, on_abstain="hedge", abstain_message="Ask us.")
    asked = {"model": "any", "messages": [{"role": "user", "content": QUESTION}]}
    [choice] = served.client.chat.completions.parse(**asked, response_format=Box).choices
    assert (choice.message.parsed, choice.message.refusal) == (None, "Ask us.")


def test_protection_needs_a_threshold(start):
    with pytest.raises(selfknow.SelfKnowError, match="no threshold"):
        start(on_abstain="withhold")


def test_metrics_count_decisions_and_scores_behind_the_key(start, monkeypatch):
    served = start(api_key="secret")
    scores = [served.chat(QUESTION, threshold=t).choices[0].p_correct for t in (0, 1, 1)]
    monkeypatch.setattr("selfknow.serve.chat.is_unfamiliar", lambda *_: True)
    scores.append(served.chat(QUESTION).choices[0].p_correct)
    assert served.call("/metrics")[0] == 401
    text = served.send("/metrics", None, {"Authorization": "Bearer secret"}).getresponse().read()
    families = text_string_to_metric_families(text.decode())
    found = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    decided = [found["selfknow_decisions_total", "false", d] for d in ("answer", "abstain", "none")]
    assert decided == [1, 2, 1]
    assert found["selfknow_p_correct_sum", "chat"] == pytest.approx(sum(scores))
    assert found["selfknow_unfamiliar_ratio",] == 0.25


def test_long_texts_are_read_in_chunks_to_the_same_result(start, by_sentence, monkeypatch):
    sk, questions = selfknow.load(by_sentence, device="cpu"), [QUESTION, f"Well? {QUESTION * 2}"]
    served, widths = start(model=by_sentence, chunk_tokens=16), []
    embeddings = served.answerer.runner.model.get_input_embeddings()
    served.hold()
    with ThreadPoolExecutor(2) as pool:
        replies = [pool.submit(served.chat, q, context=LONG, max_tokens=5) for q in questions]
        served.until(lambda: len(served.submitted) == 2)
        embeddings.register_forward_pre_hook(lambda _, given: widths.append(given[0].numel()))
        served.answerer.go.set()
    assert len(served.answerer.runs[-1]) == 2
    for reply, answer in zip(
        replies, sk.ask(questions, context=LONG, max_new_tokens=5), strict=True
    ):
        [choice] = reply.result().choices
        assert choice.message.content == answer.text
        assert choice.p_correct == pytest.approx(answer.p_correct, abs=1e-4)

    body = {"question": QUESTION, "context": LONG, "response": LONG[:200], "sentences": True}
    found, checked = served.call("/v1/score", body)[1], sk.check(QUESTION, LONG[:200], context=LONG)
    expected = [s.p_correct for s in (checked, *checked.sentences)]
    assert [s["p_correct"] for s in (found, *found["sentences"])] == pytest.approx(
        expected, abs=1e-4
    )
    assert max(widths) <= 16


def test_a_short_request_is_answered_while_a_long_prompt_is_read(start):
    served, passes = start(chunk_tokens=64), []
    served.hold()
    with ThreadPoolExecutor(2) as pool:
        for count, asked in enumerate(({"context": LONG * 2}, {}), 1):
            pool.submit(served.chat, QUESTION, max_tokens=1, **asked)
            served.until(lambda count=count: len(served.submitted) == count)
        served.answerer.before_pass = lambda jobs, _: passes.append(bool(jobs[0].record["context"]))
        served.answerer.go.set()
    assert passes[0] and passes[-1] and not all(passes)


def test_batches_stay_within_the_budget_and_what_never_fits_is_refused(start, runner, monkeypatch):
    served, reserved, rows = start(cache_gb=1.25 * runner.decoder.cache_bytes() * 700e-9), [], []
    turn, stream = Batcher._give_turn, type(runner.engine).stream
    monkeypatch.setattr(
        Batcher, "_give_turn", lambda b, run: (reserved.append(b.tokens_reserved), turn(b, run))
    )
    monkeypatch.setattr(
        type(runner.engine), "stream", lambda e, r, s: rows.append(len(r)) or stream(e, r, s)
    )
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda n: served.chat(QUESTION, n=n, max_tokens=2), [1, 4] * 3))
    assert [len(reply.choices) for reply in replies] == [1, 4] * 3
    assert max(rows) * (replies[0].usage.prompt_tokens + 2) <= max(reserved) <= 700
    with pytest.raises(openai.BadRequestError, match="--cache-gb"):
        served.chat(QUESTION, max_tokens=700)


def test_a_queue_full_of_long_prompts_takes_only_short_ones(start, monkeypatch):
    monkeypatch.setattr("selfknow.serve.batcher.QUEUED_TOKENS", 1500)
    served = start(max_queue=5)
    served.hold()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(served.chat, QUESTION, context=LONG, n=4, max_tokens=1)
        served.until(lambda: served.submitted)
        with pytest.raises(openai.RateLimitError):
            served.chat(QUESTION, context=LONG)
        short = pool.submit(served.chat, QUESTION, max_tokens=1)
        served.until(lambda: len(served.submitted) == 2)
        served.answerer.go.set()
    assert first.result().choices and short.result().choices


def test_a_server_that_is_told_to_stop_finishes_what_it_has_taken(served):
    served.hold()
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(served.chat, QUESTION)
        served.until(lambda: served.submitted)
        served.server.should_exit = True  # as SIGTERM does
        served.until(lambda: not served.server.servers[0].is_serving())
        served.answerer.go.set()
    assert reply.result().choices[0].p_correct
