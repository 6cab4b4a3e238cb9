"""Collect signals from finished texts, in one pass of the backbone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from selfknow.heads.signals import Signals, SignalSpec
from selfknow.kernels import pool_attention
from selfknow.kernels.logits import logit_stats
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.memory import halving
from selfknow.modeling.prefix import prefill_shared, shared_length
from selfknow.modeling.sources import Sources
from selfknow.modeling.tap import Attention, Tap
from selfknow.modeling.texts import Text

# Logits held at once. Each chunk reads the whole output matrix, so chunks must not be tiny.
_LOGITS_PER_CHUNK = {"cpu": 1 << 27}
_LOGITS_PER_CHUNK_ELSEWHERE = 1 << 28


def collect_signals(model: Any, texts: Sequence[Text], spec: SignalSpec) -> Signals:
    """One pass, unless memory runs out, or a long text would change the others' positions."""
    decoder = Decoder(model)
    if not (spec.last_hidden or spec.map_layers):
        texts = [text._replace(ids=text.ids[: text.end]) for text in texts]
    for text in texts:
        decoder.check_fits(text.ids)
    groups = [[text] for text in texts]
    if len({len(text.ids) > decoder.short_context for text in texts}) == 1:
        groups = [list(texts)]
    parts = [s for group in groups for s in halving(lambda t: [_collect(decoder, t, spec)], group)]
    if len(parts) == 1:
        return parts[0]
    return Signals.stack(spec, [sequence for part in parts for sequence in part.unbind()])


@torch.no_grad()
def _collect(decoder: Decoder, texts: Sequence[Text], spec: SignalSpec) -> Signals:
    """Rows are padded on the right, where a causal model needs no mask, whatever came in."""
    size, device = max(len(text.ids) for text in texts), decoder.device
    prompts = [text.ids[: text.start] for text in texts]
    shared = 0 if spec.map_layers else shared_length(decoder, prompts, size)
    ids = torch.tensor([t.ids + [0] * (size - len(t.ids)) for t in texts], device=device)
    reader = RowReader(texts, spec, decoder)
    kv = None
    if shared:
        kv, prefix = prefill_shared(decoder, prompts[0][:shared], [0] * len(texts))
    last = decoder.run(ids[:, shared:], kv, tap=reader.tap())[0].to(device)

    signals = reader.signals()
    if spec.confidence:
        signals.token_confidence = reader.confidence(last, ids)
    if marks := spec.sources:
        sources = [
            Sources(t.ids[: t.start], marks).rows(t.ids[t.start : t.end], True) for t in texts
        ]
        signals.token_sources = pad_sequence(sources, batch_first=True).to(device)
    if spec.last_hidden:
        if shared:
            last = torch.cat([prefix.to(device).expand(len(texts), -1, -1), last], dim=1)
        padding = torch.arange(size, device=device) >= signals.lengths[:, None]
        signals.last_hidden = last.masked_fill(padding[..., None], 0)
    return signals


def token_confidence(stats: Tensor, before: Tensor | None = None) -> Tensor:
    """`Signals.token_confidence` from `logit_stats` at each row, [..., rows, 3].

    The logits at one row predict the next row's token, so they move down by one. `before` are
    those of the row before the first, if there is one.
    """
    before = torch.zeros_like(stats[..., :1, :]) if before is None else before
    return torch.cat([torch.cat([before, stats[..., :-1, :]], dim=-2), stats[..., 1:2]], dim=-1)


class RowReader:
    """Reduces each tapped layer to the response's rows as the pass reaches it."""

    def __init__(self, texts: Sequence[Text], spec: SignalSpec, decoder: Decoder) -> None:
        lengths, device = [len(text.ids) for text in texts], decoder.device
        self.spec, self.decoder, self.device, self.size = spec, decoder, device, max(lengths)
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
        return self.decoder.tap(self.spec, self._on_hidden, self._on_attention)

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

    def confidence(self, last: Tensor, input_ids: Tensor) -> Tensor:
        states = self._rows_of(last).flatten(0, 1)[self.real_rows]
        targets = self._rows_of(input_ids.roll(-1, dims=1)).flatten()[self.real_rows]
        budget = _LOGITS_PER_CHUNK.get(self.device.type, _LOGITS_PER_CHUNK_ELSEWHERE)
        chunks = -(-len(states) * self.decoder.config.vocab_size // budget)
        parts = []
        for part, wanted in zip(states.chunk(chunks), targets.chunk(chunks), strict=True):
            logits = self.decoder.logits(part)
            parts.append(logit_stats(logits, wanted.to(logits.device)).to(self.device))
            del logits
        stats = parts[0].new_zeros(self.from_end.numel(), 3)
        stats[self.real_rows] = torch.cat(parts)
        return self._zero_padding(token_confidence(stats.view(*self.from_end.shape, 3)))

    def _on_hidden(self, layer: int, hidden: Tensor) -> None:
        self.hidden[layer] = self._rows_of(hidden)

    def _on_attention(self, layer: int, attention: Attention) -> None:
        q, k = attention.q, attention.k
        grid = self.spec.grid if layer in self.spec.map_layers else None
        pooled = pool_attention(
            q if grid else q[:, :, self.first - self.size :],
            k,
            grid,
            lengths=self.lengths.to(q.device) if len(q) > 1 else None,
            prompt_lengths=self.prompt_lengths.to(q.device),
            **attention.rules,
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
