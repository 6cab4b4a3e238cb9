"""Our head: a linear probe, a wider linear model and small networks, mixed as the data allows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from selfknow.errors import SelfKnowError
from selfknow.heads.base import Head
from selfknow.heads.features import Features, Layout, read_features
from selfknow.heads.network import TokenEnsemble
from selfknow.heads.signals import Signals, SignalSpec

PARAMETERS = 5_000_000
_HIDDEN_DEPTHS = (0.56, 0.62, 2 / 3)
_ATTENTION_DEPTHS = tuple(step / 32 for step in range(17, 25))  # eight, from 0.53 to 0.75


def layer_at(config: Any, depth: float) -> int:
    """The layer after which `depth` of the backbone has run."""
    return max(round(depth * config.num_hidden_layers) - 1, 0)


def probe_layer(config: Any) -> int:
    return layer_at(config, 2 / 3)


def default_spec(config: Any) -> SignalSpec:
    """A bounded number of layers, however deep the backbone is."""
    hidden, attention = (
        tuple(sorted({layer_at(config, depth) for depth in depths}))
        for depths in (_HIDDEN_DEPTHS, _ATTENTION_DEPTHS)
    )
    return SignalSpec(hidden, attention, confidence=True)


class CorrectnessHead(Head):
    """The logit is `mix` · (probe, wide model, networks).

    The probe is linear in the response's mean state at `probe_layer`. The wide model is linear in
    summaries of every signal. The networks read the response token by token. Training moves `mix`
    away from the probe only as far as held-out rows justify.

    Args:
        hidden_size: The backbone's width.
        heads: The backbone's number of query heads.
        hidden_layers: The layers whose outputs are read, `probe_layer` among them.
        attention_layers: The layers whose row statistics are read.
        parameters: About how many the head has in all.
    """

    kind = "selfknow"
    mix: Tensor
    summary_mean: Tensor
    summary_scale: Tensor
    token_mean: Tensor
    token_scale: Tensor

    def __init__(
        self,
        *,
        hidden_size: int,
        heads: int,
        hidden_layers: Sequence[int],
        attention_layers: Sequence[int],
        probe_layer: int,
        parameters: int = PARAMETERS,
    ) -> None:
        super().__init__()
        hidden_layers, attention_layers = sorted({*hidden_layers}), sorted({*attention_layers})
        if probe_layer not in hidden_layers or not attention_layers:
            raise SelfKnowError(
                f"A head needs some attention_layers, and hidden_layers that hold its probe_layer, "
                f"{probe_layer}."
            )
        self.settings = {
            "hidden_size": hidden_size,
            "heads": heads,
            "hidden_layers": list(hidden_layers),
            "attention_layers": list(attention_layers),
            "probe_layer": probe_layer,
            "parameters": parameters,
        }
        self.spec = SignalSpec(tuple(hidden_layers), tuple(attention_layers), confidence=True)
        self.layout = Layout.of(hidden_size, len(hidden_layers), len(attention_layers) * heads)
        token_size, summary_size = self.layout.token_size, sum(n for _, n in self.layout.summary)

        self.probe = nn.Linear(hidden_size, 1, dtype=torch.float32)
        self.wide = nn.Linear(summary_size, 1, dtype=torch.float32)
        self.networks = TokenEnsemble(token_size, parameters)
        self.register_buffer("mix", torch.full((3,), 1 / 3, dtype=torch.float32))
        for name, size in (("summary", summary_size), ("token", token_size)):
            self.register_buffer(f"{name}_mean", torch.zeros(size, dtype=torch.float32))
            self.register_buffer(f"{name}_scale", torch.ones(size, dtype=torch.float32))

    @classmethod
    def for_backbone(cls, config: Any, **settings: Any) -> Self:
        """An untrained head for a transformers config. `settings` go to the constructor."""
        spec = default_spec(config)
        shape = {
            "hidden_size": config.hidden_size,
            "heads": config.num_attention_heads,
            "hidden_layers": spec.hidden_layers,
            "attention_layers": spec.attention_layers,
            "probe_layer": probe_layer(config),
        }
        return cls(**shape | settings)

    def forward(self, signals: Signals) -> Tensor:
        features = self.features(signals)
        summary = self._standard_summary(features)
        parts = [
            self.probe(summary[:, : self.probe.in_features]),
            self.wide(summary),
            self.member_logits(features).mean(dim=1, keepdim=True),
        ]
        return torch.cat(parts, dim=1) @ self.mix

    def features(self, signals: Signals) -> Features:
        return read_features(signals.select(self.spec), self.settings["probe_layer"])

    def probe_logits(self, signals: Signals) -> Tensor:
        """What the linear probe alone says."""
        summary = self._standard_summary(self.features(signals))
        return self.probe(summary[:, : self.probe.in_features])[:, 0]

    def member_logits(self, features: Features) -> Tensor:
        tokens = (features.tokens - self.token_mean) * self.token_scale
        return self.networks(tokens, features.valid)

    def _standard_summary(self, features: Features) -> Tensor:
        return (features.summary - self.summary_mean) * self.summary_scale
