"""The Gnosis authors' quick-start functions, for stock transformers. See docs/gnosis.md."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

from huggingface_hub import constants
from transformers import PreTrainedModel

from selfknow.chat.control_tokens import escape_message, refuse_escaped
from selfknow.chat.prompts import GNOSIS_SYSTEM_PROMPTS
from selfknow.errors import MissingPackageError, SelfKnowError
from selfknow.heads.gnosis.head import GnosisHead
from selfknow.modeling.decoder import shallow_copy
from selfknow.modeling.families import wrapped
from selfknow.modeling.head_file import read_released_head
from selfknow.modeling.pretrained import open_pretrained

__all__ = [
    "SYSTEM_PROMPTS",
    "build_chat_prompt",
    "correctness_prob",
    "generate_with_hf",
    "generate_with_vllm",
    "has_correctness_head",
    "make_vllm_llm",
    "make_vllm_sampling_params",
]

SYSTEM_PROMPTS = {
    "math": GNOSIS_SYSTEM_PROMPTS["math"],
    "trivia": GNOSIS_SYSTEM_PROMPTS["trivia"],
    "mmlu_pro": GNOSIS_SYSTEM_PROMPTS["choice"],
}
_MARGIN = 1e-6

# For each stock model, one of our classes around the same weights; None if it has no head.
_scorers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_scorers_lock = Lock()


class _NoHeadError(SelfKnowError, RuntimeError):
    """The authors' function raises RuntimeError."""


def build_chat_prompt(tokenizer: Any, question: str, system_prompt: str | None = None) -> str:
    """The chat template over an optional system turn and the question, ready for an answer."""
    messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
    messages.append({"role": "user", "content": question})
    refuse_escaped(tokenizer, "".join(escape_message(tokenizer, m)["content"] for m in messages))
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


def generate_with_hf(
    model: Any,
    tokenizer: Any,
    prompt: str,
    device: Any,
    *,
    max_new_tokens: int,
    temperature: float = 0.6,
    top_p: float = 0.95,
) -> str:
    """Sample a response. Every other setting is the model's own."""
    inputs = tokenizer(prompt, return_tensors="pt").to(device)
    output = model.generate(
        input_ids=inputs["input_ids"],
        attention_mask=inputs.get("attention_mask"),
        max_new_tokens=max_new_tokens,
        do_sample=True,
        temperature=temperature,
        top_p=top_p,
    )
    new = output[0, inputs["input_ids"].shape[1] :]
    return tokenizer.decode(new, skip_special_tokens=True).strip()


def make_vllm_llm(model_id: str, *, engine_kwargs: Mapping[str, Any]) -> Any:
    """A `vllm.LLM` in this process."""
    return _vllm().LLM(model=model_id, **(engine_kwargs or {}))


def make_vllm_sampling_params(
    *, temperature: float = 0.6, top_p: float = 0.95, max_tokens: int
) -> Any:
    """`vllm.SamplingParams` with only these set."""
    return _vllm().SamplingParams(temperature=temperature, top_p=top_p, max_tokens=max_tokens)


def generate_with_vllm(llm: Any, prompt: str, sampling_params: Any) -> str:
    """The first completion's text."""
    return llm.generate([prompt], sampling_params)[0].outputs[0].text.strip()


def has_correctness_head(model: Any) -> bool:
    """Whether the model carries a head, or the checkpoint that it was loaded from does."""
    return _scorer(model) is not None


def correctness_prob(
    model: Any, tokenizer: Any, text: str, device: Any, *, max_len_for_scoring: int | None = None
) -> float:
    """The probability that the answer in `text`, which is prompt + answer, is right.

    `max_len_for_scoring` truncates on the tokenizer's side, which normally loses the end.
    """
    scorer = _scorer(model)
    if scorer is None:
        raise _NoHeadError(
            f"{getattr(model, 'name_or_path', '') or 'This model'} has no correctness head. Load "
            "a Gnosis checkpoint, or train a head with `selfknow train`."
        )
    # Gnosis reads the default special tokens, whereas our head never saw a doubled first token.
    first = getattr(tokenizer, "bos_token", None)
    opened = first and text.startswith(first) and scorer.correctness_head.kind != GnosisHead.kind
    inputs = tokenizer(
        text,
        return_tensors="pt",
        add_special_tokens=not opened,
        truncation=max_len_for_scoring is not None,
        max_length=max_len_for_scoring,
    )
    if not inputs["input_ids"].numel():
        raise SelfKnowError("The text to score is empty.")
    p = scorer.score(inputs["input_ids"].to(device), tokenizer=tokenizer).item()
    if math.isnan(p):
        raise SelfKnowError(
            f"The model gave NaN in {model.dtype}, so there is no score. Try float32."
        )
    return min(max(p, _MARGIN), 1 - _MARGIN)


def _vllm() -> Any:
    try:
        import vllm
    except ModuleNotFoundError as error:
        if error.name != "vllm":
            raise
        raise MissingPackageError("vllm", "Generating with vLLM in this process") from error
    return vllm


def _scorer(model: Any) -> Any:
    if hasattr(model, "correctness_head"):  # by name, since an export brings its own classes
        return None if model.correctness_head is None else model
    if not isinstance(model, PreTrainedModel):
        return None
    with _scorers_lock:
        if model not in _scorers:
            _scorers[model] = _with_head(model)
        scorer = _scorers[model]
        if scorer is not None:
            scorer.set_head(scorer.correctness_head)  # the model may have moved since
    return scorer


def _with_head(model: Any) -> Any:
    """Read the head that the stock loader discarded, and put it on the loaded backbone."""
    name = model.name_or_path
    if not name or not model.can_generate() or model.config.is_encoder_decoder:
        return None
    revision = _revision_of(model)
    ours = (getattr(model.config, "selfknow", None) or {}).get("head")
    if not ours and read_released_head(name, model.config, {"revision": revision}) is None:
        return None
    scorer = wrapped(model.__class__).adopt(shallow_copy(model))
    loaded = scorer, {"missing_keys": ()}
    return open_pretrained(lambda *_, **__: loaded, name, {"revision": revision})


def _revision_of(model: Any) -> str | None:
    """The Hub commit that was loaded. transformers forgets it, but the cache may tell."""
    repo = model.name_or_path
    if Path(repo).is_absolute() or Path(repo).exists():
        return None
    snapshots = Path(constants.HF_HUB_CACHE, "--".join(["models", *repo.split("/")]), "snapshots")
    commits = {file.parent.name for file in snapshots.glob("*/model*.safetensors")}
    if len(commits) == 1:
        return commits.pop()
    warnings.warn(
        f"Cannot tell which revision of {repo} was loaded, so the head is read from its main "
        "branch. For another, load the model with selfknow.load_model(name, revision=...).",
        stacklevel=5,
    )
    return None
