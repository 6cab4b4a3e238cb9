"""Running out of memory, which a hook on the backbone brings about."""

import itertools

import pytest
import torch

import selfknow

QUESTIONS = [f"What colour is box number {7**i}?" for i in range(5)]
CPU = RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes.")


def failing(sk, rows, error=CPU, after=0):
    """From the pass numbered `after`, memory holds so many rows."""
    passes = itertools.count()

    def check(module, inputs):
        if next(passes) >= after and len(inputs[0]) > rows:
            raise error

    return sk.model.model.layers[3].register_forward_pre_hook(check)


@pytest.fixture(scope="module")
def sk(checkpoint):
    return selfknow.load(checkpoint, dtype="float32")


@pytest.mark.parametrize("after", [0, 5])
@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_a_halved_batch_gives_the_same_answers(sk, after, temperature, caplog):
    expected = sk.ask(QUESTIONS, temperature=temperature)
    with failing(sk, 2, torch.OutOfMemoryError(), after):
        found = sk.ask(QUESTIONS, temperature=temperature)
    assert "so it is halved" in caplog.text
    assert [a.text for a in found] == [a.text for a in expected]
    assert [a.p_correct for a in found] == pytest.approx([a.p_correct for a in expected], abs=1e-4)


def test_a_halved_batch_gives_the_same_scores(sk):
    answers = ["The answer is red.", "Blue.", "Red.", "The answer is blue.", "No."]
    expected = sk.score(QUESTIONS, answers)
    with failing(sk, 1):
        assert sk.score(QUESTIONS, answers) == pytest.approx(expected, abs=1e-4)


def test_one_text_too_many_ends_in_one_message(sk):
    for call in (lambda: sk.ask(QUESTIONS), lambda: sk.score("Who?", "Red.")):
        with failing(sk, 0), pytest.raises(selfknow.SelfKnowError, match="even for one text"):
            call()


def test_another_error_is_not_taken_for_it(sk):
    with failing(sk, 0, RuntimeError("bad shape")), pytest.raises(RuntimeError, match="bad shape"):
        sk.ask(QUESTIONS)
