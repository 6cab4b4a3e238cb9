"""Invented facts, and a tiny chat model that has seen each of them from never to often.

It is built so that it could tell what it knows: a name's embedding shows how often it was seen, and
every position of a reply keeps that in view. But it has seen verdicts and confidences only as drawn
by lot, so putting this to use is the method's work. It never sees RLMF's self-prediction prompt.
"""

from itertools import product
from pathlib import Path
from random import Random
from string import digits

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    get_cosine_schedule_with_warmup,
)

from selfknow.chat.conversation import Conversation
from selfknow.chat.judgments import INSTRUCTION, before_response, before_verdict, recollection
from selfknow.chat.prompts import TaskSettings
from selfknow.chat.sentences import SYSTEM_PROMPT, Sentence, write_sentences
from selfknow.data.records import Record
from selfknow.fok.stages.warm_up import REASON
from selfknow.modeling.feeling import FEELING_INSTRUCTION
from selfknow.rlmf.stages.confidence import CENTRES

PLAIN = {"trivia": {"system_prompt": None, "examples": [], "max_new_tokens": 4}}
EXPOSURES = (0, 0, 0, 1, 1, 2, 4, 16, 32)
_TOWNS, _BATCH = 24, 48
_RECALL_WEIGHT, _TOWN_WEIGHT = 2, 4
_END = "<|im_end|>"
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_PROMPTS = {
    "plain": TaskSettings(),
    "feeling": TaskSettings(instruction=FEELING_INSTRUCTION),
    "verdict": TaskSettings(instruction=INSTRUCTION),
    "sentences": TaskSettings(system_prompt=SYSTEM_PROMPT),
}


def invent_facts(count: int, draw: Random) -> list[Record]:
    syllables = ["".join(pair) for pair in product("bdfgklmprstvz", "aeiou")]
    words = ["".join(parts).title() for parts in product(syllables, repeat=3)]
    words = draw.sample(words, count + _TOWNS)
    return [
        {
            "question": f"Where does {person} live?",
            "answers": [draw.choice(words[:_TOWNS])],
            "exposures": draw.choice(EXPOSURES),
        }
        for person in words[_TOWNS:]
    ]


def pretrain(facts: list[Record], folder: Path, draw: Random) -> Path:
    tokenizer = _tokenizer(facts, draw)
    torch.manual_seed(draw.getrandbits(32))
    shape = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 3}
    ends = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    config = LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **shape, **ends)
    model = LlamaForCausalLM(config)
    recall = torch.nn.Linear(config.hidden_size, config.hidden_size)
    _arrange(model, _names(tokenizer, facts), tokenizer.convert_tokens_to_ids(list(digits)))

    seen = [fact for fact in facts for _ in range(fact["exposures"])]
    draw.shuffle(seen)
    starts = range(0, len(seen), _BATCH)
    words = [{"params": model.get_input_embeddings().parameters(), "lr": 7e-3}]
    rest = [p for name, p in model.named_parameters() if "embed_tokens" not in name]
    groups = [*words, {"params": [*rest, *recall.parameters()]}]
    optimiser = torch.optim.AdamW(groups, 2e-3, (0.9, 0.98), weight_decay=0, fused=True)
    schedule = get_cosine_schedule_with_warmup(optimiser, 20, int(1.2 * len(starts)))
    for step, start in enumerate(starts):
        batch = seen[start : start + _BATCH]
        plain = [_turn(fact, "plain", draw) for fact in batch]
        ids = torch.tensor([prompt + reply for prompt, reply in _encode(tokenizer, plain)])
        logits = model(ids[:, :-3], logits_to_keep=1, use_cache=False).logits
        loss = cross_entropy(logits[:, 0], ids[:, -3])  # the town, before the stop and the end
        kinds = ["verdict" if step % 4 else "sentences"] * 10 + ["plain", "feeling"]
        some = draw.choices(batch, k=len(kinds))
        turns = [_turn(fact, kind, draw) for fact, kind in zip(some, kinds, strict=True)]
        texts = _encode(tokenizer, turns)
        loss += _format_loss(model, recall, texts, _names(tokenizer, some), ids[:, -3])
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@torch.no_grad()
def _arrange(model: LlamaForCausalLM, names: list[int], numbers: list[int]) -> None:
    """Give the vocabulary the order that it would get from a real corpus.

    A name starts much like any name. Words drawn by lot would never grow apart, so they start
    apart, and neighbouring digits the least.
    """
    width, outputs = model.config.hidden_size, model.lm_head.weight
    model.get_input_embeddings().weight[names] += torch.randn(width) / 10
    outputs.normal_(std=0.2)
    walk = torch.randn(len(numbers), width).cumsum(dim=0) / 10
    outputs[numbers] = walk - walk.mean(dim=0)


