"""Ten times the rows of the other tests, and ten times their tokens."""

import pytest
import tiny

import selfknow

ROWS, PADDING = 600, "Look closely at the lid. " * 100


def test_a_head_from_many_rows_of_which_some_are_long(tmp_path):
    def records(seed):
        rows = tiny.graded_records(ROWS, seed)
        for row in rows[::50]:
            row["question"] = PADDING + row["question"]
        return rows

    model = tiny.save_backbone(
        tmp_path / "model", num_hidden_layers=2, max_position_embeddings=4096
    )
    small = {"head_settings": {"parameters": 20_000}, "epochs": 1}
    head = selfknow.fit(model=model, data=records(0), out=tmp_path / "head", **small)
    summary = selfknow.evaluate(model=head, data=records(1), out=tmp_path / "results")
    scored = tiny.read_jsonl(tmp_path / "results" / "scored.jsonl")
    assert [row["question"] for row in scored] == [row["question"] for row in records(1)]
    assert summary["auroc"] > 0.9

    sk = selfknow.load(head)
    for row in scored[:2]:  # a long one and a short one, alone
        assert sk.score(row["question"], row["response"]) == pytest.approx(
            row["p_correct"], abs=1e-4
        )
    [long] = selfknow.generate(model=head, data=[{"question": PADDING}], max_new_tokens=400)
    asked = sk.ask(PADDING, max_new_tokens=400)
    assert len(long["response_ids"]) == 400
    assert selfknow.score(model=head, data=[long])[0]["p_correct"] == pytest.approx(
        asked.p_correct, abs=1e-3
    )
