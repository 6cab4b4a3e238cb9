"""Collect signals from finished texts, in one pass of the backbone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from selfknow.errors import SelfKnowError
from selfknow.heads.signals import Signals, SignalSpec
from selfknow.kernels import pool_attention
from selfknow.kernels.logits import logit_stats
from selfknow.modeling.prefix import MAX_SHARING_TOKENS, prefill_shared, run_decoder, shared_length
from selfknow.modeling.tap import Attention, Tap, tapping
from selfknow.modeling.texts import Text

# Logits held at once. Each chunk reads the whole output matrix, so chunks must not be tiny.
_LOGITS_PER_CHUNK = {"cpu": 1 << 26}
_LOGITS_PER_CHUNK_ELSEWHERE = 1 << 28


@torch.no_grad()
def collect_signals(model: Any, texts: Sequence[Text], spec: SignalSpec) -> Signals:
    """Rows are padded on the right, where causal attention needs no mask, whatever came in."""
    whole = spec.last_hidden or bool(spec.map_layers)
    sequences = [text.ids if whole else text.ids[: text.end] for text in texts]
    for ids in sequences:
        check_fits(model.config, ids)
    size = max(map(len, sequences))
    shared = 0
    if not spec.map_layers and size <= MAX_SHARING_TOKENS:
        shared = shared_length([text.ids[: text.start] for text in texts])

    device = model.model.device
    ids_tensor = torch.tensor([ids + [0] * (size - len(ids)) for ids in sequences], device=device)
    reader = _Reader(texts, [len(ids) for ids in sequences], spec, device)
    kv = prefix = None
    if shared:
        kv, prefix = prefill_shared(model.model, sequences[0][:shared], [0] * len(texts))
    with tapping(reader.tap()):
        last = run_decoder(model.model, ids_tensor[:, shared:], kv).to(device)

    signals = reader.signals()
    if spec.confidence:
        signals.token_confidence = reader.confidence(model.lm_head, last, ids_tensor)
    if spec.last_hidden:
        if prefix is not None:
            last = torch.cat([prefix.to(device).expand(len(texts), -1, -1), last], dim=1)
        padding = torch.arange(size, device=device) >= signals.lengths[:, None]
        signals.last_hidden = last.masked_fill(padding[..., None], 0)
    return signals


def check_fits(config: Any, ids: Sequence[int]) -> None:
    if len(ids) > config.max_position_embeddings:
        raise SelfKnowError(
            f"The text has {len(ids)} tokens, past the model's context of "
            f"{config.max_position_embeddings}. Shorten it: nothing is truncated for you."
        )
    if not 0 <= min(ids) <= max(ids) < config.vocab_size:
        raise SelfKnowError(
            f"The text has token ids outside the model's vocabulary of {config.vocab_size}. "
            "Is the tokenizer this model's own?"
        )


def token_confidence(stats: Tensor) -> Tensor:
    """`Signals.token_confidence` from `logit_stats` at each row, [..., rows, 3].

    The logits at one row predict the next row's token, so they move down by one.
    """
    return torch.cat([F.pad(stats[..., :-1, :], (0, 0, 1, 0)), stats[..., 1:2]], dim=-1)


class _Reader:
    """Reduces each tapped layer to the response's rows as the pass reaches it."""

    def __init__(
        self, texts: Sequence[Text], lengths: list[int], spec: SignalSpec, device: torch.device
    ) -> None:
        self.spec, self.device, self.size = spec, device, max(lengths)
        self.first = min(text.start for text in texts) - 1
        counts = [text.end - text.start + 1 for text in texts]
        starts = [text.start for text in texts]
        # All that comes from the host moves now: later, a copy would wait for the GPU to drain.
        self.lengths, self.prompt_lengths, self.rows = torch.tensor(
            [lengths, starts, counts], device=device
        )
        steps = torch.arange(max(counts))
        valid = steps < torch.tensor(counts)[:, None]
        positions = (torch.tensor(starts)[:, None] - 1 + steps).clamp(max=self.size - 1)
        self.padding = None if valid.all() else ~valid.to(device)
        self.real_rows = valid.flatten().nonzero()[:, 0].to(device)
        self.from_end = (positions - self.size).to(device)
        self.batch = torch.arange(len(texts), device=device)[:, None]
        self.hidden: dict[int, Tensor] = {}
        self.stats: dict[int, Tensor] = {}
        self.maps: dict[int, Tensor] = {}

    def tap(self) -> Tap:
        attention_layers = {*self.spec.attention_layers, *self.spec.map_layers}
        return Tap(self.spec.hidden_layers, self._on_hidden, attention_layers, self._on_attention)

    def signals(self) -> Signals:
        spec = self.spec
        signals = Signals(spec, self.rows, self.lengths)
        if spec.hidden_layers:
            hidden = torch.stack([self.hidden[layer] for layer in spec.hidden_layers], dim=2)
            signals.hidden_states = self._zero_padding(hidden)
        if spec.attention_layers:
            stats = torch.stack([self.stats[layer] for layer in spec.attention_layers], dim=2)
            signals.row_stats = self._zero_padding(stats)
        if spec.map_layers:
            signals.maps = torch.stack([self.maps[layer] for layer in spec.map_layers], dim=1)
        return signals

    def confidence(self, lm_head: Any, last: Tensor, input_ids: Tensor) -> Tensor:
        states = self._rows_of(last).flatten(0, 1)[self.real_rows]
        targets = self._rows_of(input_ids.roll(-1, dims=1)).flatten()[self.real_rows]
        budget = _LOGITS_PER_CHUNK.get(self.device.type, _LOGITS_PER_CHUNK_ELSEWHERE)
        chunks = -(-len(states) * lm_head.out_features // budget)
        parts = []
        for part, wanted in zip(states.chunk(chunks), targets.chunk(chunks), strict=True):
            logits = lm_head(part)
            parts.append(logit_stats(logits, wanted.to(logits.device)).to(self.device))
            del logits
        stats = parts[0].new_zeros(self.from_end.numel(), 3)
        stats[self.real_rows] = torch.cat(parts)
        return self._zero_padding(token_confidence(stats.view(*self.from_end.shape, 3)))

    def _on_hidden(self, layer: int, hidden: Tensor) -> None:
        self.hidden[layer] = self._rows_of(hidden)

    def _on_attention(self, layer: int, attention: Attention) -> None:
        q, k, scale, window, sinks = attention
        grid = self.spec.grid if layer in self.spec.map_layers else None
        pooled = pool_attention(
            q if grid else q[:, :, self.first - self.size :],
            k,
            grid,
            scale=scale,
            lengths=self.lengths.to(q.device) if len(q) > 1 else None,
            prompt_lengths=self.prompt_lengths.to(q.device),
            sliding_window=window,
            sinks=sinks,
        )
        if layer in self.spec.attention_layers:
            self.stats[layer] = self._rows_of(pooled.row_stats.transpose(1, 2))
        if pooled.maps is not None:
            self.maps[layer] = pooled.maps.to(self.device)

    def _rows_of(self, values: Tensor) -> Tensor:
        """[batch, the text's last positions, ...] to [batch, rows, ...]."""
        return values.to(self.device)[self.batch, self.from_end]

    def _zero_padding(self, values: Tensor) -> Tensor:
        if self.padding is None:
            return values
        return values.masked_fill_(
            self.padding.view(*values.shape[:2], *[1] * (values.ndim - 2)), 0
        )
