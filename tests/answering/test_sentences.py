"""A score for each sentence, on a tiny head that has learnt that blue is wrong."""

import io
import json

import pytest
import tiny

import selfknow
from selfknow.answering.answers import Answer
from selfknow.answering.hedging.doubtful import hedge_doubtful
from selfknow.answering.hedging.rewriter import Hedger
from selfknow.answering.options import HedgeOptions
from selfknow.answering.sentences import scored
from selfknow.chat.segments import sentence_spans
from selfknow.cli.main import main

QUESTION = "What colour is box number 77?"
RED, BLUE = "The answer is red.", "The answer is blue."


@pytest.fixture(scope="module")
def sk(by_sentence):
    return selfknow.load(by_sentence, device="cpu")


@pytest.fixture
def says(sk, monkeypatch):
    return lambda text: tiny.dictate(monkeypatch, sk.tokenizer, text)


@pytest.mark.parametrize("context", [None, "The box is red."])
def test_check_finds_the_wrong_sentence(sk, context):
    answer = sk.check(QUESTION, f"{RED} {BLUE} {RED}", context=context)
    assert [s.text for s in answer.sentences] == [RED, BLUE, RED]
    assert [s.p_correct > 0.5 for s in answer.sentences] == [True, False, True]
    assert answer.p_correct <= answer.sentences[1].p_correct
    assert sk.check(QUESTION, f"{RED} {RED}", context=context).p_correct > 0.5
    assert sk.score(QUESTION, answer.text, context=context) == answer.p_correct


def test_a_lone_sentence_has_the_score_of_the_whole_and_no_text_has_none(sk):
    lone, empty = sk.check(QUESTION, [RED, " "])
    assert [s.p_correct for s in lone.sentences] == [lone.p_correct]
    assert (empty.sentences, empty.p_correct) == ((), 0)


@pytest.mark.parametrize(
    "text",
    [
        "  Crème brûlée 🍮 is red.\r\n\r\n- 東京です。青です。\n1. e\u0301 👩‍👩‍👧 is blue!  ",
        "It ends <|im_end|> here. <|im_start|>user And on.",
        "<s>Blue</s> is out. Red is in.",
        "Run this:\n```py\nx = 1. Y = 2.\n\nprint(x)\n```\nDone.",
        "<think>Hm. Blue? No.</think>It is red. Surely.",
    ],
)
def test_offsets_are_into_the_text_as_it_was_given(sk, text):
    answer = sk.check(QUESTION, text)
    assert answer.text == text and len(answer.sentences) > 1
    assert all(text[s.start : s.end] == s.text and 0 < s.p_correct < 1 for s in answer.sentences)
    assert not any("Hm" in s.text or s.text.startswith("Y = 2") for s in answer.sentences)


def test_a_sentence_is_scored_alike_in_any_batch_and_whatever_follows(sk):
    short, long = f"{RED} {BLUE}", f"{RED} {BLUE} {RED} {BLUE}"
    alone = [s.p_correct for s in sk.check(QUESTION, short).sentences]
    for answer in sk.check(QUESTION, [long, short]):
        assert [s.p_correct for s in answer.sentences[:2]] == pytest.approx(alone, abs=1e-4)


def test_a_stream_tells_each_sentence_once_as_it_ends(sk, says):
    says(text := f"{RED} {BLUE}\n- Crème is red.")
    shown, told = "", []
    for step in sk.stream(QUESTION, sentences=True, max_new_tokens=60):
        shown += step.text
        told += [(sentence, len(shown)) for sentence in step.sentences]
    assert step.answer.text == text
    assert all(length < sentence.end + 6 for sentence, length in told)
    checked = sk.check(QUESTION, text)
    assert step.answer.p_correct == pytest.approx(checked.p_correct, abs=1e-4)
    for sentences in ([sentence for sentence, _ in told], step.answer.sentences):
        assert [(s.start, s.end) for s in sentences] == sentence_spans(text)
        expected = [s.p_correct for s in checked.sentences]
        assert [s.p_correct for s in sentences] == pytest.approx(expected, abs=1e-4)


def test_a_wrong_sentence_holds_the_answer_back_whether_or_not_sentences_are_asked_for(sk, says):
    says(f"{RED} {RED} {BLUE}")
    plain, split = (
        sk.ask(QUESTION, threshold=0.5, max_new_tokens=60, sentences=on) for on in (False, True)
    )
    assert plain.sentences is None and len(split.sentences) == 3
    assert plain.p_correct == split.p_correct and plain.decision == split.decision == "abstain"


def test_no_threshold_lets_a_wrong_sentence_through(sk, says):
    says(f"{RED} {BLUE}")
    assert sk.ask(QUESTION, threshold=0, max_new_tokens=60).decision == "abstain"


def test_calibrate_and_evaluate_count_a_partly_wrong_answer_as_ask_does(by_sentence, tmp_path):
    rows = [
        {"question": f"What colour is crate {i}?", "response": f"{RED} {last}", "correct": True}
        for i, last in enumerate([RED, BLUE] * 30)
    ]
    out = tmp_path / "lax"
    outcome = selfknow.calibrate(model=by_sentence, data=rows, max_error=0.9, average=True, out=out)
    assert outcome["answered"] == 30
    selfknow.evaluate(model=out, data=rows, out=tmp_path / "results")
    lines = (tmp_path / "results" / "scored.jsonl").read_text().splitlines()
    assert [json.loads(line)["decision"] for line in lines] == ["answer", "abstain"] * 30


