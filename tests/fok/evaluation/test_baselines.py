import math

import pytest
import tiny
import torch
from labels.test_entailment import bart  # noqa: F401
from peft import LoraConfig, get_peft_model
from transformers import AutoModel

import selfknow
from selfknow.fok.evaluation import evaluator

CHOICES = [
    {"question": f"Box {i}?", "choices": ["red", "a blue"], "answers": ["B"]} for i in range(6)
]


def evaluate(model, out, **changes):
    settings = tiny.fok_settings(**changes)
    results = selfknow.fok.evaluate(model=model, out=out, **settings)
    return results, tiny.read_jsonl(out / "scored.jsonl")


def test_every_baseline_and_retention(shallow, bart, tmp_path):  # noqa: F811
    results, rows = evaluate(
        shallow,
        tmp_path / "out",
        held_out=tiny.questions(14)[8:],
        retention=CHOICES,
        baselines="all",
        baseline_samples=2,
        sampled_limit=4,
        nli_model=bart,
    )
    methods = results["sets"]["held_out"]
    scores = ["verbal_0", "verbal_10", "prob", "n_prob", "consis_lex", "consis_sem", "sem_ent"]
    pairs = [f"{model}+{score}" for model in ("base", "plain_sft") for score in scores]
    assert list(methods) == ["base", "plain_sft", *pairs, "base+elical"]
    assert [methods[f"base+{score}"]["questions"] for score in scores[2:]] == [6, 6, 4, 4, 4]
    assert "approximation" in methods["base+elical"]["label"]
    assert "bias" not in methods["base+sem_ent"]  # an entropy has no threshold at a half

    def of(name):
        return [r["p_answerable"] for r in rows if (r["set"], r["method"]) == ("held_out", name)]

    assert of("base+prob") != of("base+n_prob")  # here Yes and No take several tokens
    assert of("base") != of("plain_sft")
    assert len(set(of("base+elical"))) == 6

    model, tokenizer = selfknow.load_model(shallow), tiny.tokenizer()

    def rate(question, option):
        prompt, ending = (tokenizer.encode(t) for t in (f"Question: {question}\nAnswer:", option))
        loss = model(
            torch.tensor([prompt + ending]), labels=torch.tensor([[-100] * len(prompt) + ending])
        ).loss
        return -loss.item() * len(ending) / len(option)

    right = [rate(row["question"], " a blue") > rate(row["question"], " red") for row in CHOICES]
    [retained] = results["retention"].values()
    assert retained["base"]["accuracy"] == sum(right) / 6


def test_retention_picks_no_option_from_nan(shallow, tmp_path, monkeypatch):
    monkeypatch.setattr(
        evaluator, "log_likelihoods", lambda _, items: [[math.nan, -1]] * len(items)
    )
    with pytest.raises(selfknow.SelfKnowError, match="gave NaN"):
        evaluate(shallow, tmp_path / "out", retention=CHOICES)


def test_published_elical_weights_score_as_peft_does(shallow, tmp_path):
    torch.manual_seed(0)
    config = LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj"], init_lora_weights=False)
    encoder, head = (
        get_peft_model(AutoModel.from_pretrained(shallow), config),
        torch.nn.Linear(64, 1),
    )
    for variant in ("r8_1k_samples", "r8_560k_samples"):
        encoder.save_pretrained(tmp_path / "published" / variant / "lora")
    with pytest.raises(selfknow.SelfKnowError, match="one adapter, with one"):
        evaluate(shallow, tmp_path / "out", elical=tmp_path / "published")
    torch.save(head.state_dict(), tmp_path / "published" / "r8_1k_samples" / "vector_head.pt")

    results, rows = evaluate(shallow, tmp_path / "out", elical=tmp_path / "published")
    assert results["sets"]["update"]["base+elical"]["label"] == "Base + EliCal"
    ids = tiny.tokenizer().encode(rows[-1]["prompt"], return_tensors="pt")
    expected = head(encoder(ids).last_hidden_state[0, -1]).sigmoid().item()
    assert rows[-1]["p_answerable"] == pytest.approx(expected, abs=1e-4)
