"""The commands that work through a file, and exports in a vLLM without our plugin."""

import json
import multiprocessing
import os
import subprocess
import sys

import pytest
import tiny

import selfknow
from selfknow import SelfKnowError

SMALL = "--max-model-len 256 --max-num-batched-tokens 256 --max-num-seqs 32 --block-size 32"


def through_vllm(flags=""):
    arguments = f"{os.environ['CPU_FLAGS']} {SMALL} {flags}".split()
    return {"engine": "vllm", "vllm_args": arguments, "dtype": "float32"}


def test_a_head_trained_in_vllm_is_the_one_that_we_train(backbone, tmp_path):
    """Half of the responses are written there, and half are stored."""
    data = tiny.questions(14) + tiny.graded_records(14, seed=1)
    settings = {"model": backbone, "data": data, "grader": tiny.coin_grader, "max_new_tokens": 4}
    settings |= {"system_prompt": "Hi.", "calibration_share": 0.3, "epochs": 1}
    ours = selfknow.fit(out=tmp_path / "ours", **settings)
    theirs = selfknow.fit(out=tmp_path / "theirs", **settings, **through_vllm())

    questions = [f"Which planet is number {i}?" for i in range(4)]
    scores = [[a.p_correct for a in selfknow.load(each).ask(questions)] for each in (ours, theirs)]
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)
    run = json.loads((tmp_path / "theirs.work" / "records.jsonl.run.json").read_text())
    assert run["engine"] == "vllm"
    assert not multiprocessing.active_children()


def test_generate_prints_only_its_records(checkpoint, tmp_path):
    data, flags = tiny.write_jsonl(tmp_path / "q.jsonl", tiny.questions(3)), through_vllm()
    command = ["selfknow", "generate", "--model", checkpoint, "--data", data, "--engine", "vllm"]
    command += ["--dtype", "float32", "--", *flags["vllm_args"]]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    expected = selfknow.generate(model=checkpoint, data=data)
    for found, own in zip(map(json.loads, printed.splitlines()), expected, strict=True):
        assert found["response"] == own["response"]
        assert found["p_correct"] == pytest.approx(own["p_correct"], abs=1e-4)


def test_evaluate_gives_our_figures(checkpoint):
    settings = {"model": checkpoint, "data": tiny.questions(8), "grader": tiny.coin_grader}
    ours, theirs = (selfknow.evaluate(**settings, **more) for more in ({}, through_vllm()))
    for name, figures in ours["methods"].items():
        assert theirs["methods"][name]["brier"] == pytest.approx(figures["brier"], abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--pipeline-parallel-size 2", "pipeline parallelism"),
        ("--kv-cache-dtype fp8", "a quantised cache"),
        ('--speculative-config {"method":"ngram"}', "speculative decoding"),
        ("--stream-interval 4", "sets vLLM's --stream-interval itself"),
        ("--load-format dummy", "random weights"),
        ("--runner pooling", "Leave out --runner"),
        ("--enable-scale-out", "sets vLLM's --enable-scale-out itself"),
        ("--no-such-flag", "does not take .*--no-such-flag"),
    ],
)
def test_flags_that_would_spoil_the_signals_are_refused(checkpoint, flags, cause):
    with pytest.raises(SelfKnowError, match=cause):
        selfknow.generate(model=checkpoint, data=tiny.questions(1), **through_vllm(flags))


def test_plain_vllm_loads_an_export(checkpoint, tmp_path):
    """Through the Gnosis quick-start functions, which add nothing to vLLM."""
    export, question = selfknow.export(model=checkpoint, out=tmp_path / "export"), "Which planet?"
    own = selfknow.load(export)
    prompt = own.model.build_prompt(own.tokenizer, question)
    expected = own.ask(question).text.replace("\ufffd", "").strip()
    assert expected
    program = f"""
from selfknow import gnosis
settings = dict(dtype="float32", enforce_eager=True, kv_cache_memory_bytes=1 << 28, max_num_seqs=2)
settings |= dict(max_model_len=256, compilation_config=dict(custom_ops=["none"]))
llm = gnosis.make_vllm_llm({str(export)!r}, engine_kwargs=settings)
greedy = gnosis.make_vllm_sampling_params(temperature=0, max_tokens=8)
text = gnosis.generate_with_vllm(llm, {prompt!r}, greedy)
assert text.replace("\\ufffd", "").strip() == {expected!r}, text
"""
    subprocess.run([sys.executable, "-c", program], check=True)
