"""Streaming, giving up early, the best of n, decisions and escalation."""

import openai_server
import pytest
import tiny
import torch

import selfknow
from selfknow import Answer, SelfKnowError
from selfknow.answering.answerer import open_answerer
from selfknow.answering.answers import best_answer, sureness
from selfknow.answering.options import AnswerOptions, LoadOptions
from selfknow.engines import local
from selfknow.engines.engine import Completion
from selfknow.engines.local import LocalEngine

QUESTION = "What colour is box number 3?"


@pytest.fixture(scope="module")
def sk(checkpoint):
    return selfknow.load(checkpoint, dtype="float32")


def tokens_fed(sk, call):
    fed = []
    with sk.model.model.embed_tokens.register_forward_hook(
        lambda _, inputs, output: fed.append(inputs[0].numel())
    ):
        return call(), sum(fed)


@pytest.mark.parametrize("family", ["qwen3", "gpt_oss"])
def test_each_streamed_score_is_that_of_its_prefix_with_no_second_pass(checkpoint_of, family):
    sk = selfknow.load(checkpoint_of(family), dtype="float32")
    steps, fed = tokens_fed(sk, lambda: list(sk.stream(QUESTION, max_new_tokens=12)))
    prompt = sk.tokenizer(sk.model.build_prompt(sk.tokenizer, QUESTION), return_tensors="pt")
    ids = sk.model.generate(**prompt.to(sk.model.device), max_new_tokens=12)
    assert (len(steps), fed) == (12, ids.numel())
    start = prompt.input_ids.shape[1]
    for count, step in enumerate(steps, start=1):
        prefix = ids[:, : start + count]
        later = tiny.score_so_far(sk.model, prefix) if count < 12 else sk.model.score(prefix).item()
        assert step.p_correct == pytest.approx(later, abs=1e-4)
        assert (step.answer is None) == (count < 12)
    asked = sk.ask(QUESTION, max_new_tokens=12)
    assert "".join(step.text for step in steps) == steps[-1].answer.text == asked.text
    assert steps[-1].answer.p_correct == pytest.approx(asked.p_correct, abs=1e-4)


def test_a_thought_is_not_streamed_and_one_cut_short_still_gets_its_answer(sk):
    options = {"thinking": True, "max_new_tokens": 5, "answer_tokens": 3}
    steps = list(sk.stream(QUESTION, **options))
    texts = [step.text for step in steps]
    assert len(steps) == 7 and texts[:4] == [""] * 4
    assert "".join(texts) == steps[-1].answer.text == sk.ask(QUESTION, **options).text != ""


def test_a_hopeless_answer_stops_at_the_first_low_score_and_spares_its_batch(sk):
    questions = [row["question"] for row in tiny.questions(6)]
    traces = [[step.p_correct for step in sk.stream(question)] for question in questions]
    lows = sorted(min(trace[:-1]) for trace in traces)
    floor = (lows[2] + lows[3]) / 2
    answers, fed = tokens_fed(sk, lambda: sk.ask(questions, stop_below=floor))
    assert fed < tokens_fed(sk, lambda: sk.ask(questions))[1]
    for answer, trace in zip(answers, traces, strict=True):
        low = [p for p in trace[:-1] if p < floor]
        assert answer.p_correct == pytest.approx(low[0] if low else trace[-1], abs=1e-4)
        assert (answer.finish_reason, answer.decision) == (
            ("hopeless", "abstain") if low else ("length", None)
        )


def test_the_best_of_n_includes_the_greedy_answer_and_may_span_batches(checkpoint, sk):
    questions = [row["question"] for row in tiny.questions(4)]
    greedy, best = sk.ask(questions), sk.ask(questions, best_of=5)
    assert all(b.p_correct >= g.p_correct - 1e-4 for g, b in zip(greedy, best, strict=True))
    assert any(b.text != g.text for g, b in zip(greedy, best, strict=True))
    narrow = selfknow.load(checkpoint, dtype="float32", batch_size=3).ask(questions, best_of=5)
    assert [answer.text for answer in narrow] == [answer.text for answer in best]


