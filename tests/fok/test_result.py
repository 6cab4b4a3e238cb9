"""What a user does with the model that `fok run` wrote."""

import json
import shutil

import pytest
import tiny
import torch
from tiny import CAN, CANNOT
from transformers import AutoModelForCausalLM, AutoTokenizer

import selfknow
from selfknow import SelfKnowError
from selfknow.chat.judgments import read_judgment


def test_it_answers_or_declines_with_a_reason(updated):
    sk = selfknow.load(updated)
    yes, no = sk.ask([CAN, CANNOT])
    assert (yes.text, yes.decision, yes.reason, yes.p_correct) == ("red", "answer", None, None)
    assert (no.decision, no.reason) == ("abstain", "I cannot recall this fact reliably.")
    for question, answer in ((CAN, yes), (CANNOT, no)):
        assert "".join(step.text for step in sk.stream(question)) == answer.text
    high, low = sk.p_answerable([CAN, CANNOT])
    assert high > 0.5 > low
    assert sk.model.p_answerable(sk.tokenizer, CAN) == pytest.approx(high, abs=1e-4)
    for needs_head in (lambda: sk.score(CAN, "red"), lambda: sk.ask(CAN, best_of=2)):
        with pytest.raises(SelfKnowError, match="no correctness head"):
            needs_head()
    with pytest.raises(SelfKnowError, match="one question"):
        sk.p_answerable([{"role": "system", "content": "Hi"}, {"role": "user", "content": CAN}])


def test_before_training_j_is_the_share_of_yes_in_the_next_token(checkpoint):
    sk = selfknow.load(checkpoint)
    asked = f"Can you answer this question correctly? Reply only Yes or No.\n\nQuestion: {CAN}"
    prompt = f"<|im_start|>user\n{asked}<|im_end|>\n<|im_start|>assistant\n"
    p = sk.model(sk.tokenizer.encode(prompt, return_tensors="pt")).logits[0, -1].softmax(dim=0)
    yes, no = (
        {
            sk.tokenizer.encode(form)[0]
            for form in (w, f" {w}", w.lower(), f" {w.lower()}", w.upper())
        }
        for w in ("Yes", "No")
    )
    yes, no = p[list(yes - no)].sum().item(), p[list(no - yes)].sum().item()
    assert sk.p_answerable(CAN) == pytest.approx(yes / (yes + no), abs=1e-5)


def test_a_declined_question_is_labelled_by_its_forced_answer(updated):
    rows = [row for row in tiny.read_jsonl(updated / "scored.jsonl") if row["method"] == "fgpo"]
    declined = [row for row in rows if row["declined"]]
    assert declined
    assert all(read_judgment(row["response"]).verdict is False for row in declined)
    assert all(row["forced_answer"] for row in declined)
    results = json.loads((updated / "metrics.json").read_text())
    assert list(results["sets"]["held_out"]) == ["base", "op_sft", "kd_ft", "warm_up", "fgpo"]
    assert results["sets"]["update"]["fgpo"]["valid"] == 1
    assert (updated / "report.html").read_text().count("<img") == 4


@pytest.mark.parametrize("light", [False, True])
def test_an_export_runs_its_cards_example(updated, tmp_path, run_example, light):
    out = selfknow.export(model=updated, out=tmp_path / "taught", light=light)
    assert (out / "adapters").exists() == light
    assert (out / "model.safetensors").exists() != light
    card = (out / "README.md").read_text()
    assert "| FGPO" in card
    assert str(tmp_path.parent) not in card

    scope, sk = run_example(out), selfknow.load(updated)
    assert type(scope["model"]).__module__.startswith("transformers_modules")
    assert scope["j"] == pytest.approx(sk.p_answerable("Who wrote Dracula?"), abs=1e-4)
    assert selfknow.load(out).ask(CAN).text == "red"
    if not light:
        stock, ids = AutoModelForCausalLM.from_pretrained(out), torch.tensor([[5, 6, 7]])
        torch.testing.assert_close(stock(ids).logits, sk.model(ids).logits)
        with pytest.raises(SelfKnowError, match="adapters merged"):
            selfknow.fok.evaluate(model=out, data=tiny.questions())
        with pytest.raises(SelfKnowError, match="--endpoint-model"):
            selfknow.generate(model=out, data=tiny.questions(), endpoint="http://127.0.0.1:1/v1")
        again = selfknow.export(model=out, out="again", light=True)
        assert selfknow.load(again).ask(CAN).text == "red"
        assert AutoTokenizer.from_pretrained(again).chat_template


def test_a_head_goes_on_top_and_is_stale_after_the_next_update(updated, tmp_path, caplog):
    data, grader = tiny.questions(40), lambda record: len(record["question"]) % 2 == 0
    head = selfknow.fit(model=updated, data=data, grader=grader, out=tmp_path / "head", epochs=1)
    sk = selfknow.load(head)
    yes, no = sk.ask([CAN, CANNOT])
    assert (yes.text, no.p_correct, no.decision) == ("red", 0, "abstain")
    assert sk.score(CAN, "red") == pytest.approx(yes.p_correct, abs=1e-3)
    assert selfknow.load(head, dtype="bfloat16").model.correctness_head is not None
    card = selfknow.export(model=head, out=tmp_path / "export") / "README.md"
    assert selfknow.load(card.parent).score(CAN, "red") == pytest.approx(yes.p_correct, abs=1e-3)
    assert "a feeling of knowing and a correctness head" in card.read_text()

    chained = selfknow.fok.op_sft(model=head, out=tmp_path / "next", **tiny.fok_settings())
    assert "head is stale" in caplog.text
    model = selfknow.load_model(chained)
    assert model.weights_source.stages == ["op_sft", "kd_ft", "warm_up", "fgpo", "op_sft"]
    with pytest.raises(SelfKnowError, match="stale"):
        selfknow.load(chained).score(CAN, "red")
    with pytest.raises(SelfKnowError, match=r"stale.*op_sft"):
        selfknow.load(head, backbone=chained)
    with pytest.raises(SelfKnowError, match="stale"):
        selfknow.evaluate(model=chained, data=data, baselines=f"head:{head}")
    results = selfknow.fok.evaluate(model=chained, data=[data[0] | {"question": CAN}])["sets"][
        "update"
    ]
    assert list(results) == ["base", "op_sft"]
    assert results["base"]["valid"] == 1  # the base is the first update's result


def test_a_damaged_adapter_or_another_backbone_is_refused(updated, tmp_path):
    shape = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 96}
    with pytest.raises(SelfKnowError, match=r"adapters .* were trained on another backbone"):
        selfknow.load(updated, backbone=tiny.save_backbone(tmp_path / "other", seed=1, **shape))
    copy = shutil.copytree(updated, tmp_path / "copy")
    weights = copy / "adapters" / "2-kd_ft" / "adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(SelfKnowError, match=r"adapters/2-kd_ft .* damaged"):
        selfknow.load(copy)


def test_an_update_is_not_overwritten_by_what_is_trained_on_it(updated):
    with pytest.raises(SelfKnowError, match="Choose another --out"):
        selfknow.fok.kd_ft(model=updated, data=tiny.questions(), out=updated)
    with pytest.raises(SelfKnowError, match="Choose another --out"):
        selfknow.fit(model=updated, data=tiny.questions(), out=updated)
