"""The head against values that the original Gnosis code gave, on a stock eager backbone."""

import json
import runpy
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel

from selfknow.heads.gnosis.map_statistics import map_statistics
from selfknow.heads.gnosis.released import from_released
from selfknow.heads.signals import Signals

FORMAT = Path(__file__).resolve().parents[4] / "shared" / "gnosis-format"
CASES = [("qwen3", n) for n in (7, 61, 256, 300, 1000)] + [("gpt_oss", n) for n in (7, 61, 300)]
TOLERANCES = {  # absolute, relative
    "probability": (5e-5, 0),
    "logit": (2e-4, 0),
    "last_hidden_first8": (5e-5, 0),
    "hidden_descriptor_first8": (5e-5, 0),
    "attention_descriptor_first8": (3e-4, 0),
    "first_map_last_row_first8": (1e-5, 0),
    "first_map_statistics": (2e-3, 1e-3),
}

pytestmark = pytest.mark.skipif(not FORMAT.is_dir(), reason="../shared/gnosis-format is absent")


@cache
def load(family):
    script = runpy.run_path(str(FORMAT / "make_checkpoint.py"))
    golden = json.loads((FORMAT / f"{family}.json").read_text())
    tensors = {n: torch.from_numpy(script["fill"](n, s)) for n, s in golden["tensors"].items()}
    config = AutoConfig.for_model(**golden["config"])
    backbone = AutoModel.from_config(config, attn_implementation="eager").eval()
    backbone.load_state_dict({name: tensors[f"model.{name}"] for name in backbone.state_dict()})
    cases = {case.pop("length"): case for case in golden["cases"]}
    return backbone, from_released(tensors, config), script["token_ids"], cases


@torch.no_grad()
def measure(family, length):
    backbone, head, token_ids, _ = load(family)
    ids = torch.tensor([token_ids(length, backbone.config.vocab_size)])
    output = backbone(ids, output_attentions=True)
    lengths = torch.tensor([length])
    signals = Signals(head.spec, lengths, lengths, last_hidden=output.last_hidden_state)
    found = {"last_hidden_first8": output.last_hidden_state[0, -1, :8]}
    if head.spec.map_layers:
        pooled = [F.adaptive_avg_pool2d(output.attentions[i], 256) for i in head.spec.map_layers]
        signals.maps = torch.stack(pooled, dim=1)
        found["first_map_last_row_first8"] = signals.maps[0, 0, 0, -1, :8]
        found["first_map_statistics"] = map_statistics(signals.maps[0, 0])[0]

    def keep_descriptors(_, inputs):
        found.update({f"{branch}_descriptor_first8": d[0, :8] for branch, d in inputs[0].items()})

    with head.fusion.register_forward_pre_hook(keep_descriptors):
        logit = head(signals)[0]
    return found | {"logit": logit, "probability": logit.sigmoid()}


@pytest.mark.parametrize(("family", "length"), CASES)
def test_golden_values(family, length):
    found, expected = measure(family, length), load(family)[-1][length]
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        atol, rtol = TOLERANCES[name]
        torch.testing.assert_close(
            {name: found[name]}, {name: torch.tensor(value)}, atol=atol, rtol=rtol
        )
