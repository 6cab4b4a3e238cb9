import re

import pytest
import torch
from transformers import Qwen3Config

from selfknow.errors import SelfKnowError
from selfknow.heads.gnosis.head import GnosisHead
from selfknow.heads.gnosis.released import PREFIXES, from_released, released_name
from selfknow.heads.signals import BackboneShape


def config(width=40, layers=16, heads=5):
    return Qwen3Config(hidden_size=width, num_hidden_layers=layers, num_attention_heads=heads)


def as_released(head):
    return {released_name(name): tensor for name, tensor in head.state_dict().items()}


@pytest.fixture(scope="module")
def tensors():
    torch.manual_seed(0)
    return as_released(GnosisHead.for_backbone(BackboneShape.of(config())))


@pytest.mark.parametrize(
    "sizes",
    [
        {"attention": False, "positions": 7, "hidden_width": 33},
        {"hidden_width": 20, "attention_width": 50, "layer_slots": 16, "head_slots": 64},
    ],
)
def test_sizes_come_from_the_shapes(sizes):
    torch.manual_seed(0)
    original = GnosisHead.for_backbone(BackboneShape.of(config()), **sizes)
    released = as_released(original)
    assert all(name.startswith(PREFIXES) for name in released)
    head = from_released(released | {"lm_head.weight": torch.zeros(1)}, config())
    assert (head.settings, head.spec, head.training) == (original.settings, original.spec, False)
    torch.testing.assert_close(head.state_dict(), original.state_dict(), atol=0, rtol=0)


def test_sixteen_bit_files_give_a_trainable_float32_head(tensors):
    head = from_released({name: t.bfloat16() for name, t in tensors.items()}, config())
    assert {(p.dtype, p.requires_grad) for p in head.parameters()} == {(torch.float32, True)}


@pytest.mark.parametrize(
    "name", ["hid_extractor.pos", "attn_extractor.layer_emb.weight", "stop_head.g_att.1.bias"]
)
def test_a_missing_tensor_is_named(tensors, name):
    with pytest.raises(SelfKnowError, match=f"lacks {re.escape(name)}: download"):
        from_released({n: t for n, t in tensors.items() if n != name}, config())


def test_a_lost_branch_is_not_taken_for_a_hidden_only_head(tensors):
    rest = {n: t for n, t in tensors.items() if not n.startswith("attn_extractor.")}
    with pytest.raises(SelfKnowError, match=r"lacks attn_extractor\..* and \d+ more"):
        from_released(rest, config())


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("stop_head.mlp.6.weight", [2, 128]),
        ("hid_extractor.out.3.weight", [255, 384]),
        ("hid_extractor.pos", []),
        ("hid_extractor.pos", [1, 0, 192]),
        ("attn_extractor.layer_emb.weight", [2, 192]),
    ],
)
def test_a_misshapen_tensor_is_named_alone(tensors, name, shape):
    with pytest.raises(SelfKnowError) as error:
        from_released(tensors | {name: torch.zeros(shape)}, config())
    assert f"{name} (found {shape}, expected" in str(error.value)
    assert str(error.value).count("found") == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("stop_head.mlp.9.weight", r"holds stop_head\.mlp\.9\.weight"),
        ("conf_extractor.proj.weight", "has a conf_extractor branch"),
    ],
)
def test_an_extra_tensor_is_named(tensors, name, message):
    with pytest.raises(SelfKnowError, match=message):
        from_released(tensors | {name: torch.zeros(1)}, config())


@pytest.mark.parametrize(
    ("other", "culprit"),
    [({"width": 80}, "hid_extractor.norm"), ({"heads": 8}, "head_emb"), ({"layers": 4}, "attn_")],
)
def test_another_backbone_is_refused(tensors, other, culprit):
    with pytest.raises(SelfKnowError, match=f"{culprit}.*trained on"):
        from_released(tensors, config(**other))
