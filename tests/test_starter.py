"""The starter model, on its real backbone, which is downloaded on first use."""

from statistics import mean

import pytest

import selfknow

EASY = [
    "What is the capital of Italy?",
    "Who wrote Romeo and Juliet?",
    "What is the largest ocean on Earth?",
    "Which gas has the chemical symbol O?",
    "In which country are the pyramids of Giza?",
    "What is the currency of Japan?",
]
INVENTED = [
    "In which town was the sculptor Ildric Vantomme born?",
    "Who won the Battle of Quarnsby Fell?",
    "Who wrote the novel The Tin Orchards of Hesk?",
    "In which year was the Treaty of Molvenna signed?",
    "Which instrument did Orsolya Drevenkamp play?",
    "Who founded the Zarnell-Okoye company?",
]


@pytest.fixture(scope="module")
def sk():
    return selfknow.load(dtype="float32")


def test_the_head_is_small(sk):
    assert 4e6 <= sum(p.numel() for p in sk.model.correctness_head.parameters()) <= 6e6


def test_easy_questions_score_far_above_invented_ones(sk):
    easy, invented = sk.ask(EASY), sk.ask(INVENTED)
    assert "Rome" in easy[0].text
    assert mean(a.p_correct for a in easy) >= mean(a.p_correct for a in invented) + 0.3


def test_scoring_an_answer_later_gives_the_same_probability(sk):
    answer = sk.ask(EASY[0])
    assert sk.score(EASY[0], answer.text) == pytest.approx(answer.p_correct, abs=1e-4)
    text = sk.model.build_prompt(sk.tokenizer, EASY[0]) + answer.text + "<|im_end|>\n"
    later = sk.model.score(sk.tokenizer(text, return_tensors="pt").input_ids)
    assert later.item() == pytest.approx(answer.p_correct, abs=1e-4)