def test_sure_at_writes_rounds_until_an_answer_is_sure_enough(checkpoint, monkeypatch):
    rounds = []

    def stream(engine, requests, spec=None):
        rounds.append(len(requests))
        for i, request in enumerate(requests):
            knows = "easy" in request.prompt or ("third" in request.prompt and len(rounds) == 3)
            text = f"The answer is {'red' if knows else 'blue'}."
            yield {i: Completion(text, engine.tokenizer.encode(text), "stop")}

    monkeypatch.setattr(LocalEngine, "stream", lambda e, r, s=None: stream(e, r) if r else ())
    sk = selfknow.load(checkpoint)
    questions = [f"What colour is the {kind} box?" for kind in ("easy", "third", "hard")]
    red, blue = (sk.score(questions, [f"The answer is {c}."] * 3) for c in ("red", "blue"))
    assert max(blue) < min(red)
    answers = sk.ask(questions, best_of=7, sure_at=(max(blue) + min(red)) / 2)
    assert rounds == [3, 2, 4, 3]
    assert [answer.text[14:] for answer in answers] == ["red.", "red.", "blue."]
    assert not any(answer.certified for answer in answers)


def test_a_vote_adds_up_the_scores_of_answers_that_agree():
    def answer(text, p, finish_reason="stop"):
        return Answer(text=text, p_correct=p, finish_reason=finish_reason, source="")

    candidates = [
        answer("The answer is Oslo.", 0.5),
        answer("Rome", 0.3),
        answer("The answer is Rome.", 0.4),
        answer("The answer is", 0.9, "length"),
    ]
    assert best_answer(candidates, "score", {"task": "trivia"}) is candidates[0]
    assert best_answer(candidates, "vote", {"task": "trivia"}) is candidates[2]


def test_agreement_makes_a_vote_surer_and_a_rival_less_so():
    def sure(*answers, select="vote"):
        written = [Answer(text=t, p_correct=p, finish_reason="stop", source="") for t, p in answers]
        return sureness(written, select, {"task": "trivia"})

    assert sure(("Rome", 0.6)) == 0.6
    assert sure(("Rome", 0.6), ("It is Rome.", 0.5), select="score") == 0.6
    assert sure(("Rome", 0.6), ("The answer is Rome.", 0.5)) == pytest.approx(0.8)
    assert sure(("Rome", 0.8), ("Oslo", 0.8)) == pytest.approx(4 / 9)
    assert sure(("Rome", 1.0), ("Oslo", 1.0)) == pytest.approx(0.5)


def test_a_vote_ends_once_answers_that_are_unsure_alone_agree(checkpoint, monkeypatch):
    text, written = "The answer is blue.", []

    def stream(engine, requests, spec=None):
        written.extend(requests)
        for i in range(len(requests)):
            yield {i: Completion(text, engine.tokenizer.encode(text), "stop")}

    monkeypatch.setattr(LocalEngine, "stream", stream)
    sk = selfknow.load(checkpoint)
    p = sk.score(QUESTION, text)
    for select, count in (("vote", 2), ("score", 8)):
        written.clear()
        answer = sk.ask(QUESTION, best_of=8, select=select, sure_at=p + p * (1 - p) / 2)
        assert (len(written), answer.p_correct) == (count, pytest.approx(p, abs=1e-4))


def test_a_threshold_decides_and_an_abstention_keeps_its_text(sk):
    plain = sk.ask(QUESTION)
    sure, unsure = (sk.ask(QUESTION, threshold=t) for t in (plain.p_correct, 1.0))
    assert (sure.decision, unsure.decision, unsure.text) == ("answer", "abstain", plain.text)


def test_only_a_doubted_question_is_escalated(checkpoint, checkpoint_of):
    stronger = checkpoint_of("llama")
    sk = selfknow.load(checkpoint, escalate_to=stronger)
    assert sk.ask(QUESTION, threshold=0.0).source == sk.model.selfknow.backbone.id
    answer, theirs = sk.ask(QUESTION, threshold=1.0), selfknow.load(stronger).ask(QUESTION)
    assert (answer.decision, answer.source, answer.text) == ("escalate", str(stronger), theirs.text)
    assert answer.p_correct == pytest.approx(theirs.p_correct, abs=1e-4)
    assert list(sk.stream(QUESTION, threshold=1.0))[-1].answer == answer


def test_a_failed_escalation_gives_the_local_answer_and_says_so(checkpoint, sk, tmp_path):
    cramped = tiny.save_backbone(tmp_path, max_position_embeddings=8)
    answer = selfknow.load(checkpoint, escalate_to=cramped).ask(QUESTION, threshold=1.0)
    assert (answer.decision, answer.text) == ("abstain", sk.ask(QUESTION).text)
    assert "context" in answer.escalation_error


