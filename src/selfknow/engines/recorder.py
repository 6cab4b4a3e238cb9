"""Keep signals while decoding, so that a response is scored with no second pass."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from selfknow.heads.signals import SignalSpec
from selfknow.kernels import pool_attention
from selfknow.kernels.logits import logit_stats
from selfknow.modeling.collect import token_confidence
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.sources import Sources
from selfknow.modeling.tap import Attention


@dataclass
class Recording:
    """What the passes have noted of one response, each a tensor of [positions, ...].

    Attributes:
        rows: For each row that is not yet reported, its states, queries and logit statistics.
        whole: The last states and the queries of the whole text, which Gnosis heads alone need.
        stats: The logit statistics of the last row that was reported.
        length: The tokens that the backbone has read.
    """

    prompt: list[int]
    rows: list[dict[str, Tensor]] = field(default_factory=list)
    whole: list[dict[str, Tensor]] = field(default_factory=list)
    stats: Tensor | None = None
    length: int = 0
    sources: Sources | None = None


class Recorder:
    """A pass costs a few copies. Attention is pooled, from the cached keys, only for a report."""

    def __init__(self, decoder: Decoder, spec: SignalSpec) -> None:
        self.spec, self.device = spec, decoder.device
        self.tap = decoder.tap(spec, self._on_hidden, self._on_attention)
        self._hidden: dict[int, Tensor] = {}
        self._attention: dict[int, Attention] = {}

    def note(
        self,
        recordings: list[Recording],
        slots: list[int],
        last_hidden: Tensor,
        logits: Tensor,
        tokens: Tensor,
    ) -> None:
        """Add the pass just made. Responses that have not yet parted share a slot of it."""
        spec, row, whole = self.spec, {}, {}
        if spec.hidden_layers:
            row["hidden"] = torch.stack([self._hidden[i] for i in spec.hidden_layers], dim=2)
        if spec.attention_layers:
            row["q"] = self._queries(spec.attention_layers)[:, -1:]
        if spec.map_layers:
            whole["q"] = self._queries(spec.map_layers)
        if spec.last_hidden:
            whole["last"] = last_hidden.to(self.device)
        stats = logit_stats(logits, tokens).to(self.device) if spec.confidence else None
        for i, (recording, slot) in enumerate(zip(recordings, slots, strict=True)):
            new = 1 if recording.length else len(recording.prompt)
            recording.length += new
            recording.rows.append({name: values[slot] for name, values in row.items()})
            if stats is not None:
                recording.rows[-1]["stats"] = stats[i : i + 1]
            if whole:
                recording.whole.append({name: t[slot, -new:] for name, t in whole.items()})

    def report(self, recording: Recording, slot: int, ids: list[int]) -> dict[str, Tensor]:
        """The signals of the rows that are new, as one sequence of `Signals.unbind`.

        `ids` is the response, as far as the backbone has read it.
        """
        spec, rows, whole = self.spec, _joined(recording.rows), _joined(recording.whole)
        sizes = torch.tensor([len(recording.rows), recording.length], device=self.device)
        signals = {"rows": sizes[0], "lengths": sizes[1]}
        if spec.hidden_layers:
            signals["hidden_states"] = rows["hidden"]
        if spec.attention_layers:
            stats = self._pool(rows["q"], spec.attention_layers, None, recording, slot)
            signals["row_stats"] = stats.movedim(2, 0)
        if spec.confidence:
            signals["token_confidence"] = token_confidence(rows["stats"], recording.stats)
            recording.stats = rows["stats"][-1:]
        if spec.sources:
            first = recording.sources is None
            recording.sources = recording.sources or Sources(recording.prompt, spec.sources)
            new = ids if first else ids[-len(recording.rows) :]
            signals["token_sources"] = recording.sources.rows(new, first).to(self.device)
        if spec.map_layers:
            signals["maps"] = self._pool(whole["q"], spec.map_layers, spec.grid, recording, slot)
        if spec.last_hidden:
            signals["last_hidden"] = whole["last"]
        recording.rows, recording.whole = [], [whole] if whole else []
        return signals

    def _queries(self, layers: tuple[int, ...]) -> Tensor:
        """[batch, positions, all the layers' heads and channels]: their widths may differ."""
        queries = [self._attention[layer].q.transpose(1, 2).flatten(2) for layer in layers]
        size = min(q.shape[1] for q in queries)
        return torch.cat([q[:, -size:].to(self.device) for q in queries], dim=-1)

    def _pool(
        self, q: Tensor, layers: tuple[int, ...], grid: int | None, recording: Recording, slot: int
    ) -> Tensor:
        """[layers, heads, ...]. Layers of one shape and rule go in one call, as more heads."""
        seen = [self._attention[layer] for layer in layers]
        queries = q.split([a.q.shape[1] * a.q.shape[3] for a in seen], dim=-1)
        groups = defaultdict(list)
        for i, a in enumerate(seen):
            alike = [rule if name != "sinks" else rule is None for name, rule in a.rules.items()]
            groups[a.k.shape[1], a.k.shape[3], *alike].append(i)
        results: dict[int, Tensor] = {}
        for (_, width, *_), members in groups.items():
            rules = seen[members[0]].rules
            if rules["sinks"] is not None:
                sinks = [seen[i].rules["sinks"].to(self.device) for i in members]
                rules = rules | {"sinks": torch.cat(sinks)}
            heads = torch.cat([queries[i] for i in members], dim=-1).unflatten(-1, (-1, width))
            keys = [seen[i].k[slot, :, -recording.length :].to(self.device) for i in members]
            pooled = pool_attention(
                heads.transpose(0, 1)[None],
                torch.cat(keys)[None],
                grid,
                prompt_lengths=[len(recording.prompt)],
                **rules,
            )
            values = pooled.row_stats if pooled.maps is None else pooled.maps
            results.update(zip(members, values[0].chunk(len(members)), strict=True))
        return torch.stack([results[i] for i in range(len(layers))])

    def _on_hidden(self, layer: int, hidden: Tensor) -> None:
        self._hidden[layer] = hidden[:, -1:].to(self.device).contiguous()

    def _on_attention(self, layer: int, seen: Attention) -> None:
        q = seen.q if layer in self.spec.map_layers else seen.q[:, :, -1:].contiguous()
        self._attention[layer] = Attention(q, seen.k, seen.rules)


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in (parts or [{}])[0]}
