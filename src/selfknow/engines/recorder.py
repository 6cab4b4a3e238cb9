"""Keep signals while decoding, so that a response is scored with no second pass."""

from __future__ import annotations

from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from selfknow.heads.signals import SignalSpec
from selfknow.kernels import pool_attention
from selfknow.kernels.logits import logit_stats
from selfknow.modeling.collect import token_confidence
from selfknow.modeling.tap import Attention, Tap, tapping

Step = dict[str, Tensor]


class Trail:
    """Records each step's hidden states and queries. The keys are in the cache already.

    A step costs a few copies. Attention is pooled only when a response's signals are asked for.
    """

    def __init__(self, spec: SignalSpec, device: torch.device) -> None:
        self.spec, self.device = spec, device
        self._hidden: dict[int, Tensor] = {}
        self._queries: dict[int, Tensor] = {}
        self._rules: dict[int, tuple[float | None, int | None, Tensor | None]] = {}
        attention_layers = {*spec.attention_layers, *spec.map_layers}
        self._tap = Tap(spec.hidden_layers, self._on_hidden, attention_layers, self._on_attention)

    def watching(self) -> AbstractContextManager[None]:
        return tapping(self._tap)

    def step(
        self, last_hidden: Tensor, logits: Tensor, tokens: Tensor, slots: list[int]
    ) -> list[Step]:
        """What the pass just watched adds to each row, as tensors of [positions, ...].

        `logits` and `tokens` have an entry a row. Rows with one prompt share a slot of the pass.
        """
        spec, step = self.spec, {}
        if spec.hidden_layers:
            step["hidden"] = torch.stack([self._hidden[i] for i in spec.hidden_layers], dim=2)
        if spec.attention_layers:
            step["q"] = torch.stack(
                [self._queries[i][:, -1:] for i in spec.attention_layers], dim=2
            )
        if spec.map_layers:
            step["map_q"] = torch.stack([self._queries[i] for i in spec.map_layers], dim=2)
        if spec.last_hidden:
            step["last"] = last_hidden.to(self.device)
        rows = [{name: values[slot] for name, values in step.items()} for slot in slots]
        if spec.confidence:
            stats = logit_stats(logits, tokens).to(self.device)
            for row, values in zip(rows, stats.split(1), strict=True):
                row["stats"] = values
        return rows

    def signals(
        self,
        steps: list[Step],
        kv: Any,
        slot: int,
        prompt_length: int,
        earlier: dict[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """One response's signals, from its part of each step and its `slot` in the cache.

        `earlier`, its signals at a past step, spares pooling those rows again.
        """
        spec = self.spec
        length = prompt_length + len(steps) - 1
        joined = {name: torch.cat([step[name] for step in steps]) for name in steps[0]}

        def pooled(q: Tensor, layers: tuple[int, ...], grid: int | None) -> Tensor:
            """[layers, heads, ...]. Layers under the same rules go in one call, as more heads."""
            groups = defaultdict(list)
            for i, layer in enumerate(layers):
                groups[self._rules[layer][:2]].append(i)
            results: dict[int, Tensor] = {}
            for (scale, window), members in groups.items():
                keys = [kv.layers[layers[i]].keys[slot, :, -length:] for i in members]
                sinks = [s for i in members if (s := self._rules[layers[i]][2]) is not None]
                out = pool_attention(
                    q[:, members].flatten(1, 2).transpose(0, 1)[None],
                    torch.cat([key.to(self.device) for key in keys])[None],
                    grid,
                    scale=scale,
                    prompt_lengths=[prompt_length],
                    sliding_window=window,
                    sinks=torch.cat(sinks) if sinks else None,
                )
                values = out.row_stats if out.maps is None else out.maps
                results.update(zip(members, values[0].chunk(len(members)), strict=True))
            return torch.stack([results[i] for i in range(len(layers))])

        sizes = torch.tensor([len(steps), length], device=self.device)
        signals = {"rows": sizes[0], "lengths": sizes[1]}
        if spec.hidden_layers:
            signals["hidden_states"] = joined["hidden"]
        if spec.attention_layers:
            known = [earlier["row_stats"]] if earlier else []
            new = pooled(joined["q"][sum(map(len, known)) :], spec.attention_layers, None)
            signals["row_stats"] = torch.cat([*known, new.movedim(2, 0)])
        if spec.map_layers:
            signals["maps"] = pooled(joined["map_q"][-length:], spec.map_layers, spec.grid)
        if spec.confidence:
            signals["token_confidence"] = token_confidence(joined["stats"])
        if spec.last_hidden:
            signals["last_hidden"] = joined["last"][-length:]
        return signals

    def _on_hidden(self, layer: int, hidden: Tensor) -> None:
        self._hidden[layer] = hidden[:, -1:].to(self.device).contiguous()

    def _on_attention(self, layer: int, attention: Attention) -> None:
        q = attention.q.transpose(1, 2)
        q = q if layer in self.spec.map_layers else q[:, -1:].contiguous()
        self._queries[layer] = q.to(self.device)
        if layer not in self._rules:
            sinks = None if attention.sinks is None else attention.sinks.to(self.device)
            self._rules[layer] = attention.scale, attention.sliding_window, sinks
