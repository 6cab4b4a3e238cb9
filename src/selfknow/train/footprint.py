"""Estimate a run's peak memory on one device, from a model that has no weights.

The estimates count the large tensors and nothing else, so leave a few gigabytes beside them.
"""

from __future__ import annotations

from typing import Any

import torch

from selfknow.chat.prompts import TaskSettings
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.heads.signals import SignalSpec
from selfknow.train.lora import StageConfig, projections

PROMPT = 256  # tokens, which is taken for every question
_SPARE = 1.25  # positions in a cache
_LOGIT_COPIES = 4  # in float32: the logits, their logarithms, and the gradient of each


class Footprint:
    """Each method gives the bytes of one part of a run, beside `weights`."""

    def __init__(self, runner: Runner, dtype: str | None) -> None:
        self._runner, self._config = runner, runner.decoder.config
        config, stored = self._config, self._config.dtype or torch.float32
        runner.model.to(getattr(torch, dtype) if dtype not in (None, "auto") else stored)
        self._size = runner.model.dtype.itemsize
        self.weights = runner.model.num_parameters() * self._size
        heads = config.num_attention_heads
        dim = getattr(config, "head_dim", None) or config.hidden_size // heads
        kv_heads = getattr(config, "num_key_value_heads", None) or heads
        self._q, self._kv = heads * dim, 2 * kv_heads * dim * config.num_hidden_layers
        inner = getattr(config, "moe_intermediate_size", None) or config.intermediate_size
        inner *= getattr(config, "num_experts_per_tok", 1)
        self._layer = 4 * config.hidden_size + 3 * inner  # numbers that a token holds in a layer

    def writing(self, settings: TaskSettings, spec: SignalSpec, most_rows: int) -> float:
        """A batch in which every response uses its whole budget."""
        length = self._length(settings.max_new_tokens + settings.answer_tokens)
        rows = min(self._rows(PROMPT, settings), most_rows)
        kept = len(spec.map_layers) * self._q + spec.last_hidden * self._config.hidden_size
        kept += len(spec.attention_layers) * self._q
        kept += len(spec.hidden_layers) * self._config.hidden_size
        return rows * length * (_SPARE * self._kv + kept) * self._size

    def reading(self, settings: TaskSettings, spec: SignalSpec) -> float:
        """A batch of such responses, read again for their signals."""
        length = self._length(settings.max_new_tokens + settings.answer_tokens)
        maps = len(spec.map_layers) * self._config.num_attention_heads * (spec.grid or 0) ** 2 * 4
        a_row = length * self._layer * self._size + self._runner.decoder.eager_bytes(length) + maps
        return self._rows(length, None) * a_row

    def tuning(self, stage: StageConfig, texts: int, written: int) -> float:
        """One pass over `texts` texts, with its gradients and the optimiser's state."""
        model, depth = self._runner.model, self._config.num_hidden_layers
        shapes = (model.get_submodule(n).weight.shape for n in projections(model, stage.depth))
        adapter = 16 * stage.rank * sum(map(sum, shapes))
        tokens = texts * self._length(written)
        layer = 2 * tokens * self._layer * 4 + self._runner.decoder.eager_bytes(tokens)
        layer += tokens**2 * self._size  # the mask that keeps packed texts apart
        kept = depth * tokens * self._config.hidden_size * self._size
        layers = kept + layer if stage.gradient_checkpointing else depth * layer
        return adapter + layers + _LOGIT_COPIES * texts * written * self._config.vocab_size * 4

    def _length(self, written: int) -> int:
        if written >= (context := self._runner.decoder.context):
            raise SelfKnowError(f"A budget of {written} tokens fills the context of {context}.")
        return min(PROMPT + written, context)

    def _rows(self, length: int, settings: Any) -> int:
        runner = self._runner
        return max(int(runner.batch_size / runner.places_for(length, settings)), 1)
