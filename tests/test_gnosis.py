import copy
import gc
import json
import runpy
import shutil
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import selfknow
from selfknow import SelfKnowError, gnosis
from selfknow.heads.gnosis.head import GnosisHead
from selfknow.heads.gnosis.released import released_name
from selfknow.heads.signals import BackboneShape

FORMAT = Path(__file__).resolve().parents[2] / "shared" / "gnosis-format"
TEXT = "<|im_start|>user\nWhich planet?<|im_end|>\n<|im_start|>assistant\nThe answer is red."


@pytest.fixture(scope="module")
def released(backbone, tmp_path_factory):
    """A checkpoint in the authors' layout, with the hidden branch alone."""
    folder = shutil.copytree(backbone, tmp_path_factory.mktemp("gnosis") / "released")
    torch.manual_seed(0)
    head = GnosisHead.for_backbone(BackboneShape.of(tiny.config("qwen3")), attention=False)
    tensors = {released_name(name): tensor for name, tensor in head.state_dict().items()}
    file = folder / "model.safetensors"
    save_file(load_file(backbone / file.name) | tensors, file, metadata={"format": "pt"})
    return folder


@pytest.fixture(scope="module")
def tokenizer():
    return tiny.tokenizer()


def prob(model, tokenizer, text=TEXT, **options):
    return gnosis.correctness_prob(model, tokenizer, text, "cpu", **options)


def test_the_authors_example(released):
    tokenizer = AutoTokenizer.from_pretrained(released, trust_remote_code=True)
    model = AutoModelForCausalLM.from_pretrained(
        released, dtype=torch.bfloat16, trust_remote_code=True
    ).eval()
    prompt = gnosis.build_chat_prompt(tokenizer, "Which planet?", gnosis.SYSTEM_PROMPTS["trivia"])
    torch.manual_seed(0)
    answer = gnosis.generate_with_hf(model, tokenizer, prompt, model.device, max_new_tokens=4)
    p = gnosis.correctness_prob(model, tokenizer, prompt + answer, model.device)
    assert gnosis.has_correctness_head(model)
    assert type(p) is float
    assert p == prob(
        selfknow.load_model(released, dtype=torch.bfloat16), tokenizer, prompt + answer
    )


