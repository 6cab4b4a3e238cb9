import json
import math

import pytest
import torch
from torch.nn import functional as F
from transformers import GPT2Config, LlamaConfig

from selfknow.errors import SelfKnowError
from selfknow.heads.gnosis import attention_branch, hidden_branch
from selfknow.heads.gnosis.head import GnosisHead
from selfknow.heads.gnosis.map_statistics import map_statistics
from selfknow.heads.signals import BackboneShape, Signals, SignalSpec


def config(layers=10):
    return LlamaConfig(hidden_size=24, num_hidden_layers=layers, num_attention_heads=3)


def small_head(attention=True):
    torch.manual_seed(0)
    return GnosisHead.for_backbone(
        BackboneShape.of(config()), attention, grid=8, positions=12
    ).eval()


def batch(head, lengths):
    generator = torch.Generator().manual_seed(1)
    lengths = torch.tensor(lengths)
    hidden = torch.randn(len(lengths), int(lengths.max()), 24, generator=generator)
    maps = (3 * torch.randn(len(lengths), 2, 3, 8, 8, generator=generator)).softmax(-1).tril()
    maps = maps if head.spec.map_layers else None
    return Signals(head.spec, lengths, lengths, last_hidden=hidden, maps=maps)


def test_it_asks_for_every_fifth_layer_or_for_none():
    both = GnosisHead.for_backbone(BackboneShape.of(config(19)))
    assert both.spec == SignalSpec(last_hidden=True, map_layers=(4, 9, 14), grid=256)
    assert GnosisHead.for_backbone(BackboneShape.of(config(2)), attention=False).spec == SignalSpec(
        last_hidden=True
    )
    other_names = GPT2Config(n_embd=8, n_layer=5, n_head=2)
    assert GnosisHead.for_backbone(BackboneShape.of(other_names)).spec.map_layers == (4,)


def test_attention_needs_five_layers():
    with pytest.raises(SelfKnowError, match=r"only 4 with attention\. Use the hidden branch alone"):
        GnosisHead.for_backbone(BackboneShape.of(config(4)))


@pytest.mark.parametrize("setting", [{"grid": 1}, {"positions": "9"}, {"layer_slots": 1}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(SelfKnowError, match=next(iter(setting))):
        GnosisHead.for_backbone(BackboneShape.of(config()), **setting)


@pytest.mark.parametrize("attention", [True, False])
def test_settings_rebuild_the_head_from_json(attention):
    head = small_head(attention)
    copy = GnosisHead(**json.loads(json.dumps(head.settings))).eval()
    copy.load_state_dict(head.state_dict())
    assert (copy.spec, copy.settings) == (head.spec, head.settings)
    assert torch.equal(copy(batch(head, [5])), head(batch(head, [5])))


@pytest.mark.parametrize("length", [1, 7, 192, 193, 1000])
def test_cells_are_those_of_adaptive_pooling(length):
    x = torch.randn(3, length, generator=torch.Generator().manual_seed(0))
    pooled = x @ hidden_branch.cell_weights(length, 192, x.device).T
    torch.testing.assert_close(pooled, F.adaptive_avg_pool1d(x, 192))


def test_padding_and_neighbours_do_not_move_a_score():
    head = small_head()
    signals = batch(head, [1, 40, 7])
    signals.last_hidden[0, 1:] = math.nan
    alone = torch.cat([head(Signals.stack(head.spec, [one])) for one in signals.unbind()])
    torch.testing.assert_close(head(signals), alone)
    assert len(alone.unique()) == 3


def test_a_failed_row_stays_nan_and_spoils_no_other():
    head = small_head()
    signals = batch(head, [5, 5, 5])
    signals.last_hidden[0, 2, 0] = signals.maps[1, 0, 0, 0, 0] = math.nan
    assert head(signals).isnan().tolist() == [True, True, False]


def test_it_picks_its_layers_out_of_wider_signals():
    head = small_head()
    signals = batch(head, [5])
    expected = head(signals)
    signals.spec |= SignalSpec(map_layers=(0,))
    signals.maps = torch.cat([torch.ones(1, 1, 3, 8, 8), signals.maps], dim=1)
    assert torch.equal(head(signals), expected)


def test_it_computes_in_float32_whatever_surrounds_it():
    torch.set_default_dtype(torch.bfloat16)
    try:
        head = small_head().to(torch.float16)
    finally:
        torch.set_default_dtype(torch.float32)
    signals = batch(head, [9, 30])
    signals.last_hidden, signals.maps = signals.last_hidden.bfloat16(), signals.maps.half()
    with torch.autocast("cpu", torch.bfloat16):
        found = head(signals)
    signals.last_hidden, signals.maps = signals.last_hidden.float(), signals.maps.float()
    assert found.dtype == torch.float32
    assert torch.equal(found, head(signals))


def test_working_in_parts_changes_neither_scores_nor_gradients(monkeypatch):
    def run():
        head, sizes = small_head(), []
        head.attention.encoder.register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
        logits = head(batch(head, [9, 30]))
        return max(sizes), [logits, *torch.autograd.grad(logits.sum(), list(head.parameters()))]

    most, whole = run()
    monkeypatch.setattr(attention_branch, "CELLS_AT_ONCE_ON_CPU", 5 * 8 * 8)
    monkeypatch.setattr(hidden_branch, "TOKENS_AT_ONCE", 4)
    bounded, parts = run()
    assert (most, bounded) == (12, 5)
    torch.testing.assert_close(parts, whole)


def test_training_keeps_no_activations_of_the_cnn():
    branch, kept = small_head().attention.train(), []
    maps = torch.rand(6, 32, 32, generator=torch.Generator().manual_seed(0))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda _: None):
        assert branch.encode(maps).requires_grad
    assert sum(kept) <= maps.numel()


@pytest.mark.parametrize("attention", [True, False])
def test_it_learns_and_every_parameter_takes_part(attention):
    head = small_head(attention).train()
    signals, labels = batch(head, [4, 9, 20, 13]), torch.tensor([0.0, 1, 1, 0])
    optimizer = torch.optim.AdamW(head.parameters(), lr=3e-4)
    for _ in range(15):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(head(signals), labels).backward()
        optimizer.step()
    assert all(p.grad is not None for p in head.parameters())
    assert F.binary_cross_entropy_with_logits(head.eval()(signals), labels) < 0.2


def test_statistics_of_a_map_that_attends_to_itself():
    found = map_statistics(torch.eye(32)[None])[0]
    variance = float(torch.linspace(0, 1, 32).var(correction=0))
    assert found[0] == pytest.approx(math.log(17), abs=1e-4)
    assert found[1:5].sum() == pytest.approx(1)
    expected = [0, 0, 0, 0, 1, 1, 1, 0, 0.5, 0.5, variance, variance, variance, 0, 0.5, 1, 1, 1]
    assert found[5:].tolist() == pytest.approx(expected, abs=1e-4)


def test_statistics_stay_finite_when_a_sink_takes_all_the_mass():
    assert map_statistics(torch.zeros(1, 7, 7)).isfinite().all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_agrees_with_the_cpu():
    head = small_head()
    signals = batch(head, [3, 50])
    expected = head(signals)
    found = head.cuda()(signals.to("cuda"))
    found.sum().backward()
    torch.testing.assert_close(found.cpu(), expected, atol=2e-3, rtol=0)
