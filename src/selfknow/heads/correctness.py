"""Our head: a linear probe, a wider linear model and small networks, mixed as the data allows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from selfknow.errors import SelfKnowError
from selfknow.heads.base import Head, State
from selfknow.heads.familiarity import Familiarity
from selfknow.heads.features import (
    Features,
    Layout,
    add_to_sums,
    as_last,
    no_sums,
    read_features,
    summarise,
    token_features,
)
from selfknow.heads.network import TokenEnsemble
from selfknow.heads.sentences import SentenceHead
from selfknow.heads.signals import BackboneShape, QuestionMarks, Signals, SignalSpec

PARAMETERS = 5_000_000
_HIDDEN_DEPTHS = (0.56, 0.62, 2 / 3)
_ATTENTION_DEPTHS = tuple(step / 32 for step in range(17, 25))  # eight, from 0.53 to 0.75
_FEATURES_AT_ONCE = 1 << 23


def probe_layer(shape: BackboneShape) -> int:
    return shape.layer_at(2 / 3)


def default_spec(shape: BackboneShape) -> SignalSpec:
    """A bounded number of layers, however deep the backbone is."""
    hidden = tuple(sorted(set(map(shape.layer_at, _HIDDEN_DEPTHS))))
    attention = shape.attention_near(map(shape.layer_at, _ATTENTION_DEPTHS))
    return SignalSpec(hidden, attention, confidence=True)


class CorrectnessHead(Head):
    """The logit is `mix` · (probe, wide model, networks).

    The probe is linear in the response's mean state at `probe_layer`. The wide model is linear in
    summaries of every signal. The networks read the response token by token. Training moves `mix`
    away from the probe only as far as held-out rows justify. A response that goes on has a mix of
    its own, since the probe has seen only finished ones and is far off on a few tokens.

    The state has a fixed size: running sums, and the newest row, which reads otherwise while it is
    the last and so is not yet in them.

    Args:
        hidden_size: The backbone's width.
        heads: The backbone's number of query heads.
        hidden_layers: The layers whose outputs are read, `probe_layer` among them.
        attention_layers: The layers whose row statistics are read, if any.
        parameters: About how many the head has in all.
        question_marks: The fields of `QuestionMarks`, if the tokens' sources are read.
        familiarity_rank: That of its `Familiarity`, if it has one.
        detectors: How many that has.
        by_sentence: Whether it has a `SentenceHead`.
        prefix_mix: The parts' weights for a response that goes on, then a bias. By default, `mix`.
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
        question_marks: Mapping[str, Sequence[int]] | None = None,
        familiarity_rank: int | None = None,
        detectors: int = 1,
        by_sentence: bool = False,
        prefix_mix: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        hidden_layers, attention_layers = sorted({*hidden_layers}), sorted({*attention_layers})
        if probe_layer not in hidden_layers:
            raise SelfKnowError(f"A head's hidden_layers must hold its probe_layer, {probe_layer}.")
        self.settings = {
            "hidden_size": hidden_size,
            "heads": heads,
            "hidden_layers": list(hidden_layers),
            "attention_layers": list(attention_layers),
            "probe_layer": probe_layer,
            "parameters": parameters,
        }
        if marks := QuestionMarks.from_dict(question_marks):
            self.settings["question_marks"] = {name: list(ids) for name, ids in vars(marks).items()}
        self.spec = SignalSpec(
            tuple(hidden_layers), tuple(attention_layers), confidence=True, sources=marks
        )
        self.layout = Layout.of(
            hidden_size, len(hidden_layers), len(attention_layers) * heads, marks is not None
        )
        token_size, summary_size = self.layout.token_size, sum(n for _, n in self.layout.summary)

        self.probe = nn.Linear(hidden_size, 1, dtype=torch.float32)
        self.wide = nn.Linear(summary_size, 1, dtype=torch.float32)
        self.networks = TokenEnsemble(token_size, parameters)
        self.register_buffer("mix", torch.full((3,), 1 / 3, dtype=torch.float32))
        for name, size in (("summary", summary_size), ("token", token_size)):
            self.register_buffer(f"{name}_mean", torch.zeros(size, dtype=torch.float32))
            self.register_buffer(f"{name}_scale", torch.ones(size, dtype=torch.float32))
        self.familiarity: Familiarity | None = None
        if familiarity_rank:
            self.set_familiarity(Familiarity(hidden_size, familiarity_rank, detectors))
        self.sentences: SentenceHead | None = None
        if by_sentence:
            self.set_sentences(SentenceHead(self.layout))
        if prefix_mix:
            probe, wide, networks, bias = map(float, prefix_mix)
            self.settings["prefix_mix"] = [probe, wide, networks, bias]

    @classmethod
    def for_backbone(cls, shape: BackboneShape, **settings: Any) -> Self:
        """An untrained head. `settings` go to the constructor."""
        spec = default_spec(shape)
        own: dict[str, Any] = {
            "hidden_size": shape.width,
            "heads": shape.heads,
            "hidden_layers": spec.hidden_layers,
            "attention_layers": spec.attention_layers,
            "probe_layer": probe_layer(shape),
        }
        return cls(**own | settings)

    def forward(self, signals: Signals) -> Tensor:
        return self.read(self.state_after(signals))

    def start(self, batch: int) -> State:
        newest = self.token_mean.new_zeros(batch, self.layout.token_size)
        embedded = newest.new_zeros(batch, self.networks.embed.out_features)
        rows = torch.zeros(batch, dtype=torch.long, device=newest.device)
        sums = no_sums(newest, self.layout.sources) | self.networks.start(batch)
        return {"rows": rows, "newest": newest, "embedded": embedded, **sums}

    def update(self, state: State, signals: Signals) -> State:
        for part in signals.select(self.spec).split(
            _FEATURES_AT_ONCE // state["newest"].numel() + 1
        ):
            new = token_features(part, state["rows"])
            tokens = torch.cat([state["newest"][:, None], new], dim=1)
            embedded = self.networks.embed(self._standard_tokens(new))
            embedded = torch.cat([state["embedded"][:, None], embedded], dim=1)
            step = torch.arange(new.shape[1], device=new.device)
            followed = (step < part.rows[:, None]) & (step + state["rows"][:, None] > 0)
            newest = torch.arange(len(new), device=new.device), part.rows
            state = self._add(state, tokens[:, :-1], embedded[:, :-1], followed) | {
                "rows": state["rows"] + part.rows,
                "newest": tokens[newest],
                "embedded": embedded[newest],
            }
        return state

    def read(self, state: State) -> Tensor:
        return self.read_parts(state) @ self.mix

    def read_both(self, state: State) -> Tensor:
        parts = self.read_parts(state)
        ended = going_on = parts @ self.mix
        if prefix_mix := self.settings.get("prefix_mix"):
            *weights, bias = prefix_mix
            going_on = sum(w * part for w, part in zip(weights, parts.T, strict=True)) + bias
        return torch.stack([ended, going_on], dim=1)

    def read_parts(self, state: State) -> Tensor:
        """[batch, 3], the logits that are mixed."""
        # Being the last sets one feature, whose column is all that the embedding lacks.
        embedded = state["embedded"] + self.networks.embed.weight[:, -1] * self.token_scale[-1]
        last, any_rows = as_last(state["newest"]), state["rows"] > 0
        state = self._add(state, last[:, None], embedded[:, None], any_rows[:, None])
        width = self.probe.in_features
        place = self.spec.hidden_layers.index(self.settings["probe_layer"])
        summary = self._standard_summary(summarise(state, width, place))
        networks = self.networks.read(state).mean(dim=1, keepdim=True)
        return torch.cat([self.probe(summary[:, :width]), self.wide(summary), networks], dim=1)

    def unfamiliarity(self, signals: Signals) -> Tensor | None:
        return None if self.familiarity is None else self.familiarity(self.prompt_states(signals))

    def prompt_states(self, signals: Signals) -> Tensor:
        """[batch, width], at the prompt's last token and the earliest of the hidden layers."""
        assert signals.hidden_states is not None
        place = signals.spec.hidden_layers.index(self.spec.hidden_layers[0])
        states = signals.hidden_states[:, 0, place].float()
        return F.rms_norm(states, states.shape[-1:], eps=1e-6)

    def set_familiarity(self, familiarity: Familiarity) -> None:
        self.familiarity = familiarity.to(self.device)
        self.settings["familiarity_rank"] = familiarity.axes.shape[1]
        self.settings["detectors"] = len(familiarity.detectors)

    def set_sentences(self, sentences: SentenceHead) -> None:
        self.sentences, self.spec = sentences.to(self.device), replace(self.spec, sentences=True)
        self.settings["by_sentence"] = True

    def features(self, signals: Signals) -> Features:
        return read_features(signals.select(self.spec), self.settings["probe_layer"])

    def probe_logits(self, signals: Signals) -> Tensor:
        """What the linear probe alone says."""
        summary = self._standard_summary(self.features(signals).summary)
        return self.probe(summary[:, : self.probe.in_features])[:, 0]

    def member_logits(self, features: Features) -> Tensor:
        return self.networks(self._standard_tokens(features.tokens), features.valid)

    def _add(self, state: State, tokens: Tensor, embedded: Tensor, valid: Tensor) -> State:
        return add_to_sums(state, tokens, valid) | self.networks.update(state, embedded, valid)

    def _standard_tokens(self, tokens: Tensor) -> Tensor:
        return (tokens - self.token_mean).mul_(self.token_scale)

    def _standard_summary(self, summary: Tensor) -> Tensor:
        return (summary - self.summary_mean) * self.summary_scale
