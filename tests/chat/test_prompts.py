import pytest
import tiny
from tiny import harmony_tokenizer

from selfknow import SelfKnowError
from selfknow.chat.conversation import Conversation
from selfknow.chat.prompts import (
    TaskSettings,
    as_final_answer,
    default_settings,
    template_marks,
)


def test_a_lone_user_message_gets_the_prompt_and_a_conversation_does_not():
    settings = TaskSettings("Be brief.", [["1+1?", "2"]])
    lone = [{"role": "user", "content": "Why?"}]
    contents = [
        message["content"] for message in settings.messages(Conversation.ask("Why?", ["So", "No"]))
    ]
    assert contents == ["Be brief.", "1+1?", "2", "Why?\n\nA. So\nB. No"]
    assert settings.messages(Conversation.ask(lone)) == settings.messages(Conversation.ask("Why?"))
    chat = [{"role": "system", "content": "Be rude."}, *lone]
    assert settings.messages(Conversation.ask(chat)) == chat
    assert settings.messages(Conversation.ask(chat, ["So"]))[-1]["content"] == "Why?\n\nA. So"


def test_a_question_that_opens_with_whitespace_does_not_hide_its_turn():
    tokenizer, settings = tiny.tokenizer(), TaskSettings(examples=[["1+1?", "2"]])
    tokenizer.add_tokens(["\n "])  # real vocabularies merge whitespace so
    prompt = tokenizer.encode(
        settings.render(tokenizer, settings.messages(Conversation.ask(" Why?")))
    )
    assert template_marks(tokenizer, [settings]).response_start([*prompt, 7]) == len(prompt)


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        (" \n", "empty"),
        ([{"role": "user", "content": ""}], "empty"),
        ([{"role": "assistant", "content": "Hi"}], "must end with"),
        ([{"content": "Hi"}], "role and text content"),
        (7, "must be text"),
    ],
)
def test_bad_questions_are_named(question, cause):
    with pytest.raises(SelfKnowError, match=cause):
        TaskSettings().messages(Conversation.ask(question))


def test_a_response_in_channels_starts_at_its_first_channel():
    tokenizer, settings = harmony_tokenizer(), TaskSettings("Be brief.", [["1+1?", "2"]])
    prompt = tokenizer.encode(
        settings.render(tokenizer, settings.messages(Conversation.ask("Why?")))
    )
    response = tokenizer.encode(
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>So."
    )
    ids = prompt + response + tokenizer.encode("<|return|>")
    marks = template_marks(tokenizer, [settings])
    assert marks.response_start(ids) == len(prompt)
    assert marks.response_end(ids, len(prompt), ()) == len(prompt + response)


def test_a_model_that_must_think_is_given_room_to():
    direct = default_settings("trivia", tiny.tokenizer())
    thinker = default_settings("trivia", harmony_tokenizer())
    assert direct.answer_tokens == 0
    assert thinker.max_new_tokens > 1000 + direct.max_new_tokens


@pytest.mark.parametrize(
    ("prompt", "answer", "response"),
    [
        ("assistant\n", "Rome", "Rome"),
        ("assistant\n<think>\n", "Rome", "\n</think>\n\nRome"),
        ("assistant\n<think>\n", "Hm.</think>Rome", "Hm.</think>Rome"),
        ("<|start|>assistant", "Rome", "<|channel|>final<|message|>Rome"),
    ],
)
def test_a_bare_answer_is_not_put_inside_a_thought(prompt, answer, response):
    assert as_final_answer(prompt, answer) == response
