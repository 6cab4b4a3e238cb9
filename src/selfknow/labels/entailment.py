"""Whether one text entails another, by a natural-language inference model."""

import logging
import os
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from transformers import AutoModelForSequenceClassification

from selfknow.engines.auxiliary.weights import in_batches, load_auxiliary, padded
from selfknow.errors import SelfKnowError
from selfknow.jobs.journal import Journal, digest
from selfknow.modeling.pretrained import read_config

log = logging.getLogger("selfknow")
_BATCH_ROWS = 32
Pair = tuple[str, str]


def entailment_label(name: str) -> int:
    """The model's class for entailment. Reading it loads no weights."""
    labels = read_config(os.path.expanduser(name), {}).get("id2label") or {}
    for index, label in labels.items():
        if label.casefold().startswith("entail"):
            return int(index)
    raise SelfKnowError(f"{name} is not an entailment model: none of its labels is entailment.")


class Entailment:
    """An entailment model, loaded at the first pair that `memory` lacks.

    Attributes:
        seconds: The model's time on every pair that was asked, even one that was remembered.
    """

    def __init__(self, name: str, device: str | None = None, memory: Journal | None = None) -> None:
        self.name, self._device, self._label = name, device, entailment_label(name)
        self._memory = {} if memory is None else memory
        self._remember = self._memory.update if memory is None else memory.add
        self.seconds = 0.0

    def entails(self, pairs: Sequence[Pair]) -> list[bool | None]:
        """Whether each premise entails its hypothesis; None where the model failed."""
        keys = [digest(pair) for pair in pairs]
        new = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in self._memory}
        fresh = dict(zip(new, self._classify(list(new.values())), strict=True)) if new else {}
        if errors := [v for v in fresh.values() if isinstance(v, SelfKnowError)]:
            log.warning("%s failed on %d pairs. The first: %s", self.name, len(errors), errors[0])
        self._remember({k: v for k, v in fresh.items() if not isinstance(v, SelfKnowError)})
        results = [self._memory.get(key, (None, 0.0)) for key in keys]
        self.seconds += sum(seconds for _, seconds in results)
        return [verdict for verdict, _ in results]

    def _classify(self, pairs: list[Pair]) -> list[tuple[bool, float] | SelfKnowError]:
        """Whether entailment is each pair's likeliest class, and the seconds that it took."""
        model, tokenizer = self._loaded
        # BART counts the end tokens in a text, so one that a user typed must stay plain text.
        encoded = tokenizer(*map(list, zip(*pairs, strict=True)), split_special_tokens=True)
        segments = encoded.get("token_type_ids")
        segments_of = dict(zip(map(tuple, encoded["input_ids"]), segments or (), strict=False))

        def classify(batch: list[list[int]]) -> list[Any]:
            start = time.perf_counter()
            inputs = padded(batch, tokenizer.pad_token_id or 0, model.device)
            if segments:
                types = [segments_of[tuple(ids)] for ids in batch]
                inputs["token_type_ids"] = padded(types, 0, model.device)["input_ids"]
            logits = model(**inputs).logits.cpu()
            seconds = (time.perf_counter() - start) / len(batch)
            return [
                (int(row.argmax()) == self._label, seconds)
                if row.isfinite().all()
                else SelfKnowError(f"{self.name} gave NaN in {model.dtype}.")
                for row in logits
            ]

        return in_batches(model, encoded["input_ids"], classify, most=_BATCH_ROWS)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model, tokenizer = load_auxiliary(
            AutoModelForSequenceClassification, self.name, self._device
        )
        model.config.use_cache = False
        return model, tokenizer
