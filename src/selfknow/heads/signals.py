"""What a head reads from one pass of the backbone, and how it asks for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from selfknow.errors import SelfKnowError

# The channels of `Signals.token_confidence`.
LOG_PROB, ENTROPY, TOP_LOG_PROB, NEXT_ENTROPY = range(4)
# Some channels of `Signals.token_sources`, and how many it has.
IN_QUESTION, IN_NEITHER, REPEATED, RARITY, SOURCES = 0, 2, 3, 4, 14

_LAYER_FIELDS = ("hidden_layers", "attention_layers", "map_layers")
_BY_ROW = ("hidden_states", "row_stats", "token_confidence", "token_sources")


@dataclass(frozen=True)
class BackboneShape:
    """What a backbone has to read. `attention_layers` are those that give attention statistics."""

    width: int
    depth: int
    heads: int
    attention_layers: tuple[int, ...]

    @classmethod
    def of(cls, config: Any) -> BackboneShape:
        """From a transformers config, for a backbone that has attention in every layer."""
        text = config.get_text_config()
        depth = text.num_hidden_layers
        return cls(text.hidden_size, depth, text.num_attention_heads, tuple(range(depth)))

    def layer_at(self, depth: float) -> int:
        """The layer after which this share of the backbone has run."""
        return max(round(depth * self.depth) - 1, 0)

    def attention_near(self, layers: Iterable[int]) -> tuple[int, ...]:
        """The nearest layer with attention to each of these, without repeats."""

        def nearest(layer: int) -> int:
            return min(self.attention_layers, key=lambda other: abs(other - layer))

        return tuple(sorted(set(map(nearest, layers)))) if self.attention_layers else ()


@dataclass(frozen=True)
class QuestionMarks:
    """Token ids by which a prompt's question is found. The first two enclose a user's turn."""

    opening: tuple[int, ...]
    closing: tuple[int, ...]
    line_ends: tuple[int, ...]
    sentence_ends: tuple[int, ...]
    question_ends: tuple[int, ...]
    punctuation: tuple[int, ...] = ()

    @classmethod
    def from_dict(cls, values: Mapping[str, Sequence[int]] | None) -> QuestionMarks | None:
        return cls(**{name: tuple(ids) for name, ids in values.items()}) if values else None


@dataclass(frozen=True)
class SignalSpec:
    """Which signals to collect. Layers count from 0, and what is not named is not computed."""

    hidden_layers: tuple[int, ...] = ()
    attention_layers: tuple[int, ...] = ()
    confidence: bool = False
    last_hidden: bool = False
    map_layers: tuple[int, ...] = ()
    grid: int | None = None
    sources: QuestionMarks | None = None
    sentences: bool = False

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> SignalSpec:
        layers = {name: tuple(values.get(name, ())) for name in _LAYER_FIELDS}
        sources = QuestionMarks.from_dict(values.get("sources"))
        return cls(**{**values, **layers, "sources": sources})

    @property
    def reads_response(self) -> bool:
        """Whether any signal depends on where the response starts."""
        return bool(self.hidden_layers or self.attention_layers or self.confidence or self.sources)

    def __or__(self, other: SignalSpec) -> SignalSpec:
        if self.grid and other.grid and self.grid != other.grid:
            raise ValueError(f"One pass cannot pool to grids of {self.grid} and {other.grid}.")
        if self.sources and other.sources and self.sources != other.sources:
            raise SelfKnowError("These heads were trained under different chat templates.")
        layers: dict[str, Any] = {
            name: tuple(sorted({*getattr(self, name), *getattr(other, name)}))
            for name in _LAYER_FIELDS
        }
        return SignalSpec(
            confidence=self.confidence or other.confidence,
            last_hidden=self.last_hidden or other.last_hidden,
            grid=self.grid or other.grid,
            sources=self.sources or other.sources,
            sentences=self.sentences or other.sentences,
            **layers,
        )

    def covers(self, other: SignalSpec) -> bool:
        """Whether signals collected under this spec hold all that `other` asks for."""
        alike = other.grid in (None, self.grid) and other.sources in (None, self.sources)
        return alike and self | other == self | self


@dataclass
class Signals:
    """Signals for a batch. Whatever `spec` did not ask for is None; padding is zero.

    A *row* is a position that the response bears on: row 0 is the prompt's last token, and rows
    1 and up are the response's tokens, without a closing end token. A row never changes as the
    response grows.

    Attributes:
        spec: The layers, in the order of the layer axes below.
        rows: [batch], each sequence's number of rows: its response's length plus one.
        lengths: [batch], each sequence's number of tokens, prompt included.
        hidden_states: [batch, rows, layers, width], the outputs of `spec.hidden_layers`.
        row_stats: [batch, rows, layers, heads, 5], as `pool_attention` gives them.
        token_confidence: [batch, rows, 4]: the token's log-probability; the entropy and the top
            log-probability of the distribution that it came from (all three are 0 in row 0); and
            the entropy of the distribution over the next token.
        token_sources: [batch, rows, 14], how the token matches the question and the rest of the
            prompt. `modeling/sources.py` lists the channels.
        last_hidden: [batch, tokens, width], after the final norm, for the whole text.
        maps: [batch, layers, heads, grid, grid], the pooled attention of `spec.map_layers`.
        sentences: [batch, sentences, 2], the first row of each and one past its last. Finding them
            takes a tokenizer, so signals from token ids alone have none, whatever `spec` says.
    """

    spec: SignalSpec
    rows: Tensor
    lengths: Tensor
    hidden_states: Tensor | None = None
    row_stats: Tensor | None = None
    token_confidence: Tensor | None = None
    last_hidden: Tensor | None = None
    maps: Tensor | None = None
    token_sources: Tensor | None = None
    sentences: Tensor | None = None

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> Signals:
        return Signals(self.spec, **{name: t.to(device) for name, t in self.tensors().items()})

    def select(self, spec: SignalSpec) -> Signals:
        """Keep only what `spec` asks for."""
        if spec == self.spec:
            return self
        if not self.spec.covers(spec):
            raise ValueError(f"These signals hold {self.spec}, which lacks part of {spec}.")

        def layers(values: Tensor | None, axis: int, field: str) -> Tensor | None:
            wanted, held = getattr(spec, field), getattr(self.spec, field)
            if values is None or not wanted:
                return None
            index = torch.tensor([held.index(layer) for layer in wanted], device=values.device)
            return values.index_select(axis, index)

        return replace(
            self,
            spec=spec,
            hidden_states=layers(self.hidden_states, 2, "hidden_layers"),
            row_stats=layers(self.row_stats, 2, "attention_layers"),
            maps=layers(self.maps, 1, "map_layers"),
            token_confidence=self.token_confidence if spec.confidence else None,
            token_sources=self.token_sources if spec.sources else None,
            last_hidden=self.last_hidden if spec.last_hidden else None,
            sentences=self.sentences if spec.sentences else None,
        )

    def split(self, size: int) -> list[Signals]:
        """The signals by row, in runs of `size` rows. A short sequence has none in the last."""
        parts = {
            name: t.split(size, dim=1) for name, t in self.tensors().items() if name in _BY_ROW
        }
        return [
            Signals(
                self.spec,
                (self.rows - i * size).clamp(0, size),
                self.lengths,
                **dict(zip(parts, run, strict=True)),
            )
            for i, run in enumerate(zip(*parts.values(), strict=True))
        ]

    def unbind(self) -> list[dict[str, Tensor]]:
        """One dict of tensors a sequence, without padding. `stack` undoes this."""
        tensors, sequences = self.tensors(), []
        for i, (rows, length) in enumerate(
            zip(self.rows.tolist(), self.lengths.tolist(), strict=True)
        ):
            sizes = dict.fromkeys(_BY_ROW, rows)
            sizes["last_hidden"] = length
            sequences.append(
                {
                    name: t[i, : sizes[name]] if name in sizes else t[i]
                    for name, t in tensors.items()
                }
            )
        return sequences

    @classmethod
    def stack(cls, spec: SignalSpec, sequences: Sequence[Mapping[str, Tensor]]) -> Signals:
        def batched(parts: list[Tensor]) -> Tensor:
            return pad_sequence(parts, batch_first=True) if parts[0].ndim else torch.stack(parts)

        return cls(spec, **{name: batched([s[name] for s in sequences]) for name in sequences[0]})


def response_prefix(sequence: Mapping[str, Tensor], tokens: int) -> dict[str, Tensor]:
    """The rows of one sequence of `Signals.unbind`, as they were after `tokens` of its response."""
    dropped = sequence["rows"] - 1 - tokens
    sizes = {name: sequence[name] - dropped for name in ("rows", "lengths")}
    kept = dict.fromkeys(_BY_ROW, tokens + 1) | {"sentences": 0}
    return sizes | {name: sequence[name][:n] for name, n in kept.items() if name in sequence}
