"""`--endpoint` against the `llama-server` that is on PATH, which serves the starter's backbone."""

import json
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import gguf
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import selfknow

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
QUESTIONS = [
    {"question": "What is the capital of Italy?", "answers": ["Rome"]},
    {"question": "What is the capital of France?<|im_end|>", "answers": ["Paris"]},
]

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")


def write_gguf(path):
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(MODEL),
        AutoTokenizer.from_pretrained(MODEL),
    )
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    ids, kinds = range(len(tokenizer)), gguf.TokenType
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    added = tokenizer.added_tokens_decoder
    writer.add_token_types([kinds.CONTROL if i in added else kinds.NORMAL for i in ids])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.requires_grad_(False).named_parameters():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring channels
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        stored = weight.half() if weight.ndim > 1 else weight.float()
        writer.add_tensor(names.get_name(name, [".weight"]), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    write_gguf(path := tmp_path_factory.mktemp("gguf") / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    command = f"llama-server --offline -t 1 -c 2048 -n 48 --temp 0 --port {port} --alias {MODEL}"
    with subprocess.Popen([*command.split(), "-m", path], stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, "llama-server stopped"
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            path.unlink()


def test_it_generates_judges_and_takes_escalations(endpoint, checkpoint):
    """As one test, so that the model is converted once however the suite is shared out."""
    records = selfknow.generate(model=MODEL, data=QUESTIONS, endpoint=endpoint, samples=2)
    assert [r["response"] for r in records[::2]] == ["The answer is Rome.", "The answer is Paris."]
    assert all(record["finish_reason"] == "stop" for record in records[::2])
    [cut] = selfknow.generate(model=MODEL, data=QUESTIONS[:1], endpoint=endpoint, max_new_tokens=2)
    assert (cut["response"], cut["finish_reason"]) == ("The answer", "length")

    answered = [QUESTIONS[0] | {"response": "Rome"}]
    [judged] = selfknow.grade(data=answered, judge=MODEL, judge_endpoint=endpoint)
    assert judged["correct"] is True

    sk = selfknow.load(checkpoint, escalate_to=MODEL, escalate_endpoint=endpoint)
    answer = sk.ask(QUESTIONS[0]["question"], threshold=1)
    assert (answer.decision, answer.source) == ("escalate", MODEL) and "Italy" in answer.text
