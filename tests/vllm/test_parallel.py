"""The other families, each on two processes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny

import selfknow

QUESTIONS = [row["question"] for row in tiny.questions(4)]
SMALL = "--max-model-len 512 --max-num-batched-tokens 128 --max-num-seqs 4 --block-size 32"


def assert_scores_as_ours(served, checkpoint, **options):
    with ThreadPoolExecutor(4) as pool:
        replies = [reply.choices[0] for reply in pool.map(served.chat, QUESTIONS)]
    expected = selfknow.load(checkpoint).ask(QUESTIONS, **options)
    scores = [answer.p_correct for answer in expected]
    assert [reply.p_correct for reply in replies] == pytest.approx(scores, abs=1e-4)
    return replies, expected


def test_gpt_oss_under_tensor_parallelism(serving, tmp_path):
    yarn = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "beta_fast": 32.0}
    yarn |= {"beta_slow": 1.0, "original_max_position_embeddings": 256, "truncate": False}
    backbone = tiny.save_backbone(  # with the only positions and widths that vLLM takes
        tmp_path / "backbone", "gpt_oss", rope_parameters=yarn, intermediate_size=64
    )
    settings = {"data": tiny.graded_records(), "max_new_tokens": 8, "epochs": 1}
    checkpoint = selfknow.fit(model=backbone, out=tmp_path / "head", **settings)
    with serving(checkpoint, f"-- {SMALL} --tensor-parallel-size 2") as served:
        replies, expected = assert_scores_as_ours(served, checkpoint)
    assert [reply.message.content for reply in replies] == [answer.text for answer in expected]


def test_an_export_of_llama_compiled_and_under_data_parallelism(serving, checkpoint_of, tmp_path):
    export = selfknow.export(model=checkpoint_of("llama"), out=tmp_path / "export")
    arguments = f"--threshold 1 --on-abstain withhold -- {SMALL} --data-parallel-size 2"
    with serving(export, f"{arguments} --no-enforce-eager") as served:
        replies, _ = assert_scores_as_ours(served, export)
        assert {reply.message.content for reply in replies} == {
            "I am not sure enough to answer that."
        }
        assert served.http.post("/v1/completions", json={"prompt": "a"}).status_code == 403
        assert served.count('vllm:generation_tokens_total{engine="1",.*}') > 4  # over its trial's
        assert served.count("selfknow_decisions_total") == len(QUESTIONS)
