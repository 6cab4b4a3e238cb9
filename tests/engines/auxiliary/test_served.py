import pytest
from openai_server import chat, error, serve

from selfknow.engines.auxiliary import open_chat
from selfknow.engines.auxiliary.served import read_verdict


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("Yes", True),
        ("**No.**", False),
        ("Yes, there is no difference.", True),
        ("No it is not, yes.", False),
        ("The verdict is: no", False),
        ("No doubt about it: yes.", True),
        ("Yesterday I did not know nothing.", None),
        ("There is no way to tell.", None),
        ("Yes or no? Hard to say.", None),
        ("Maybe yes, maybe no.", None),
        ("The answer says 'yes', but the gold is different, so it's wrong", None),
        ("The gold is Dr. No. It matches.", None),
        ("The gold is Dr. No.", None),
        ("The gold answer is no.", None),
        ("No. 10 is the same house.", None),
        ("No - Cusco is not Lima", False),
        ("It says yes, and the gold does not.\n\n**No**", False),
        ("They match, so yes.", True),
        ("The answer is yes.", True),
        ("", None),
    ],
)
def test_verdicts_are_whole_words(text, verdict):
    assert read_verdict(text) is verdict


def test_a_reply_that_was_cut_off_counts_only_by_its_opening():
    assert read_verdict("Yes, because", cut_off=True) is True
    assert read_verdict("One might say yes, but", cut_off=True) is None


def test_a_server_that_refuses_older_fields_is_still_asked():
    def answer(route, body):
        refused = body.keys() & {"max_tokens", "temperature"}
        return error(400, f"Unsupported: {refused}") if refused else chat("<think>no</think> Hi")

    with serve(answer) as server:
        assert open_chat("served", server.url).reply(["a", "b"], 8) == ["Hi", "Hi"]
