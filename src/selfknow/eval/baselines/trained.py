"""Trained scorers that read the shared pass: a linear probe, and another checkpoint's head."""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional as F

from selfknow.engines.readings import Reader, version_of
from selfknow.errors import SelfKnowError
from selfknow.eval.baselines.training_free import response_mean
from selfknow.heads.correctness import CorrectnessHead, probe_layer
from selfknow.heads.signals import BackboneShape, Signals, SignalSpec
from selfknow.modeling.config import SelfKnowConfig, config_in
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.head_file import read_head, read_released_head
from selfknow.modeling.pretrained import check_not_stale, read_config, shape_difference
from selfknow.modeling.shipped import locate
from selfknow.modeling.wrapper import SelfKnowMixin


def probe_spec(shape: BackboneShape) -> SignalSpec:
    return SignalSpec(hidden_layers=(probe_layer(shape),))


def probe_features(signals: Signals) -> Tensor:
    """[batch, width]: the response's mean state, from signals under `probe_spec`."""
    assert signals.hidden_states is not None
    states = signals.hidden_states[:, :, 0].float()
    return response_mean(F.rms_norm(states, states.shape[-1:], eps=1e-6), signals.rows)


def linear_probe(shape: BackboneShape, weight: Tensor, bias: Tensor) -> Reader:
    def read(signals: Signals) -> Tensor:
        return probe_features(signals).cpu() @ weight + bias

    return Reader(probe_spec(shape), read, version_of([weight, bias]))


def checkpoint_probe(model: SelfKnowMixin) -> Reader | None:
    """The probe inside the model's head, if it has one."""
    head = model.correctness_head
    if not isinstance(head, CorrectnessHead):
        return None
    return Reader(
        head.spec, head.probe_logits, version_of(head.state_dict().values(), head.settings)
    )


def other_head(path: str, model: SelfKnowMixin) -> Reader:
    """The `p_correct` of the checkpoint at `path`, whose backbone is not loaded a second time."""
    path = locate(path)
    config = read_config(path, {})
    stored = config_in(config, path)
    differs = shape_difference(config, model.config.to_dict())
    if stored and not differs:
        check_not_stale(path, stored, model.weights_source)
        tensor = stored.backbone.difference(model.weights_source)
        differs = tensor and f"they differ in {tensor}"
    if differs:
        raise SelfKnowError(
            f"The head in {path} belongs to another backbone than --model: {differs}."
        )
    if stored is None:
        head, block = read_released_head(path, model.config, {}), SelfKnowConfig()
    else:
        head, block = read_head(path, stored, {}) if stored.head else None, stored
    if head is None:
        raise SelfKnowError(f"{path} has no correctness head to compare.")
    ready = head.to(Decoder(model).device).eval()
    weights = head.state_dict().values()
    version = version_of(weights, head.settings, *block.calibrators)
    return Reader(head.spec, lambda rows: block.adapted(block.calibrator(ready(rows))), version)
