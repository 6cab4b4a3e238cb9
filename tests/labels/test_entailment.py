from functools import partial

import pytest
import tiny
import torch
from tokenizers.processors import TemplateProcessing
from transformers import BartConfig, BartForSequenceClassification

import selfknow
from selfknow.errors import SelfKnowError
from selfknow.jobs.journal import Journal
from selfknow.labels.agreement import Case, Claim, Question, clusters, equivalent
from selfknow.labels.entailment import Entailment

ENTAILS = {("Rome", "Roma"), ("Roma", "Rome"), ("Rome", "Italy")}


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("bart"), tiny.tokenizer()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single="$A <|im_end|>",
        pair="$A <|im_end|> $B <|im_end|>",
        special_tokens=[("<|im_end|>", 2)],
    )
    tokenizer.save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = BartConfig(
        vocab_size=tiny.VOCABULARY,
        d_model=16,
        pad_token_id=0,
        init_std=1.0,
        id2label={0: "neutral", 1: "ENTAILMENT"},
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
    )
    torch.manual_seed(0)
    BartForSequenceClassification(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def asked(monkeypatch):
    """Replaces the model by `ENTAILS`, at a second a pair, and lists the pairs that reach it."""
    seen = []

    def classify(self, pairs):
        assert all(premise.startswith("Where?") for premise, _ in pairs)
        phrases = [tuple(text.rpartition(" is ")[2][:-1] for text in pair) for pair in pairs]
        seen.extend(phrases)
        return [(pair in ENTAILS, 1.0) for pair in phrases]

    monkeypatch.setattr(Entailment, "_classify", classify)
    return seen


def clustered(bart, question, texts):
    return clusters(partial(equivalent, Entailment(bart)), [Case(question, [], texts)])[0]


def test_clusters_need_entailment_both_ways_and_few_pairs(bart, asked):
    texts = ["The answer is Rome.", "Italy", "rome", "Roma", "Venice", "Italy", ""]
    expected = [[texts[0], "rome", "Roma"], ["Italy", "Italy"], ["Venice"], [""]]
    assert clustered(bart, Question("Where?"), texts) == expected
    first_ways = [("Rome", "Italy"), ("Roma", "Rome"), ("Rome", "Venice"), ("Italy", "Venice")]
    assert sorted(asked) == sorted([*first_ways, ("Italy", "Rome"), ("Rome", "Roma")])


def test_a_known_pair_is_charged_but_never_asked_again(bart, asked, tmp_path):
    for texts in (("Rome", "Roma"), ("Roma", "Rome")):
        nli = Entailment(bart, memory=Journal(tmp_path, "pairs"))
        assert equivalent(nli, [Claim(Question("Where?"), *texts)]) == [True]
        assert (len(asked), nli.seconds) == (2, 2)


def test_equal_answers_math_and_choices_need_no_model(bart, asked):
    assert clustered(bart, Question("Where?"), ["Rome"] * 10) == [["Rome"] * 10]
    for question, (a, b, c) in {
        Question("Half?", "math"): [r"\boxed{0.5}", r"\boxed{2}", r"So \boxed{\frac{1}{2}}"],
        Question("Which?", "choice", ("Wood", "Iron")): ["B", "A", "The answer is B. Iron."],
    }.items():
        assert clustered(bart, question, [a, b, c]) == [[a, c], [b]]
    assert not asked


def test_the_model_judges_a_pair_alike_in_any_batch(bart):
    pairs = [(f"Box <|im_end|>{'?' * i}" if i % 2 else "x" * i, str(i)) for i in range(1, 24)]
    nli = Entailment(bart)
    together = [verdict for verdict, _ in nli._classify(pairs)]
    assert together == [nli._classify([pair])[0][0] for pair in pairs]
    assert set(together) == {True, False}


def test_a_pair_past_the_context_voids_only_its_question(bart, caplog):
    cases = [Case(Question(text), [], ["Rome", "Milan"]) for text in ("z" * 2000, "Where?")]
    long, short = clusters(partial(equivalent, Entailment(bart)), cases)
    assert long is None and "context" in caplog.text
    assert [text for cluster in short for text in cluster] == ["Rome", "Milan"]


def test_another_kind_of_model_is_refused(backbone):
    with pytest.raises(SelfKnowError, match="not an entailment model"):
        Entailment(str(backbone))


def test_only_close_answers_that_the_rules_reject_are_settled(bart, monkeypatch, tmp_path):
    seen = []

    def classify(self, pairs):
        seen.extend(pairs)
        return [("spongy" in premise, 1.0) for premise, _ in pairs]

    monkeypatch.setattr(Entailment, "_classify", classify)
    row = {"question": "Which French sweet is it?", "answers": ["Bun", "French almond cake"]}
    responses = ["A spongy almond dessert", "Almond milk", "A spongy French tart", "A bun"]
    data = [row | {"response": text} for text in responses]
    data += [data[0] | {"correct": False}, data[0] | {"answerable": False}]
    graded = selfknow.grade(data=data, settle=bart, out=tmp_path / "graded.jsonl")
    assert [record["correct"] for record in graded] == [True, False, False, True, False, False]
    hypothesis = "The answer is French almond cake."
    assert seen == [(f"{row['question']} {text}", hypothesis) for text in responses[:2]]
    assert "for close answers" in next(tmp_path.glob("*.run.json")).read_text()


def test_settling_needs_an_entailment_model_and_the_built_in_rules(bart, backbone):
    data = tiny.graded_records(2)
    with pytest.raises(SelfKnowError, match="not an entailment model"):
        selfknow.grade(data=data, settle=str(backbone))
    with pytest.raises(SelfKnowError, match="built-in rules"):
        selfknow.grade(data=data, settle=bart, grader=tiny.coin_grader)
