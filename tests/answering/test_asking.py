from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from openai.types.chat import ChatCompletion, ChatCompletionMessage

import selfknow
from selfknow import SelfKnowError
from selfknow.answering.arguments import AnswerKeywords
from selfknow.answering.options import AnswerOptions
from selfknow.chat.prompts import TaskSettings
from selfknow.engines.runner import Runner


@pytest.fixture(scope="module")
def sk(checkpoint):
    return selfknow.load(checkpoint, dtype="float32")


def test_a_list_gives_what_each_question_gives_alone(sk):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    questions = ["What colour is box number 3?", "Who?", chat]
    for together, question in zip(sk.ask(questions), questions, strict=True):
        alone = sk.ask(question)
        assert (together.text, together.decision) == (alone.text, None)
        assert together.p_correct == pytest.approx(alone.p_correct, abs=1e-4)
    assert sk.ask([{"role": "user", "content": "Who?"}]) == sk.ask("Who?")
    assert sk.ask([]) == []


def test_ask_runs_the_backbone_once_and_gives_the_models_score(sk):
    prompt = sk.tokenizer(sk.model.build_prompt(sk.tokenizer, "Who?"), return_tensors="pt")
    ids = sk.model.generate(**prompt.to(sk.model.device), max_new_tokens=8)
    fed = []
    with sk.model.model.embed_tokens.register_forward_hook(
        lambda _, i, o: fed.append(i[0].numel())
    ):
        answer = sk.ask("Who?")
    assert sum(fed) == ids.numel()
    assert answer.finish_reason == "length"
    assert answer.p_correct == pytest.approx(sk.model.score(ids).item(), abs=1e-4)


def test_score_judges_given_answers_and_an_empty_one_harms_no_other(sk):
    question, answers = (
        "What colour is box number 900?",
        ["The answer is red.", "", "The answer is blue."],
    )
    red, empty, blue = sk.score([question] * 3, answers)
    assert red > 0.5 > blue
    assert empty == 0
    assert sk.score(question, answers[0]) == pytest.approx(red, abs=1e-4)


def test_score_takes_what_users_have_at_hand(sk):
    asked, said = {"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Red."}
    expected = pytest.approx(sk.score("Who?", "Red."), abs=1e-4)
    parts = {"role": "user", "content": [{"type": "text", "text": "Who?"}]}
    for given in (
        [[asked, said]],
        [[asked], said],
        [parts, ChatCompletionMessage(**said)],
        ["Who?", replace(sk.ask("Who?"), text="Red.")],
    ):
        assert sk.score(*given) == expected
    assert sk.score("Who?", ["Red.", "Blue."])[0] == expected
    assert sk.score(np.array(["Why?", "Who?"]), iter(["So.", "Red."]))[1] == expected
    reply = ChatCompletion.construct(choices=[{"message": said}])
    assert sk.score("Who?", reply) == sk.score("Who?", reply.choices[0]) == expected
    assert sk.score(["Who?"], ["Red."], context=pd.Series([np.nan])) == [expected]
    parts["content"] *= 2
    assert sk.score(parts, "Red.") == sk.score("Who?\nWho?", "Red.")
    assert sk.score([[asked, said]] * 2) == [expected] * 2


def test_the_keywords_that_editors_show_are_the_options():
    assert set(AnswerKeywords.__annotations__) - {"config"} == {
        field.name for field in fields(AnswerOptions)
    }


def test_choices_and_decoding_can_be_given(sk, caplog):
    assert sk.ask("Which?", choices=["red", "blue"]) != sk.ask("Which?")
    assert "calibrated on trivia, so p_correct may be off for choice" in caplog.text
    both = sk.ask(["Which?", "What?"], choices=[["red", "blue"], ["up", "down"]])
    assert both[1].text == sk.ask("What?", choices=["up", "down"]).text
    samples = [sk.ask("Who?", temperature=1.0, seed=seed).text for seed in (0, 0, 1)]
    assert samples[0] == samples[1] != samples[2]
    assert len({answer.text for answer in sk.ask(["Who?"] * 3, temperature=1.0)}) == 3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda sk: sk.ask("  "), "question is empty"),
        (lambda sk: sk.ask(["Who?", ""]), "Row 2: The question is empty"),
        (lambda sk: sk.ask(None), "must be text"),
        (lambda sk: sk.ask("\ud800"), "not valid Unicode"),
        (lambda sk: sk.ask("why " * 2000), "past the model's context of 1024"),
        (lambda sk: sk.ask("Who?", task="poetry"), "Unknown task"),
        (lambda sk: sk.ask("Who?", temprature=1), "Try 'temperature'"),
        (lambda sk: sk.score("Who?", "so " * 2000), "past the model's context"),
        (lambda sk: sk.score(["Who?", "Why?"], ["Me"]), "as many answers"),
        (lambda sk: sk.score("Who?", 7), "must be text"),
        (lambda sk: sk.ask(pd.DataFrame({"question": ["Who?"]})), "one column"),
        (lambda sk: sk.ask("Which?", choices=["Rome", float("nan")]), "choices is missing"),
        (lambda sk: sk.score("Who?", [{"role": "user", "content": "Me"}]), "not the user's"),
        (lambda sk: sk.score("Who?"), "Give an answer, or a conversation"),
    ],
)
def test_bad_input_is_named(sk, call, cause):
    with pytest.raises(SelfKnowError, match=cause):
        call(sk)


def test_nan_is_an_error_and_never_a_score(checkpoint):
    broken = selfknow.load(checkpoint)
    broken.model.model.layers[0].mlp.down_proj.weight.data.fill_(torch.nan)
    with pytest.raises(SelfKnowError, match="NaN"):
        broken.ask("Who?")


def test_a_thought_that_outruns_its_budget_is_closed_and_answered(sk):
    settings = TaskSettings(
        template_kwargs={"enable_thinking": True}, max_new_tokens=5, answer_tokens=3
    )
    runner = Runner(sk.model, sk.tokenizer, tasks={"trivia": settings})
    row = runner.row({"question": "Who?"})
    signals = runner.run([row], sk.model.correctness_head.spec)
    ids, closing = row.record["response_ids"], tiny.tokenizer().encode("\n</think>\n\n")
    assert ids[5:-3] == closing
    assert signals.rows.item() == len(ids) + 1


def test_a_response_stops_at_the_end_of_the_context(sk):
    runner = Runner(sk.model, sk.tokenizer)
    row = runner.row({"prompt": "<w1>" * 1021})
    runner.run([row], sk.model.correctness_head.spec)
    assert (len(row.record["response_ids"]), row.record["finish_reason"]) == (3, "length")
