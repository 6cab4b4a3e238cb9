"""Load an auxiliary model of any architecture, and feed it batches of like length."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoTokenizer

from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.modeling.head_file import find_file
from selfknow.modeling.memory import halving, padded_batches
from selfknow.modeling.pretrained import cpu_dtype, read_config

T = TypeVar("T")
_BATCH_ROWS, _BATCH_TOKENS = 64, 8192
_VOCABULARY_FILES = ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model")
_SENTENCEPIECE_FILES = ("spiece.model", "spm.model", "sentencepiece.bpe.model")


def load_auxiliary(
    auto_class: Any, name: str, device: str | None = None, dtype: str | None = None
) -> tuple[Any, Any]:
    """The model and its tokenizer. A missing tensor is an error, and never a random value."""
    source, device = os.path.expanduser(name), device or processes.default_device()
    try:
        if not any(find_file(source, f, {}) for f in _VOCABULARY_FILES + _SENTENCEPIECE_FILES):
            raise ValueError("it has no tokenizer files.")
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        model, info = auto_class.from_pretrained(
            source,
            device_map=device,
            dtype=dtype or (cpu_dtype(read_config(source, {})) if device == "cpu" else "auto"),
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise SelfKnowError(f"Cannot load {name}: {reason}") from error
    if missing := sorted(info["missing_keys"]):
        raise SelfKnowError(f"{name} is not a {type(model).__name__}: it lacks {missing[0]}.")
    return model.eval(), tokenizer


@torch.no_grad()
def in_batches(
    model: Any,
    texts: Sequence[list[int]],
    compute: Callable[[list[list[int]]], Sequence[T]],
    *,
    room: int = 0,
    most: int = _BATCH_ROWS,
) -> list[T | SelfKnowError]:
    """`compute` of each text. One that leaves the context less than `room` gives an error."""
    context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    results: dict[int, T | SelfKnowError] = {}
    sizes = [len(text) + room for text in texts]
    for i, size in enumerate(sizes):
        if context and size > context:
            results[i] = SelfKnowError(
                f"The text needs {size} tokens, past the context of {model.name_or_path}, "
                f"{context}. Nothing is truncated for you."
            )
    fitting = sorted((i for i in range(len(texts)) if i not in results), key=sizes.__getitem__)
    for batch in padded_batches(fitting, lambda i: max(sizes[i] * most / _BATCH_TOKENS, 1), most):
        found = halving(lambda part: compute([texts[i] for i in part]), batch)
        results.update(zip(batch, found, strict=True))
    return [results[i] for i in range(len(texts))]


def padded(texts: Sequence[list[int]], pad: int, device: Any) -> dict[str, Tensor]:
    """`input_ids` and `attention_mask`, padded on the right."""
    size = max(map(len, texts))
    ids = [text + [pad] * (size - len(text)) for text in texts]
    mask = [[1] * len(text) + [0] * (size - len(text)) for text in texts]
    return {
        "input_ids": torch.tensor(ids, device=device),
        "attention_mask": torch.tensor(mask, device=device),
    }
