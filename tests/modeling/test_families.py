"""Families that the code never names, against the stock classes."""

import pickle

import pytest
import tiny
import torch
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

import selfknow
from selfknow import SelfKnowError
from selfknow.modeling import tap
from selfknow.modeling.decoder import Decoder

families = pytest.mark.parametrize("family", tiny.OTHER_FAMILIES)
SAME = {"atol": 1e-4, "rtol": 0}
QUESTIONS = ["Who?", "What colour is box number 3, which the planet painted?", "Which planet?"]


def tokens(length, seed=0):
    return torch.randint(3, 300, (1, length), generator=torch.Generator().manual_seed(seed))


def with_head(folder, out):
    """An untrained head will do, once it knows the template."""
    torch.manual_seed(0)
    model, tokenizer = selfknow.load_model(folder, new_head=True), tiny.tokenizer()
    settings = selfknow.chat.prompts.TaskSettings("You are a trivia expert.", max_new_tokens=12)
    model.selfknow.ask_as({"trivia": settings}, ["trivia"], tokenizer)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    return selfknow.load(out)


@families
def test_logits_and_signals_are_the_stock_models(backbone_of, family):
    folder, ids, start = backbone_of(family), tokens(29), 17
    stock = tiny.auto_class(family).from_pretrained(folder, attn_implementation="eager")
    model = selfknow.load_model(folder, attn_implementation="eager")
    with torch.no_grad():
        expected = stock(ids, output_attentions=family != "mamba")
        assert isinstance(model, type(stock))
        assert torch.equal(model(ids).logits, expected.logits)
    found = model.signals(ids, response_mask=torch.arange(29)[None] >= start, layers=range(6))
    log_p = expected.logits[0, start - 1 : -1].log_softmax(-1).gather(1, ids[0, start:, None])
    assert_close(found.token_confidence[0, 1:, :1], log_p, **SAME)

    layers = {"qwen3_5_text": (2, 5), "mamba": (), "bloom": ()}.get(family, tuple(range(6)))
    assert found.spec.attention_layers == layers
    if layers:
        weights = torch.stack([w[0, :, start - 1 :] for w in expected.attentions if w is not None])
        entropy = torch.special.entr(weights).sum(-1).movedim(2, 0)
        assert_close(found.row_stats[0, ..., 0], entropy, **SAME)


@families
def test_a_score_ignores_padding_and_batch_and_is_the_streamed_one(backbone_of, family, tmp_path):
    sk = with_head(backbone_of(family), tmp_path)
    prompts = [sk.tokenizer.encode(sk.model.build_prompt(sk.tokenizer, q)) for q in QUESTIONS]
    written = [
        sk.model.generate(torch.tensor([ids]), max_new_tokens=12, eos_token_id=2) for ids in prompts
    ]
    alone = torch.cat([sk.model.score(ids) for ids in written])
    assert alone.std() > 1e-3
    texts = [(ids[0].tolist(), len(prompt)) for ids, prompt in zip(written, prompts, strict=True)]
    for side in ("left", "right"):
        assert_close(sk.model.score(*tiny.padded(texts, side)), alone, **SAME)
    assert [a.p_correct for a in sk.ask(QUESTIONS)] == pytest.approx(alone.tolist(), abs=1e-4)
    so_far = [step.p_correct for step in sk.stream(QUESTIONS[0])]
    ends = range(len(prompts[0]) + 1, len(prompts[0]) + len(so_far))
    stored = [tiny.score_so_far(sk.model, written[0][:, :end]) for end in ends]
    assert so_far == pytest.approx([*stored, alone[0].item()], abs=1e-4)


