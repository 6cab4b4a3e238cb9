import pytest
import torch

from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.signals import BackboneShape


@pytest.mark.parametrize(
    ("width", "layers", "heads"),
    [
        (32, 1, 2),
        (64, 10, 4),
        (576, 30, 9),
        (960, 32, 15),
        (1024, 28, 16),
        (2880, 24, 64),
        (4096, 36, 32),
        (8192, 80, 64),
    ],
)
def test_size_and_taps_are_bounded_on_any_backbone(width, layers, heads):
    with torch.device("meta"):
        head = CorrectnessHead.for_backbone(
            BackboneShape(width, layers, heads, tuple(range(layers)))
        )
    assert 4e6 <= sum(p.numel() for p in head.parameters()) <= 6e6
    assert len(head.spec.hidden_layers) <= 3
    assert len(head.spec.attention_layers) <= 8
    assert head.settings["probe_layer"] + 1 == pytest.approx(layers * 2 / 3, abs=0.5)