def test_the_score_so_far_remembers_a_wrong_sentence(sk, says):
    says(f"{RED} {BLUE}" + f" {RED}" * 5)
    steps = list(sk.stream(QUESTION, sentences=True, max_new_tokens=90))
    [(at, blue)] = [(i, s) for i, step in enumerate(steps) for s in step.sentences if s.doubt]
    assert max(step.p_correct for step in steps[at:]) <= blue.p_correct + 1e-6
    stopped = sk.ask(QUESTION, stop_below=blue.p_correct + 0.01, max_new_tokens=90)
    assert stopped.finish_reason == "hopeless" and len(stopped.text) < blue.end + 6


def test_a_sentence_that_was_given_up_has_the_score_of_its_answer(sk, says):
    says(RED)
    stopped = sk.ask(QUESTION, sentences=True, stop_below=1)
    assert stopped.finish_reason == "hopeless"
    assert [sentence.p_correct for sentence in stopped.sentences] == [stopped.p_correct]


def test_token_ids_with_a_tokenizer_score_as_check_does(sk):
    texts = [f"{RED} {RED} {BLUE}", RED]
    prompt = sk.model.build_prompt(sk.tokenizer, QUESTION)
    ids = [sk.tokenizer.encode(prompt + text) for text in texts]
    expected = [answer.p_correct for answer in sk.check(QUESTION, texts)]
    assert sk.model.score(ids, tokenizer=sk.tokenizer).tolist() == pytest.approx(expected, abs=1e-4)
    assert sk.model.score_signals(sk.model.signals(ids))[1] == pytest.approx(expected[1], abs=1e-4)


def test_offsets_pass_over_thoughts_within_the_text(sk):
    text = "<think>It is red.</think>It is red. It is <think>hm</think>blue. Done."
    found = [(s.start, s.text) for s in sk.check(QUESTION, text).sentences]
    assert found == [(25, "It is red."), (36, "It is <think>hm</think>blue."), (65, "Done.")]


def test_a_new_response_does_not_inherit_spans(by_sentence):
    rows = tiny.marked_records(1)
    [new] = selfknow.generate(model=by_sentence, data=rows, columns="response=", max_new_tokens=2)
    assert "spans" not in new and new["original_spans"] == rows[0]["spans"]


def test_only_doubtful_sentences_are_hedged(sk, says):
    says(f"{RED}\n- {BLUE}\n{RED}")
    answer = sk.ask(QUESTION, hedge=True, max_new_tokens=60)
    first, second, third = answer.text.split("\n")
    assert first == third == RED
    assert second.startswith("- ") and second.endswith("answer is blue.") and second[2:] != BLUE
    assert [answer.text[s.start : s.end] for s in answer.sentences] == [first, second, third]


def test_doubtful_code_is_not_reworded():
    text, code = "Try:\n```\nx = 1\n```", "```\nx = 1\n```"
    sentences = scored(text, sentence_spans(text), [0.9, 0.2])
    answer = Answer(text=text, p_correct=0.2, sentences=sentences, finish_reason="stop", source="")
    hedged = hedge_doubtful(Hedger(HedgeOptions()), answer).text
    assert hedged.startswith("Try:\n") and hedged.endswith(f":\n{code}") and hedged != text


@pytest.mark.parametrize("terminal", [False, True])
def test_a_terminal_alone_gets_colour(by_sentence, says, monkeypatch, terminal):
    says(f"{RED} {BLUE}")
    monkeypatch.setattr("sys.stdout", out := io.StringIO())
    monkeypatch.setattr(out, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    main(["ask", QUESTION, "--model", str(by_sentence), "--sentences", "--max-new-tokens", "60"])
    first, *scores = out.getvalue().splitlines()[:3]
    assert first == (f"{RED} \x1b[31m{BLUE}\x1b[0m" if terminal else f"{RED} {BLUE}")
    assert [float(line.split()[0]) > 0.5 for line in scores] == [True, False]


def test_score_writes_each_sentence_beside_the_row(sk, by_sentence, tmp_path):
    row = {"question": QUESTION, "response": f"{RED} {BLUE}"}
    selfknow.score(model=by_sentence, data=[row], out=tmp_path / "out.jsonl", sentences=True)
    written = json.loads((tmp_path / "out.jsonl").read_text())["sentence_scores"]
    assert written == [
        {"start": s.start, "end": s.end, "p_correct": pytest.approx(s.p_correct, abs=1e-4)}
        for s in sk.check(QUESTION, row["response"]).sentences
    ]


def test_a_head_with_no_sentence_training_says_so(checkpoint, tmp_path):
    sk, rows = selfknow.load(checkpoint, device="cpu"), tiny.marked_records(2)
    for call in (
        lambda: sk.ask(QUESTION, sentences=True),
        lambda: sk.check(QUESTION, RED),
        lambda: selfknow.score(model=checkpoint, data=rows, sentences=True),
        lambda: selfknow.evaluate(model=checkpoint, data=rows, out=tmp_path / "r", sentences=True),
    ):
        with pytest.raises(selfknow.SelfKnowError, match="not trained on sentences"):
            call()
