import pytest
import torch

from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.signals import SOURCES, BackboneShape, QuestionMarks, Signals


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


@pytest.mark.parametrize("attention_layers", [(), (0, 1, 2, 3)])
@pytest.mark.parametrize("marks", [None, vars(QuestionMarks((1,), (2,), (), (), ()))])
@torch.no_grad()
def test_rows_may_come_in_any_pieces_and_the_state_never_grows(attention_layers, marks):
    torch.manual_seed(0)
    shape = BackboneShape(16, 4, 2, attention_layers)
    head = CorrectnessHead.for_backbone(shape, parameters=5000, question_marks=marks).eval()
    sizes = {"hidden_states": (len(head.spec.hidden_layers), 16), "token_confidence": (4,)}
    if marks:
        sizes["token_sources"] = (SOURCES,)
    if attention_layers:
        sizes["row_stats"] = (len(head.spec.attention_layers), 2, 5)
    responses = [{name: torch.rand(40, *size) for name, size in sizes.items()} for _ in range(2)]

    def between(starts, ends):
        rows = [
            {name: values[start:end] for name, values in response.items()}
            | {"rows": torch.tensor(end - start), "lengths": torch.tensor(end)}
            for response, start, end in zip(responses, starts, ends, strict=True)
        ]
        return Signals.stack(head.spec, rows)

    state, seen = head.start(2), (0, 0)
    shapes = {name: values.shape for name, values in state.items()}
    for ends in [(1, 3), (2, 3), (19, 4), (40, 27)]:
        state, seen = head.update(state, between(seen, ends)), ends
        torch.testing.assert_close(head.read(state), head(between((0, 0), ends)))
        assert {name: values.shape for name, values in state.items()} == shapes
