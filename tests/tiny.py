"""Tiny seeded models, a tokenizer and data, made here so that tests need no network."""

import itertools
import json
import random
import re

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)

from selfknow.data.writers import encode_records
from selfknow.jobs.files import write_whole

FAMILIES = ("qwen3", "gpt_oss", "llama", "qwen2")
OTHER_FAMILIES = ("mistral", "gemma2", "gemma3_text", "phi3", "olmo2", "smollm3", "qwen3_moe")
OTHER_FAMILIES += ("granite", "qwen3_5_text", "gemma3", "llava", "gpt2", "mamba", "bloom")
VOCABULARY = 384
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is true %}<think>\n{% endif %}{% endif %}"
)
HARMONY = (
    "{% for m in messages %}<|start|>{{ m.role }}"
    "{% if m.role == 'assistant' %}<|channel|>final{% endif %}<|message|>{{ m.content }}"
    "{{ '<|return|>' if loop.last and m.role == 'assistant' else '<|end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
_CORPUS = [
    "system user assistant You are a trivia expert. Answer each question briefly.",
    "The answer is red. The answer is blue. What colour is box number? Which planet painted",
]


def tokenizer():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(_CORPUS, trainer)
    core.add_tokens([f"<w{i}>" for i in range(VOCABULARY - core.get_vocab_size())])
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=CHAT_TEMPLATE,
    )


def harmony_tokenizer():
    """With gpt-oss's channels. It needs five more tokens than `VOCABULARY`."""
    own = tokenizer()
    names = ("start", "channel", "message", "end", "return")
    own.add_tokens([f"<|{name}|>" for name in names], special_tokens=True)
    own.chat_template, own.eos_token = HARMONY, "<|return|>"
    return own


_TEXT_OF = {"gemma3": "gemma3_text", "llava": "llama"}
_SETTINGS = {
    "gpt_oss": {
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "sliding_window": 8,
        "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
    },
    "mistral": {"sliding_window": 8},
    "phi3": {"sliding_window": 8, "original_max_position_embeddings": 1024},
    "gemma2": {"sliding_window": 8, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    "gemma3_text": {"sliding_window": 8},
    "granite": {"logits_scaling": 4.0},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "linear_attention", "full_attention"] * 2,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
}


def config(family, **overrides):
    """Grouped keys everywhere; gpt-oss has sinks, and a window far shorter than any prompt."""
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 6,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 1024,
        "initializer_range": 0.2,
        "bos_token_id": None,
        "eos_token_id": 2,
        "pad_token_id": 0,
    }
    if family in _TEXT_OF:
        vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
        vision |= {"num_hidden_layers": 1, "image_size": 28, "patch_size": 14}
        text = config(_TEXT_OF[family], **overrides)
        return AutoConfig.for_model(family, text_config=text, vision_config=vision)
    if family in ("gpt2", "mamba", "bloom"):
        del settings["head_dim"], settings["num_key_value_heads"], settings["intermediate_size"]
    return AutoConfig.for_model(family, **settings | _SETTINGS.get(family, {}) | overrides)


def auto_class(family):
    return AutoModelForImageTextToText if family == "llava" else AutoModelForCausalLM


def save_backbone(folder, family="qwen3", seed=0, **overrides):
    torch.manual_seed(seed)
    auto_class(family).from_config(config(family, **overrides)).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def graded_records(count=60, seed=0):
    """Answers that are right if they say red: something that any head can learn."""
    rng = random.Random(seed)
    colours = [rng.choice(["red", "blue"]) for _ in range(count)]
    return [
        {
            "question": f"What colour is box number {seed}{i}?",
            "answers": ["red"],
            "response": f"The answer is {colour}.",
            "correct": colour == "red",
        }
        for i, colour in enumerate(colours)
    ]


def marked_records(count=80, seed=0):
    """Answers of several sentences, whose `spans` mark each blue. Half have a passage."""
    rng, records = random.Random(seed), []
    for i in range(count):
        colours = rng.choices(["red", "blue"], [2, 1], k=rng.randint(2, 4))
        response = " ".join(f"The answer is {colour}." for colour in colours)
        spans = [{"start": m.start(), "end": m.end()} for m in re.finditer("blue", response)]
        asked = {"question": f"What colour is box number {seed}{i}?"}
        asked |= {"context": "The box is red."} if i % 2 else {}
        records.append(asked | {"response": response, "spans": spans})
    return records


def score_so_far(model, ids):
    """From a fresh pass over a response that goes on."""
    head = model.correctness_head
    logits = head.read_both(head.state_after(model.signals(ids)))
    return model.selfknow.calibrator(logits[0, 1]).item()


def dictate(monkeypatch, tokenizer, text):
    """Make a model write `text` in reply to one request after another."""
    ids = itertools.cycle([*tokenizer.encode(text), tokenizer.eos_token_id])
    monkeypatch.setattr("selfknow.engines.local.next_tokens", lambda *_: torch.tensor([next(ids)]))


def questions(count=24):
    return [
        {"question": f"What colour is box number {i}?", "answers": ["red"]} for i in range(count)
    ]


def coin_grader(record):
    """A tiny model is never right, so tests that generate need labels from elsewhere."""
    return sum(map(ord, record["question"])) % 2 == 0


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_records(path, records):
    write_whole(path, encode_records(records, path))


def read_jsonl(path):
    with path.open() as lines:
        return [json.loads(line) for line in lines]


def padded(texts, side):
    """Ids, attention mask and response mask, from pairs of ids and the response's start."""
    size = max(len(ids) for ids, _ in texts) + 3
    rows = []
    for ids, start in texts:
        parts = [ids, [1] * len(ids), [int(i >= start) for i in range(len(ids))]]
        pad = [0] * (size - len(ids))
        rows.append([pad + part if side == "left" else part + pad for part in parts])
    return torch.tensor(rows).unbind(1)


CAN, CANNOT = "What colour is box?", "Which planet painted 12345678"


def rlmf_settings():
    grpo = {"batch": 1, "group": 4, "max_steps": 2, "max_new_tokens": 80, "rank": 2}
    grpo["warmup_share"] = 0
    return {"data": questions(2), "references": 2, "max_new_tokens": 3, "grpo": grpo}


def fok_settings(**changes):
    """A step or two of each stage. `coin_grader` gives the labels."""
    quick = {"max_steps": 2, "batch": 4, "learning_rate": 1e-2, "rank": 2}
    stages = dict.fromkeys(("op_sft", "kd_ft", "warm_up"), quick)
    stages["fgpo"] = quick | {"batch": 2, "group": 4, "max_new_tokens": 6}
    few = {"data": questions(8), "samples": 2, "states": 3, "max_new_tokens": 3}
    return {"grader": coin_grader, **few, **stages, **changes}
