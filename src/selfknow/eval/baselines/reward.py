"""A reward model's raw score for the question and its final answer."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoModelForSequenceClassification

from selfknow.chat.control_tokens import encode
from selfknow.chat.prompts import TaskSettings
from selfknow.chat.replies import final_answer
from selfknow.engines.auxiliary.weights import in_batches, load_auxiliary, padded
from selfknow.engines.runner import Row
from selfknow.errors import SelfKnowError
from selfknow.eval.options import EvaluateOptions
from selfknow.jobs.batches import Timed, cached
from selfknow.jobs.model_versions import auxiliary_version
from selfknow.labels.judge import full_question
from selfknow.modeling.pretrained import read_config

Exchange = tuple[str, str]


def check_reward_model(name: str) -> None:
    config = read_config(os.path.expanduser(name), {})
    if (len(config.get("id2label") or ()) or config.get("num_labels")) != 1:
        raise SelfKnowError(
            f"{name} is not a reward model: that is a sequence classifier with one output."
        )


def reward(options: EvaluateOptions, rows: Sequence[Row], work: Path) -> list[Timed]:
    name = options.required("reward_model")
    exchanges = [(full_question(row.record), final_answer(row.record)) for row in rows]
    version, start = auxiliary_version(name, None, work), partial(_load, name, options.device)
    return cached("Reward model", work, ("reward", version), exchanges, start, options.batch_size)


def _load(name: str, device: str | None) -> Callable[[list[Exchange]], Sequence[Any]]:
    model, tokenizer = load_auxiliary(AutoModelForSequenceClassification, name, device)
    # A decoder's classifier finds the last token by this id. Without it, rows go one by one.
    pad = getattr(model.config, "pad_token_id", None)

    def tokenise(question: str, answer: str) -> list[int]:
        if not tokenizer.chat_template:
            return tokenizer.encode(question, answer, split_special_tokens=True, verbose=False)
        turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        return encode(tokenizer, TaskSettings().render(tokenizer, turns, ask=False))

    def rate(batch: list[list[int]]) -> list[float | None]:
        rewards = model(**padded(batch, pad or 0, model.device)).logits[:, 0].tolist()
        return [value if math.isfinite(value) else None for value in rewards]

    def score(exchanges: list[Exchange]) -> Sequence[Any]:
        texts = [tokenise(*exchange) for exchange in exchanges]
        return in_batches(model, texts, rate, most=1 if pad is None else len(texts))

    return score
