"""Read long texts a chunk at a time. Each function pauses between chunks, for others to run."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import torch
from torch import Tensor

from selfknow.engines.kv_cache import preallocate
from selfknow.heads.signals import SignalSpec
from selfknow.kernels.logits import logit_stats
from selfknow.modeling.collect import RowReader, token_confidence
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.sources import Sources
from selfknow.modeling.texts import Text


def reads_in_chunks(decoder: Decoder, spec: SignalSpec, length: int) -> bool:
    """Not with a recurrent state, a head that reads the whole prompt, or rescaled positions."""
    whole = spec.map_layers or spec.last_hidden or length > decoder.short_context
    return decoder.traits.attention_only and not whole


@torch.no_grad()
def extend_cache(
    decoder: Decoder, kv: Any, ids: Tensor, mask: Tensor, tokens: int
) -> Generator[None, None, None]:
    """Add `ids`, the last columns of the left-padded `mask`, with at most `tokens` in a pass."""
    width, known = max(tokens // len(ids), 1), mask.shape[1] - ids.shape[1]
    for start in range(0, ids.shape[1], width):
        part = ids[:, start : start + width]
        end = known + start + part.shape[1]
        decoder.run(part, kv, **decoder.placing(mask[:, :end], part.shape[1]))
        preallocate(kv, mask.shape[1])
        yield


@torch.no_grad()
def collect_in_chunks(
    decoder: Decoder, text: Text, spec: SignalSpec, tokens: int
) -> Generator[None, None, dict[str, Tensor]]:
    """`collect_signals` of one text, as a sequence of `Signals.unbind`."""
    ids, first = torch.tensor([text.ids[: text.end]], device=decoder.device), text.start - 1
    kv, following = decoder.full_cache(), ids[0].roll(-1)
    yield from extend_cache(decoder, kv, ids[:, :first], torch.ones_like(ids[:, :first]), tokens)
    parts, stats = [], []
    for start in range(first, text.end, tokens):
        end = min(start + tokens, text.end)
        reader = RowReader([Text(text.ids[:end], start + 1, end)], spec, decoder)
        reader.prompt_lengths.fill_(text.start)
        last = decoder.run(ids[:, start:end], kv, tap=reader.tap())[0][0]
        parts.append(reader.signals().unbind()[0])
        logits = decoder.logits(last)
        stats.append(logit_stats(logits, following[start:end].to(logits.device)).to(ids.device))
        yield
    signals = {"rows": ids.new_tensor(text.end - first), "lengths": ids.new_tensor(text.end)}
    signals |= {name: torch.cat([p[name] for p in parts]) for name in parts[0].keys() - signals}
    if spec.confidence:
        signals["token_confidence"] = token_confidence(torch.cat(stats))
    if spec.sources:
        sources = Sources(text.ids[: text.start], spec.sources)
        signals["token_sources"] = sources.rows(text.ids[text.start : text.end], True).to(
            ids.device
        )
    return signals
