import random

import openai_server
import pytest
from labels.test_entailment import bart  # noqa: F401

from selfknow.labels.agreement import Case, consistencies, open_agreement, rouge_l
from selfknow.rlmf.options import RlmfOptions

ASKED = {"question": "Who wrote Dracula?"}


def g(sentences, references, record=ASKED, **options):
    agreement = open_agreement(RlmfOptions(**options))
    return consistencies(agreement, [Case.of(record, sentences, references)])[0]


@pytest.mark.parametrize(
    ("reference", "agrees"),
    [
        ("The answer is bram stoker", 1),
        ("Dracula was written by Bram Stoker in 1897.", 1),
        ("Stoker.", 1),
        ("The answer is Mary Shelley.", 0),
        ("The answer is Bram Tanner.", 0),
        ("It was not Bram Stoker.", 0),
        ("The answer is Dracula.", 0),
    ],
)
def test_answers_are_matched_by_what_they_add_to_the_question(reference, agrees):
    assert g(["The answer is Bram Stoker."], [reference]).values == [agrees]


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees"),
    [
        ("Vitamin A", "Vitamin C", 0),
        ("Henry VII", "Edward VII", 0),
        ("Poe, a poet", "Poe (1809)", 1),
    ],
)
def test_near_names_differ_and_asides_do_not_count(ours, theirs, agrees):
    texts = [[f"The answer is {name}."] for name in (ours, theirs)]
    assert g(*texts, {"question": "Which vitamin did Henry take?"}).values == [agrees]


def test_options_are_matched_by_letter_or_text():
    record = {"question": "Which?", "choices": ["Wood", "Iron"]}
    assert g(["The answer is B."], ["Iron", "A"], record).values == [0.5]


def test_empty_references_are_left_out():
    assert g(["Stoker."], ["", "Stoker", "Poe"]).values == [0.5]
    assert g(["Stoker."], [""]) == ([None], 0)


def test_a_judge_sees_the_question_and_its_failures_are_counted_and_left_out():
    def answer(route, body):
        prompt = openai_server.last_turn(body)
        assert ASKED["question"] in prompt
        return openai_server.chat(prompt.partition("Response: ")[2].partition("\n")[0])

    with openai_server.serve(answer) as server:
        references = ["Yes.", "Yes.", "NO", "n/a", "nobody"]
        found = g(["Stoker."], references, agreement="judge", agreement_endpoint=server.url)
    assert found == ([2.5 / 4], 1)
    assert len(server.requests) == 4


def test_an_entailment_model_judges_and_a_text_past_its_context_is_a_failure(bart):  # noqa: F811
    found = g(["Stoker."], ["Stoker.", "Poe " * 2000], agreement="nli", nli_model=bart)
    assert found == ([1], 1)


def test_rouge_l_agrees_with_the_plain_table():
    rng = random.Random(0)
    for _ in range(200):
        a, b = (rng.choices("abcd", k=rng.randrange(12)) for _ in range(2))
        table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
        for i, x in enumerate(a):
            for j, y in enumerate(b):
                table[i + 1][j + 1] = max(table[i][j] + (x == y), table[i][j + 1], table[i + 1][j])
        assert rouge_l(a, b) == 2 * table[-1][-1] / (len(a) + len(b) or 1)