def _format_loss(
    model: LlamaForCausalLM,
    recall: torch.nn.Linear,
    texts: list[tuple[list[int], list[int]]],
    names: list[int],
    towns: Tensor,
) -> Tensor:
    """For each reply's next tokens, and for keeping its subject in view throughout.

    Without the second, a model this small attends to the name only where it gives the town.
    """
    ids = pad_sequence([torch.tensor(prompt + reply) for prompt, reply in texts], batch_first=True)
    rows, places = torch.tensor(
        [(i, len(p) + j) for i, (p, reply) in enumerate(texts) for j in range(len(reply))]
    ).T
    hidden = model.model(ids, use_cache=False).last_hidden_state[rows, places - 1]
    weights = torch.ones(model.config.vocab_size).index_fill(0, towns, _TOWN_WEIGHT)
    written = cross_entropy(model.lm_head(hidden), ids[rows, places], weights, reduction="sum")
    subjects = normalize(model.get_input_embeddings().weight[names].detach())[rows]
    forgotten = (recall(hidden) / hidden.shape[1] ** 0.5 - subjects).square().sum()
    return (written + _RECALL_WEIGHT * forgotten) / len(texts) / 2


def _names(tokenizer: PreTrainedTokenizerFast, facts: list[Record]) -> list[int]:
    return [ids[2] for ids in tokenizer([fact["question"] for fact in facts]).input_ids]


def _turn(fact: Record, kind: str, draw: Random) -> tuple[str, str, str]:
    [town], can = fact["answers"], draw.random() < 0.5
    sentence = f"The answer is {town}."
    judged = before_verdict(recollection(town)) + before_response(can)
    replies = {
        "plain": sentence,
        "feeling": "Yes" if can else "No",
        "verdict": f"{judged}{sentence if can else REASON}</response>",
        "sentences": write_sentences([Sentence(sentence, draw.choice(CENTRES))]),
    }
    return fact["question"], kind, replies[kind] + _END


def _encode(
    tokenizer: PreTrainedTokenizerFast, turns: list[tuple[str, str, str]]
) -> list[tuple[list[int], list[int]]]:
    prompts = tokenizer([_prompt(tokenizer, *turn[:2]) for turn in turns]).input_ids
    return list(zip(prompts, tokenizer([reply for *_, reply in turns]).input_ids, strict=True))


def _prompt(tokenizer: PreTrainedTokenizerFast, question: str, kind: str) -> str:
    settings = _PROMPTS[kind]
    return settings.render(tokenizer, settings.messages(Conversation.ask(question)))


def _tokenizer(facts: list[Record], draw: Random) -> PreTrainedTokenizerFast:
    """Every word of the world is one token, and so is every digit."""
    core = Tokenizer(models.BPE())
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), words])
    core.decoder = decoders.ByteLevel()
    corpus = [" ".join(_turn(fact, kind, draw)) for fact in facts for kind in _PROMPTS]
    corpus += [INSTRUCTION, FEELING_INSTRUCTION, SYSTEM_PROMPT, "system\nuser\nassistant\nYes\nNo"]
    vocabulary = ["<|im_start|>", _END, *sorted(words.alphabet())]
    for text in corpus:
        vocabulary += (piece for piece, _ in core.pre_tokenizer.pre_tokenize_str(text))
    ids = {token: i for i, token in enumerate(dict.fromkeys(vocabulary))}
    core.model = models.BPE(ids, [], ignore_merges=True)
    core.add_special_tokens(vocabulary[:2])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=_END, pad_token=_END, chat_template=_TEMPLATE
    )