def test_a_cancelled_job_leaves_its_batch_and_harms_no_other(checkpoint, sk):
    answerer = open_answerer(LoadOptions(model=checkpoint, dtype="float32"))
    dropped, kept = (
        answerer.job({"question": question}, AnswerOptions(), stream=True)
        for question in ("Who?", QUESTION)
    )
    seen = {dropped: [], kept: []}
    for events in answerer.run([dropped, kept]):
        for job, step in events:
            seen[job].append(step)
            dropped.cancel()
    assert len(seen[dropped]) == 1
    assert seen[kept][-1].p_correct == pytest.approx(sk.ask(QUESTION).p_correct, abs=1e-4)
    assert torch.is_grad_enabled()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda sk: sk.stream(["Who?", "Why?"]), "one question"),
        (lambda sk: sk.stream(" "), "question is empty"),
        (lambda sk: sk.stream("Who?", best_of=2), "cannot be streamed"),
        (lambda sk: sk.ask("Who?", sure_at=0.5), "needs best_of"),
        (lambda sk: sk.ask("Who?", best_of=0), "at least 1"),
        (lambda sk: sk.ask("Who?", choices={"A": "Rome"}), "list of at most 26"),
        (lambda sk: sk.ask(["Who?", "Why?"], choices=5), "list of at most 26"),
        (lambda sk: sk.ask("Who?", stop_below=5), "at most 1"),
        (lambda sk: selfknow.load(escalate_endpoint="http://127.0.0.1:1"), "needs --escalate-to"),
    ],
)
def test_bad_input_is_named_at_the_call(sk, call, cause):
    with pytest.raises(SelfKnowError, match=cause):
        call(sk)


def test_a_seeded_sample_ignores_the_filters_of_its_batch(checkpoint):
    answerer = open_answerer(LoadOptions(model=checkpoint, dtype="float32"))

    def first_of(*settings):
        options = (AnswerOptions.build(temperature=0.7, seed=1, **s) for s in settings)
        jobs = [answerer.job({"question": QUESTION}, each) for each in options]
        list(answerer.run(jobs))
        return jobs[0].candidates[0].text

    assert first_of({}) == first_of({}, {"top_p": 0.9})


@pytest.mark.parametrize(
    ("written", "text", "streamed"),
    [
        ("<thinking>hm</thinking>It is red.", "It is red.", "It is red."),
        ("If a<b, use <s>x</s> tags.", "If a<b, use <s>x", "If a<b, use <s>x"),
        ("Hm.</think>Red.", "Red.", "Hm.\n\nRed."),
        (" ", "", ""),
    ],
)
def test_a_stream_never_loses_its_answer_to_a_tag(sk, monkeypatch, written, text, streamed):
    script = [
        i for letter in written for i in sk.tokenizer.encode(letter, add_special_tokens=False)
    ]
    tokens = iter([*script, sk.tokenizer.eos_token_id])
    monkeypatch.setattr(local, "next_tokens", lambda *_: torch.tensor([next(tokens)]))
    steps = list(sk.stream(QUESTION, max_new_tokens=60))
    assert ("".join(step.text for step in steps), steps[-1].answer.text) == (streamed, text)
    assert (steps[-1].p_correct == 0) == (not text)


def test_an_escalation_keeps_to_the_budget_and_asks_a_repeated_question_once(checkpoint):
    filtered = openai_server.chat("", "content_filter")
    replies = {"Bad": filtered, "Fine": openai_server.chat("Yes.")}
    with openai_server.serve(lambda _, body: replies[openai_server.last_turn(body)[:-2]]) as big:
        sk = selfknow.load(checkpoint, escalate_to="big", escalate_endpoint=big.url)
        refused = sk.ask([f"Bad {i}" for i in range(9)], threshold=1.0, max_new_tokens=2)
        answers = sk.ask(["Fine 1"] * 3, threshold=1.0, max_new_tokens=3)
    assert all("content_filter" in answer.escalation_error for answer in refused)
    assert [answer.text for answer in answers] == ["Yes."] * 3
    assert [body["max_tokens"] for _, body in big.requests] == [2] * 9 + [3]


def test_an_escalation_that_can_never_happen_is_warned_of_once(checkpoint, caplog):
    selfknow.load(checkpoint, escalate_to=checkpoint).ask(["Who?", "Why?"], max_new_tokens=2)
    assert caplog.text.count("nothing is escalated") == 1
