"""The Gnosis head: a hidden branch, an optional attention branch, and their fusion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from selfknow.errors import SelfKnowError
from selfknow.heads.base import Head
from selfknow.heads.gnosis.attention_branch import AttentionBranch
from selfknow.heads.gnosis.fusion import Fusion
from selfknow.heads.gnosis.hidden_branch import HiddenBranch
from selfknow.heads.signals import BackboneShape, Signals, SignalSpec

GRID = 256
POSITIONS = 192
DESCRIPTOR_WIDTH = 256


def tapped_layers(depth: int) -> tuple[int, ...]:
    """The layers whose attention the head reads: every fifth."""
    return tuple(range(4, depth, 5))


class GnosisHead(Head):
    """Scores a whole text, with no knowledge of where the response starts.

    Args:
        hidden_size: The backbone's width.
        map_layers: The layers whose attention maps are read. With none, there is no attention
            branch.
        head_slots: Rows of the head embedding: at least the backbone's number of query heads.
        layer_slots: Rows of the layer embedding: at least, and by default, one a tapped layer.
        grid: The side of a pooled map.
        positions: How many positions the hidden states are averaged to.
        hidden_width: The width of the hidden branch's descriptor.
        attention_width: The width of the attention branch's descriptor.
    """

    kind = "gnosis"

    def __init__(
        self,
        *,
        hidden_size: int,
        map_layers: Sequence[int] = (),
        head_slots: int = 0,
        layer_slots: int | None = None,
        grid: int = GRID,
        positions: int = POSITIONS,
        hidden_width: int = DESCRIPTOR_WIDTH,
        attention_width: int = DESCRIPTOR_WIDTH,
    ) -> None:
        super().__init__()
        layer_slots = len(map_layers) if layer_slots is None else layer_slots
        self.settings = {
            "hidden_size": hidden_size,
            "map_layers": list(map_layers),
            "head_slots": head_slots,
            "layer_slots": layer_slots,
            "grid": grid,
            "positions": positions,
            "hidden_width": hidden_width,
            "attention_width": attention_width,
        }
        least = dict.fromkeys(("hidden_size", "positions", "hidden_width", "attention_width"), 1)
        if map_layers:
            least |= {"grid": 2, "head_slots": 1, "layer_slots": len(map_layers)}
        for name, bound in least.items():
            if not isinstance(value := self.settings[name], int) or value < bound:
                raise SelfKnowError(
                    f"The Gnosis head's {name} must be an integer from {bound} up, not {value!r}."
                )

        self.spec = SignalSpec(
            last_hidden=True, map_layers=tuple(map_layers), grid=grid if map_layers else None
        )
        self.hidden = HiddenBranch(hidden_size, positions, hidden_width)
        self.attention = (
            AttentionBranch(layer_slots, head_slots, attention_width) if map_layers else None
        )
        widths = {"attention": attention_width} if map_layers else {}
        self.fusion = Fusion(widths | {"hidden": hidden_width})
        for part in self.children():
            part.float()  # transformers builds models with the backbone's dtype as the default

    @classmethod
    def for_backbone(cls, shape: BackboneShape, attention: bool = True, **settings: Any) -> Self:
        """An untrained head. `settings` go to the constructor."""
        own: dict[str, Any] = {"hidden_size": shape.width}
        if attention:
            if not (layers := shape.attention_near(tapped_layers(shape.depth))):
                raise SelfKnowError(
                    "The Gnosis attention branch reads every fifth layer, and this backbone has "
                    f"only {len(shape.attention_layers)} with attention. Use the hidden branch "
                    "alone (--head gnosis-hidden), or a deeper backbone."
                )
            own |= {"map_layers": layers, "head_slots": shape.heads}
        return cls(**own | settings)

    def forward(self, signals: Signals) -> Tensor:
        signals = signals.select(self.spec)
        with torch.autocast(self.hidden.positions.device.type, enabled=False):
            descriptors = {"hidden": self.hidden(signals.last_hidden, signals.lengths)}
            if self.attention is not None:
                descriptors["attention"] = self.attention(signals.maps)
            return self.fusion(descriptors)
