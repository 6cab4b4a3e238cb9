import pytest
import tiny
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from selfknow.engines.auxiliary import open_chat
from selfknow.errors import SelfKnowError

PROMPTS = ["Answer each question briefly, with yes or no. " * 3 + "Red? " * n for n in (3, 0, 7)]
SHAPES = {
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.5, "bos_token_id": 1},
    "t5": {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "decoder_start_token_id": 0},
}


@pytest.fixture(scope="module", params=["qwen3", "gpt_oss", "gpt2", "t5"])
def local(request, backbone_of, tmp_path_factory):
    family = request.param
    if family in tiny.FAMILIES:
        return open_chat(str(backbone_of(family)))
    folder, tokenizer = tmp_path_factory.mktemp(family), tiny.tokenizer()
    config = AutoConfig.for_model(family, vocab_size=384, eos_token_id=2, **SHAPES[family])
    torch.manual_seed(0)
    auto_class = AutoModelForSeq2SeqLM if family == "t5" else AutoModelForCausalLM
    auto_class.from_config(config).save_pretrained(folder)
    tokenizer.chat_template = None
    tokenizer.save_pretrained(folder)
    return open_chat(str(folder))


@torch.no_grad()
def test_a_batch_gives_the_yes_mass_of_each_plain_forward_pass(local):
    yes, no = (local.tokenizer.convert_tokens_to_ids(list(firsts)) for firsts in ("yY", "nN"))
    start = {"decoder_input_ids": torch.tensor([[0]])} if "T5" in type(local.model).__name__ else {}
    expected = []
    for prompt in PROMPTS:
        p = local.model(torch.tensor([local._encode(prompt)]), **start).logits[0, -1].softmax(0)
        expected.append(float(p[yes].sum() / p[yes + no].sum()))
    assert local.p_yes(PROMPTS) == pytest.approx(expected, abs=1e-4)


def test_replies_start_with_the_prefill_and_do_not_depend_on_the_batch(local):
    replies = local.reply(PROMPTS, 3, "So:")
    assert replies == [local.reply([prompt], 3, "So:")[0] for prompt in PROMPTS]
    assert all(reply.startswith("So:") for reply in replies)


def test_a_prompt_past_the_context_fails_alone(backbone):
    long, short = open_chat(str(backbone)).p_yes(["z" * 2000, "Red?"])
    assert isinstance(long, SelfKnowError) and "context" in str(long)
    assert 0 < short < 1
