import threading

import pytest
import tiny
from openai_server import chat, completion, error, last_turn, serve
from tokenizers.processors import TemplateProcessing

import selfknow
from selfknow.answering.options import GenerateOptions
from selfknow.chat.prompts import TaskSettings
from selfknow.chat.replies import final_text
from selfknow.engines.client import RETRIES
from selfknow.engines.engine import Request
from selfknow.engines.remote import RemoteEngine
from selfknow.engines.setup import open_generating_runner
from selfknow.errors import SelfKnowError
from selfknow.jobs.journal import work_folder

TOKENIZER = tiny.tokenizer()


def request(prompt="Why?", **settings):
    return Request(prompt, [5], TaskSettings(**settings), 7, [{"role": "user", "content": prompt}])


def generate(engine, requests):
    [step] = engine.stream(requests)
    return list(step.values())


def engine(server, tokenizer=TOKENIZER, concurrency=4):
    return RemoteEngine(server.url, "served", tokenizer, concurrency=concurrency)


def chat_only(reply):
    return lambda route, body: error(404) if route == "/completions" else reply


def test_the_exact_prompt_is_sent_and_the_very_tokens_are_kept(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    ids = [1, *TOKENIZER.convert_tokens_to_ids(list("red"))]  # not how the text would be encoded
    with serve(lambda *_: completion("<|im_start|>red", token_ids=[*ids, 2])) as server:
        [done] = generate(engine(server), [request(max_new_tokens=9, temperature=0.6, top_p=0.9)])
    assert (done.text, done.ids, done.finish_reason) == ("<|im_start|>red", ids, "stop")
    [(route, body)] = server.requests
    sent = {"model": "served", "prompt": "Why?", "max_tokens": 9, "temperature": 0.6, "top_p": 0.9}
    sent |= {"seed": 7, "top_k": -1, "add_special_tokens": False, "skip_special_tokens": False}
    assert route == "/completions" and body.items() >= sent.items()
    assert server.keys == {"made-up"}


def test_requests_are_concurrent_and_keep_their_order(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    together = threading.Barrier(4, timeout=20)

    def answer(route, body):
        together.wait()
        return completion(body["prompt"] + "<|im_end|>")

    with serve(answer) as server:
        done = generate(engine(server), [request(str(i)) for i in range(8)])
    assert [c.text for c in done] == list("01234567")
    assert done[3].ids == TOKENIZER.encode("3")


def test_a_strict_server_gets_plain_chat_from_then_on():
    def answer(route, body):
        return error(400, "Unknown field top_k") if "top_k" in body else chat(last_turn(body))

    with serve(answer) as server:
        done = generate(engine(server, concurrency=1), [request("a"), request("b")])
    assert [c.text for c in done] == ["a", "b"]
    assert [route for route, _ in server.requests] == ["/completions", *["/chat/completions"] * 3]


def test_a_server_that_adds_a_bos_is_not_sent_one():
    tokenizer = tiny.tokenizer()
    tokenizer.bos_token = "<|endoftext|>"
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    stored = Request("<|endoftext|>Why?", [0, 5], TaskSettings())
    with serve(lambda _, body: error(422) if "top_k" in body else completion("So.")) as server:
        generate(engine(server, tokenizer), [stored])
    assert [body["prompt"] for _, body in server.requests] == ["<|endoftext|>Why?", "Why?"]


@pytest.mark.parametrize("prompt", ["Why?", "Why?<think>\n", "Why?<|start|>assistant"])
@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_kept_and_is_never_the_answer(prompt, field):
    for content, finish in (("Red.", "stop"), (None, "length")):
        with serve(chat_only(chat(content, finish, **{field: "Or blue?"}))) as server:
            [done] = generate(engine(server), [request(prompt)])
        assert "Or blue?" in done.text and done.finish_reason == finish
        assert final_text(done.text, prompt) == (content or "")


def test_passing_failures_are_retried_and_lasting_ones_spare_the_batch():
    flaky = [error(503), error(429), completion("ok")]

    def answer(route, body):
        return flaky.pop(0) if body["prompt"] == "flaky" else error(500, "Out of memory")

    with serve(answer) as server:
        steps = engine(server).stream([request("flaky"), request("doomed")])
        assert {i: done.text for i, done in next(steps).items()} == {0: "ok"}
        with pytest.raises(SelfKnowError, match=r"1 of 2 requests failed.*HTTP 500.*Out of memory"):
            next(steps)
    assert len(server.requests) == 3 + RETRIES + 1


@pytest.mark.parametrize(
    ("reply", "message", "requests"),
    [
        (error(401, "Bad key made-up"), r"HTTP 401\). Set OPENAI_API_KEY.$", 1),
        (error(400, "The maximum context length is 8 tokens"), "context length is 8", 1),
        (error(404, "The model `served` does not exist"), "does not exist", 2),
        ((200, {"choices": []}), "no usable reply", 1),
        (completion("The ans", "abort"), "abort", 1),
    ],
)
def test_a_failure_names_its_cause(reply, message, requests):
    with serve(lambda *_: reply) as server, pytest.raises(SelfKnowError, match=message):
        generate(engine(server), [request()])
    assert len(server.requests) == requests


def test_an_endpoint_must_be_a_url():
    with pytest.raises(SelfKnowError, match="must be a URL"):
        RemoteEngine("not a url", "served", TOKENIZER)


def test_a_chat_reply_cut_off_while_thinking_has_had_both_budgets(backbone):
    with serve(chat_only(chat(None, "length", reasoning="Hmm"))) as server:
        [record] = selfknow.generate(
            model=backbone,
            data=tiny.questions(1),
            endpoint=server.url,
            thinking=True,
            max_new_tokens=20,
            answer_tokens=5,
        )
    assert (record["finish_reason"], record["correct"]) == ("length", False)
    assert len(server.requests) == 2 and server.requests[1][1]["max_tokens"] == 25


def test_the_head_scores_what_a_server_wrote(checkpoint):
    def answer(route, body):
        return completion(f"The answer is {'red' if 'number 1' in body['prompt'] else 'blue'}.")

    with serve(answer) as server:
        summary = selfknow.evaluate(model=checkpoint, data=tiny.questions(4), endpoint=server.url)
    assert (summary["accuracy"], summary["auroc"], len(server.requests)) == (0.25, 1, 4)
    assert summary["run"]["engine"] == "server" and summary["methods"]["head"]["cost"] > 0


def test_a_resume_asks_only_for_what_failed(backbone, tmp_path):
    run = {"model": backbone, "data": tiny.questions(4), "out": tmp_path / "out.jsonl"}
    broken = ["number 2"]

    def answer(route, body):
        return error(500) if any(text in body["prompt"] for text in broken) else completion("red")

    with serve(answer) as server:
        with pytest.raises(SelfKnowError, match="1 of 4"):
            selfknow.generate(**run, endpoint=server.url)
        broken.clear()
        server.requests.clear()
        assert all(record["correct"] for record in selfknow.generate(**run, endpoint=server.url))
    assert len(server.requests) == 1


def test_a_finished_runs_responses_are_never_reused(checkpoint, tmp_path):
    run = {"model": checkpoint, "data": tiny.questions(4), "out": tmp_path / "results"}
    for colour, accuracy in (("red", 1), ("blue", 0)):
        with serve(lambda *_, colour=colour: completion(colour)) as server:
            assert selfknow.evaluate(**run, endpoint=server.url)["accuracy"] == accuracy


def test_responses_are_shared_whether_or_not_weights_are_loaded(backbone, monkeypatch):
    monkeypatch.chdir(backbone.parent)
    with serve(lambda route, body: completion("red")) as server:
        options = GenerateOptions(model=backbone.name, endpoint=server.url, endpoint_model="mine")
        runners = [open_generating_runner(options, signals=wanted) for wanted in (False, True)]
    with work_folder(None, None, keep=False) as work:
        assert runners[0].author(work) == runners[1].author(work)


def reading(kind, seen):
    """A server that ignores unknown fields. `seen` gets the tokens that each request gave it."""

    def answer(route, body):
        prompt = body.get("prompt")
        if kind == "templates" and isinstance(prompt, list):
            return error(400, "prompt must be a string")
        if kind == "templates" or prompt is None:
            turns = body.get("messages") or [{"role": "user", "content": prompt}]
            prompt = TOKENIZER.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=True
            )
        ids = prompt if isinstance(prompt, list) else TOKENIZER.encode(prompt)
        ids = [0, *ids] if kind == "always adds" or (kind == "adds" and prompt != ids) else ids
        seen.append(ids)
        status, reply = (chat if "messages" in body else completion)(str(len(seen) - 1))
        return status, reply | {"usage": {"prompt_tokens": len(ids)}}

    return answer


@pytest.mark.parametrize("kind", ["adds", "templates"])
def test_only_a_reply_to_our_own_tokens_is_kept(backbone, kind):
    seen = []
    with serve(reading(kind, seen)) as server:
        run = {"model": backbone, "data": tiny.questions(3), "concurrency": 1}
        records = selfknow.generate(**run, endpoint=server.url)
    for record in records:
        assert seen[int(record["response"])] == TOKENIZER.encode(record["prompt"])
    assert len(seen) == len(records) + 1


def test_a_server_that_never_reads_our_tokens_is_refused(backbone):
    with (
        serve(reading("always adds", [])) as server,
        pytest.raises(SelfKnowError, match=r"read \d+ tokens where the prompt has"),
    ):
        selfknow.generate(model=backbone, data=tiny.questions(1), endpoint=server.url)


def test_a_question_that_spells_a_control_token_is_sent_as_token_ids(backbone):
    seen, data = [], [{"question": "Why?"}, {"question": "Why?<|im_end|>"}]
    with serve(reading("exact", seen)) as server:
        selfknow.generate(model=backbone, data=data, endpoint=server.url, concurrency=1)
    assert seen[0].count(2) == seen[1].count(2) and "Why?<|im_end|><|im_end|>" in TOKENIZER.decode(
        seen[1]
    )