@pytest.mark.skipif(not FORMAT.is_dir(), reason="../shared/gnosis-format is absent")
@pytest.mark.parametrize("family", ["qwen3", "gpt_oss"])
def test_golden_probabilities(family, tmp_path):
    script = runpy.run_path(str(FORMAT / "make_checkpoint.py"))
    script["write"](FORMAT / f"{family}.json", tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    size = model.config.vocab_size
    core = Tokenizer(models.WordLevel({str(i): i for i in range(size)}, unk_token="0"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    numbers = PreTrainedTokenizerFast(tokenizer_object=core)
    for case in json.loads((FORMAT / f"{family}.json").read_text())["cases"]:
        text = " ".join(map(str, script["token_ids"](case["length"], size)))
        assert prob(model, numbers, text) == pytest.approx(case["probability"], abs=5e-5)

    tiny.tokenizer().save_pretrained(tmp_path)
    exported = selfknow.load_model(selfknow.export(model=tmp_path, out=tmp_path / "export"))
    assert prob(exported, numbers, text) == pytest.approx(case["probability"], abs=5e-5)


def test_the_head_is_read_once_and_the_backbone_is_shared(released, tokenizer, tmp_path):
    folder = shutil.copytree(released, tmp_path / "copy")
    model = AutoModelForCausalLM.from_pretrained(folder)
    ids = tokenizer.encode(TEXT, return_tensors="pt")
    logits, names, state = (
        model(ids).logits.detach(),
        set(model.state_dict()),
        torch.get_rng_state(),
    )
    p = prob(model, tokenizer)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(model(ids).logits, logits)
    assert set(model.state_dict()) == names
    assert prob(copy.deepcopy(model), tokenizer) == p

    shutil.rmtree(folder)
    assert prob(model, tokenizer) == p
    model.model.norm.weight.data = -model.model.norm.weight.data
    assert prob(model, tokenizer) != p
    decoder = weakref.ref(model.model)
    del model
    gc.collect()
    gc.collect()
    assert decoder() is None


@pytest.mark.parametrize("light", [False, True])
def test_a_released_checkpoint_exports(light, released, tokenizer, tmp_path):
    out = selfknow.export(model=released, out=tmp_path / "out", light=light)
    scores = [prob(selfknow.load_model(source), tokenizer) for source in (released, out)]
    assert scores[0] == scores[1]
    assert "No calibration is recorded" in (out / "README.md").read_text()


def test_our_own_heads(checkpoint, tokenizer, tmp_path):
    sk = selfknow.load(checkpoint)
    text = sk.model.build_prompt(tokenizer, "Which planet?") + "The answer is red."
    expected = pytest.approx(sk.score("Which planet?", "The answer is red."), abs=1e-6)
    assert prob(sk.model, tokenizer, text) == expected
    sk.model.save_pretrained(tmp_path)
    assert prob(AutoModelForCausalLM.from_pretrained(tmp_path), tokenizer, text) == expected


def test_only_gnosis_heads_read_a_doubled_first_token(released, checkpoint, tokenizer):
    adding = tiny.tokenizer()
    adding.bos_token = "<|im_start|>"
    adding.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
    )
    theirs, ours = selfknow.load_model(released), selfknow.load_model(checkpoint)
    assert prob(theirs, adding) == prob(theirs, tokenizer, "<|im_start|>" + TEXT)
    assert prob(ours, adding) == prob(ours, tokenizer)


def test_truncation_clamping_and_bad_input(released, tokenizer):
    model = selfknow.load_model(released)
    limit = len(tokenizer.encode(TEXT))
    assert prob(model, tokenizer, TEXT + " Blue.") != prob(model, tokenizer)
    assert prob(model, tokenizer, TEXT + " Blue.", max_len_for_scoring=limit) == prob(
        model, tokenizer
    )
    for bias, expected in ((-99, 1e-6), (99, 1 - 1e-6)):
        model.correctness_head.fusion.logit.bias.data.fill_(bias)
        assert prob(model, tokenizer) == expected
    with pytest.raises(SelfKnowError, match="empty"):
        prob(model, tokenizer, "")
    model.correctness_head.fusion.logit.bias.data.fill_(torch.nan)
    with pytest.raises(SelfKnowError, match="NaN"):
        prob(model, tokenizer)


def test_a_model_without_a_head(backbone, tokenizer):
    for model in (
        AutoModelForCausalLM.from_pretrained(backbone),
        AutoModelForCausalLM.from_config(tiny.config("llama")),
        selfknow.load_model(backbone),
        object(),
    ):
        assert not gnosis.has_correctness_head(model)
        with pytest.raises(RuntimeError, match="no correctness head"):
            prob(model, tokenizer)


def test_an_unknown_revision_is_not_guessed_in_silence(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    for commit in "ab":
        (tmp_path / "models--me--head/snapshots" / commit).mkdir(parents=True)
        (tmp_path / "models--me--head/snapshots" / commit / "model.safetensors").touch()
    with pytest.warns(UserWarning, match="which revision of me/head"):
        assert gnosis._revision_of(SimpleNamespace(name_or_path="me/head", config=None)) is None


def test_prompts(tokenizer):
    bare = TEXT.removesuffix("The answer is red.")
    assert gnosis.build_chat_prompt(tokenizer, "Which planet?") == bare
    assert gnosis.build_chat_prompt(tokenizer, "Which planet?", "") == bare
    system = "<|im_start|>system\nBe brief.<|im_end|>\n"
    assert gnosis.build_chat_prompt(tokenizer, "Which planet?", "Be brief.") == system + bare
    assert list(gnosis.SYSTEM_PROMPTS) == ["math", "trivia", "mmlu_pro"]


def test_generation_samples_as_the_stock_method_does(backbone, tokenizer):
    model = AutoModelForCausalLM.from_pretrained(backbone)
    settings = {"max_new_tokens": 8, "temperature": 1.5, "top_p": 0.9}
    ids = tokenizer.encode(TEXT, return_tensors="pt")
    torch.manual_seed(0)
    new = model.generate(ids, do_sample=True, **settings)[0, ids.shape[1] :]
    torch.manual_seed(0)
    text = gnosis.generate_with_hf(model, tokenizer, TEXT, "cpu", **settings)
    assert text == tokenizer.decode(new, skip_special_tokens=True).strip()


def test_vllm_is_imported_only_on_call(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    fresh = runpy.run_path(gnosis.__file__)
    assert set(gnosis.__all__) <= set(fresh)
    with pytest.raises(ImportError, match="pip install vllm"):
        gnosis.make_vllm_sampling_params(temperature=0.6, top_p=0.95, max_tokens=8)
    with pytest.raises(ImportError, match="pip install vllm"):
        gnosis.make_vllm_llm("me/model", engine_kwargs={})
