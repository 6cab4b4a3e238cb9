import pytest
import tiny
import torch

import selfknow

NAMES = ["mean_top_prob", "logit_entropy", "chain_of_embedding"]


@pytest.mark.parametrize(
    ("family", "stored"), [("qwen3", True), ("qwen3", False), ("gemma2", True), ("granite", False)]
)
@torch.no_grad()
def test_scores_follow_their_definitions(backbone_of, tmp_path, family, stored):
    """Gemma 2 caps what its output head gives, and Granite scales it."""
    backbone, data = backbone_of(family), tiny.questions(3)
    if stored:
        data = [r | {"response": t} for r, t in zip(data, ["red", "It is blue.", ""], strict=True)]
    selfknow.evaluate(model=backbone, data=data, baselines=NAMES, max_new_tokens=4, out=tmp_path)

    model, tokenizer, states = selfknow.load_model(backbone), tiny.tokenizer(), []
    for layer in model.model.layers:
        layer.register_forward_hook(lambda _, inputs, output: states.append(output[0, -1]))
    for row in tiny.read_jsonl(tmp_path / "scored.jsonl"):
        assert all(row[f"score_{name}"] is not None for name in NAMES)
        if not (ids := row.get("response_ids") or tokenizer.encode(row["response"])):
            continue
        states.clear()
        whole = torch.tensor([tokenizer.encode(row["prompt"]) + ids])
        logits = model(whole).logits[0, -len(ids) - 1 : -1]
        p, q = logits.softmax(-1), logits.topk(50).values.softmax(-1)

        def move(i, j):
            a, b = states[i], states[j]
            return torch.stack([a.dist(b), torch.cosine_similarity(a, b, dim=0).acos()])

        length, angle = sum(move(i, i + 1) / move(0, 5) for i in range(5)) / 5
        expected = {
            "mean_log_prob": p[range(len(ids)), ids].log().mean(),
            "max_entropy": (p * p.log()).sum(-1).min(),
            "mean_top_prob": p.amax(-1).mean(),
            "logit_entropy": (q * q.log()).mean(),
            "chain_of_embedding": length - angle,
        }
        for name, value in expected.items():
            assert row[f"score_{name}"] == pytest.approx(float(value), abs=1e-4), name