def test_a_long_text_does_not_rescale_the_positions_of_a_short_one(tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "rope_theta": 1e4}
    folder = tiny.save_backbone(
        tmp_path / "backbone",
        "phi3",
        hidden_size=64,
        original_max_position_embeddings=24,
        rope_parameters={"rope_type": "longrope", **factors},
    )
    sk = with_head(folder, tmp_path / "head")
    texts = [(tokens(size)[0].tolist(), 9) for size in (20, 40)]
    alone = torch.cat([sk.model.score(*tiny.padded([text], "right")) for text in texts])
    assert_close(sk.model.score(*tiny.padded(texts, "left")), alone, **SAME)

    ids = torch.tensor([sk.tokenizer.encode(sk.model.build_prompt(sk.tokenizer, "?"))])
    assert 12 < ids.shape[1] < 24  # so its answer crosses the limit
    for _ in range(12):
        ids = torch.cat([ids, sk.model(ids).logits[:, -1:].argmax(-1)], dim=1)
    assert sk.ask(["?", QUESTIONS[1]])[0].p_correct == pytest.approx(sk.model.score(ids), abs=1e-4)


@pytest.mark.parametrize("family", ["qwen3_5_text", "gemma3", "mamba"])
def test_a_head_trains_and_exports(checkpoint_of, family, tmp_path):
    expected = selfknow.load(checkpoint_of(family)).score(
        ["Which?"] * 2, ["The answer is red.", "The answer is blue."]
    )
    assert expected[0] > 0.5 > expected[1]
    sk = selfknow.load(selfknow.export(model=checkpoint_of(family), out=tmp_path / "out"))
    assert sk.score("Which?", "The answer is red.") == pytest.approx(expected[0], abs=1e-4)


def test_an_exports_class_is_not_wrapped_again(checkpoint_of, run_example, tmp_path):
    expected = selfknow.load(checkpoint_of("llava")).ask("Who?")
    run_example(selfknow.export(model=checkpoint_of("llava"), out=tmp_path / "out"))
    assert selfknow.load(checkpoint_of("llava")).ask("Who?") == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("alibi", [False, True])
def test_attention_with_a_bias_gives_no_statistics(dtype, alibi, tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = AutoConfig.for_model(
        "falcon", vocab_size=64, alibi=alibi, initializer_range=0.2, **sizes
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    shape = Decoder(selfknow.load_model(tmp_path, dtype=dtype)).shape
    assert shape.attention_layers == (() if alibi else (0, 1))


def test_a_model_survives_pickling(backbone_of):
    model, ids = selfknow.load_model(backbone_of("olmo2"), new_head=True), tokens(9)
    mask = torch.arange(9)[None] > 4
    assert pickle.loads(pickle.dumps(model)).score(ids, None, mask) == model.score(ids, None, mask)


@pytest.mark.parametrize(
    ("family", "auto", "cause"),
    [
        ("t5", AutoModel, "encoder-decoder"),
        ("bart", AutoModel, "encoder-decoder"),
        ("bert", AutoModelForCausalLM, "not a causal decoder"),
        ("distilbert", AutoModel, "not a causal language model"),
    ],
)
def test_a_model_that_cannot_work_is_refused_at_load(family, auto, cause, tmp_path):
    config = AutoConfig.for_model(family, vocab_size=64, initializer_range=0.5)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config.update(sizes | {"decoder_layers": 1, "num_decoder_layers": 1})
    auto.from_config(config).save_pretrained(tmp_path)
    with pytest.raises(SelfKnowError, match=cause):
        selfknow.load_model(tmp_path)


def test_logits_that_are_not_the_models_own_are_refused(backbone_of, monkeypatch):
    monkeypatch.setattr(Decoder, "logits", lambda self, hidden: self.model.lm_head(hidden))
    with pytest.raises(SelfKnowError, match="its logits do not follow"):
        selfknow.load_model(backbone_of("granite"))


def test_attention_that_cannot_be_tapped_is_named(checkpoint, monkeypatch):
    """As for Falcon, when a head is taken to an older transformers."""
    monkeypatch.setattr(tap, "_ProxyConfig", lambda config, layer: config)
    with pytest.raises(SelfKnowError, match=r"attention of layers \[2, 3\]"):
        selfknow.load(checkpoint).score("Who?", "Red.")
