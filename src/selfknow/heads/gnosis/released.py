"""Reads the head out of a checkpoint in the layout that the Gnosis authors released."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import mode
from typing import Any

import torch
from torch import Tensor

from selfknow.errors import SelfKnowError
from selfknow.heads.gnosis.head import DESCRIPTOR_WIDTH, POSITIONS, GnosisHead, tapped_layers
from selfknow.heads.signals import BackboneShape

PREFIXES = ("attn_extractor.", "hid_extractor.", "stop_head.", "conf_extractor.")


def _under(ours: str, theirs: str, names: Mapping[str, str]) -> dict[str, str]:
    return {f"{ours}.{key}": f"{theirs}.{value}" for key, value in names.items()}


def _name_table() -> dict[str, str]:
    """Our name for each layer or bare parameter, and its name in the released files."""
    set_block = {
        "query": "mha.q",
        "key": "mha.k",
        "value": "mha.v",
        "output": "mha.o",
        "attention_norm": "ln1",
        "feed_forward.up": "ff.0",
        "feed_forward.down": "ff.3",
        "output_norm": "ln2",
    }
    readout = {
        "readout.seeds": "pma.S",
        **_under("readout.block", "pma.mab", set_block),
        **_under("readout.descriptor", "out", {"up": "0", "down": "3"}),
    }

    hidden = {
        "norm": "norm",
        "project": "proj",
        "path_logits": "gate",
        "squeeze": "se1d.0",
        "excite": "se1d.2",
        "positions": "pos",
    }
    for i in range(3):
        hidden |= _under(f"paths.{i}", f"dw{i + 1}", {"conv": "0", "norm": "1"})
        hidden |= _under(f"blocks.{i}", f"sab.layers.{i}", set_block)

    attention = {
        "encoder.stem": "cnn_stem.0",
        "encoder.stem_norm": "cnn_stem.1",
        "encoder.squeeze": "se.fc.0",
        "encoder.excite": "se.fc.2",
        "encoder.project": "proj_per_map",
        "layer_embedding": "layer_emb",
        "head_embedding": "head_emb",
    }
    down_block = {
        "reduce": "conv1",
        "reduce_norm": "gn1",
        "refine": "conv2",
        "refine_norm": "gn2",
        "skip": "shortcut.0",
        "skip_norm": "shortcut.1",
    }
    for i in range(2):
        attention |= _under(f"encoder.blocks.{i}", f"cnn_body.{i}", down_block)
    for i in range(6):
        for layer, offset in {"heads": 0, "layers": 2, "channels": 4, "norm": 5}.items():
            attention[f"rounds.{i}.{layer}"] = f"grid_processor.{6 * i + offset}"

    fusion = {
        **_under("gates.attention", "g_att", {"norm": "0", "logit": "1"}),
        **_under("gates.hidden", "g_hid", {"norm": "0", "logit": "1"}),
        "norm": "ln",
        "feed_forward.up": "mlp.0",
        "feed_forward.down": "mlp.3",
        "logit": "mlp.6",
    }
    return (
        _under("hidden", "hid_extractor", hidden | readout)
        | _under("attention", "attn_extractor", attention | readout)
        | _under("fusion", "stop_head", fusion)
    )


_NAMES = _name_table()


def released_name(name: str) -> str:
    """What the released files call one of `GnosisHead`'s parameters."""
    layer, _, parameter = name.rpartition(".")
    return _NAMES.get(name) or f"{_NAMES[layer]}.{parameter}"


def from_released(tensors: Mapping[str, Tensor], config: Any) -> GnosisHead:
    """The head that `tensors` hold, in float32 and in evaluation mode.

    Args:
        tensors: By released name. Those outside `PREFIXES` are the backbone's, and are ignored.
        config: The backbone's transformers config.
    """
    tensors = {name: tensor for name, tensor in tensors.items() if name.startswith(PREFIXES)}
    if confidence := [name for name in tensors if name.startswith("conf_extractor.")]:
        raise SelfKnowError(
            f"This Gnosis checkpoint has a conf_extractor branch ({_some(confidence)}), which is "
            "not supported. Use a checkpoint trained without it, as the released ones are, or "
            "train a new head with `selfknow train`."
        )
    with torch.device("meta"):
        head = _sized_for(tensors, BackboneShape.of(config))
    empty = head.state_dict()
    _check(tensors, {released_name(name): tensor.shape for name, tensor in empty.items()})
    weights = {name: tensors[released_name(name)].to(torch.float32, copy=True) for name in empty}
    head.load_state_dict(weights, assign=True)
    return head.eval()


def _sized_for(tensors: Mapping[str, Tensor], shape: BackboneShape) -> GnosisHead:
    """A head with the free sizes that the tensors show. `_check` reports those that show none."""

    def size(names: Sequence[str], default: int, axis: int = 0) -> int:
        # The commonest size wins, so that the error names the odd tensor and not its neighbours.
        shapes = [tensors[name].shape for name in names if name in tensors]
        return mode([s[axis] for s in shapes if len(s) > axis and s[axis]] or [default])

    def width(branch: str, gate: str) -> int:
        names = [f"{branch}.out.3.weight", f"{branch}.out.3.bias", f"stop_head.{gate}.0.weight"]
        return size(names, DESCRIPTOR_WIDTH)

    settings = {
        "positions": size(["hid_extractor.pos"], POSITIONS, axis=1),
        "hidden_width": width("hid_extractor", "g_hid"),
    }
    attention = any(name.startswith(("attn_extractor.", "stop_head.g_att.")) for name in tensors)
    if attention:
        layers, heads = len(tapped_layers(shape.depth)), shape.heads
        if not layers:
            raise SelfKnowError(
                "This Gnosis checkpoint has an attention branch (attn_extractor), which reads "
                "every fifth layer, but its backbone has fewer than five. Load the head with the "
                "backbone and config.json that it was trained on."
            )
        settings |= {
            "attention_width": width("attn_extractor", "g_att"),
            "layer_slots": max(layers, size(["attn_extractor.layer_emb.weight"], layers)),
            "head_slots": max(heads, size(["attn_extractor.head_emb.weight"], heads)),
        }
    return GnosisHead.for_backbone(shape, attention, **settings)


def _check(tensors: Mapping[str, Tensor], shapes: Mapping[str, torch.Size]) -> None:
    problems = []
    if missing := [name for name in shapes if name not in tensors]:
        problems.append(
            f"It lacks {_some(missing)}: download the checkpoint again, with all of its shards."
        )
    if unexpected := [name for name in tensors if name not in shapes]:
        problems.append(
            f"It holds {_some(unexpected)}, which the released layout does not have: use a "
            "checkpoint from the unmodified Gnosis code."
        )
    if misshapen := [
        f"{name} (found {list(tensors[name].shape)}, expected {list(shape)})"
        for name, shape in shapes.items()
        if name in tensors and tensors[name].shape != shape
    ]:
        problems.append(
            f"The shape is wrong for {_some(misshapen)}: check that the head was trained on this "
            "backbone, or download the checkpoint again."
        )
    if problems:
        raise SelfKnowError(" ".join(["This Gnosis head cannot be loaded.", *problems]))


def _some(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
