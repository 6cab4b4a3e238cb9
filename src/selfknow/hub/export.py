"""The export command: a checkpoint that brings its own code and model card."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers.quantizers import AutoQuantizationConfig
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from selfknow.engines.readings import head_reader
from selfknow.errors import SelfKnowError
from selfknow.hub.card import write_card
from selfknow.hub.names import is_on_hub, public_name, without_paths
from selfknow.hub.options import ExportOptions
from selfknow.hub.remote_code import ENTRY, PIPELINE, flatten
from selfknow.hub.results import read_metrics
from selfknow.jobs.folders import check_checkpoint, new_checkpoint
from selfknow.modeling import loading
from selfknow.modeling.config import SelfKnowConfig, config_in
from selfknow.modeling.pipeline import TASK
from selfknow.modeling.pretrained import MERGE_FIRST, hub_arguments, read_config
from selfknow.modeling.shipped import locate
from selfknow.modeling.wrapper import SelfKnowMixin
from selfknow.modeling.writer import write_light


def export(options: ExportOptions) -> Path:
    out = Path(options.required("out")).expanduser()
    check_checkpoint(out, "export")
    source, hub = (
        locate(options.model, options.revision),
        hub_arguments({"revision": options.revision}),
    )
    stored = read_config(source, hub)
    _check_source(source, config_in(stored, source), out, options.light)
    test, measured_head = read_metrics(options.metrics) if options.metrics else (None, None)
    tokenizer = loading.load_tokenizer(options.model, revision=options.revision)
    model = _load(source, stored, hub, options.light)
    if getattr(model, "peft_config", None) and not options.light:  # it would be saved alone
        raise SelfKnowError(
            f"{model.weights_source.id} holds a LoRA adapter beside its weights, and a full export "
            f"cannot carry that. {MERGE_FIRST} A head that was trained on it exports with --light."
        )
    if model.selfknow.tuned is None:
        model.require_head()
    if measured_head is not None and measured_head != head_reader(model).version:
        raise SelfKnowError(
            f"The metrics in {options.metrics} were measured with another head, or another "
            "calibration of it. Run `selfknow evaluate` on this checkpoint."
        )
    config = model.selfknow
    config.results = _publishable(config.results | ({"test": test} if test else {}))
    if config.tuned:
        config.tuned.training = _publishable(config.tuned.training)
        config.tuned.results = _publishable(config.tuned.results)
    _settle_backbone(model, options.light)

    with new_checkpoint(out, "export") as folder:
        if options.light:
            write_light(model, folder)
        else:
            model.save_pretrained(folder)
            _write_index(folder)
        tokenizer.save_pretrained(folder)
        _write_code(model, folder)
        write_card(model, tokenizer, folder, name=out.resolve().name, light=options.light)
    return out


def _check_source(source: str, config: SelfKnowConfig | None, out: Path, light: bool) -> None:
    """Refuse to write over the model or its backbone with less than they hold."""
    weights = config.backbone.id if config and not config.backbone.bundled else source
    in_place = Path(source).resolve() == out.resolve()
    if Path(weights).resolve() == out.resolve() and out.exists() and (light or not in_place):
        raise SelfKnowError(
            f"{out} holds the backbone's weights, and this export would replace them. Choose "
            "another --out."
        )
    if in_place and config and config.backbone.adapters and not light:
        raise SelfKnowError(
            f"{out} holds adapters, which a full export there would merge and delete. Choose "
            "another --out."
        )


def _load(source: str, stored: dict[str, Any], hub: dict[str, Any], light: bool) -> SelfKnowMixin:
    """On the CPU and in the stored dtype; for a full export, dequantised."""
    config = config_in(stored, source) or SelfKnowConfig()
    dtype = torch.float32 if config.backbone.needs_float32 else "auto"
    if not (quantised := stored.get("quantization_config")):
        return loading.load_model(source, dtype=dtype, **hub)
    try:
        # MXFP4 and FP8 are dequantised as they load, and bitsandbytes afterwards.
        quantisation = AutoQuantizationConfig.from_dict(quantised)
        if hasattr(quantisation, "dequantize"):
            quantisation.dequantize = True
            hub["quantization_config"] = quantisation
        model = loading.load_model(source, dtype=dtype, **hub)
        if not light and getattr(model, "hf_quantizer", None):
            model.dequantize()
    except SelfKnowError:
        raise
    except (NotImplementedError, ImportError, ValueError) as error:
        raise SelfKnowError(
            f"Cannot unpack the {quantised.get('quant_method')} weights of {source}: {error} "
            "Install what they need; or, if they cannot be dequantised, use --light."
        ) from error
    return model


def _settle_backbone(model: SelfKnowMixin, light: bool) -> None:
    """Decide which backbone the export names."""
    config, loaded = model.selfknow, model.weights_source
    backbone = config.backbone if config.backbone.bundled else loaded
    if not light:
        backbone = replace(backbone, id=public_name(backbone))
    elif backbone.merged:  # the published weights lack what was merged into these
        backbone = loaded
    elif is_on_hub(backbone):
        model.weights_source = backbone
    config.backbone = replace(config.backbone, id=backbone.id, revision=backbone.revision)


def _publishable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _publishable(inner) for key, inner in value.items()}
    return without_paths(value) if isinstance(value, str) else value


def _write_index(folder: Path) -> None:
    """Without an index, vLLM takes every safetensors file for the backbone's, the head's too."""
    if (weights := folder / SAFE_WEIGHTS_NAME).is_file():
        with safe_open(weights, framework="pt") as file:
            index = {"metadata": {}, "weight_map": dict.fromkeys(file.keys(), weights.name)}
        (folder / SAFE_WEIGHTS_INDEX_NAME).write_text(json.dumps(index, indent=2) + "\n")


def _write_code(model: SelfKnowMixin, folder: Path) -> None:
    class_name = type(model).__name__
    for name, text in flatten().items():
        (folder / name).write_text(text, encoding="utf-8")
    config = json.loads((folder / CONFIG_NAME).read_bytes())
    config["architectures"] = [model.stock_class.__name__]  # by which vLLM chooses its own
    config["auto_map"] = {"AutoModelForCausalLM": f"{ENTRY}.{class_name}"}
    if model.correctness_head is not None:
        config["custom_pipelines"] = {TASK: PIPELINE}
    (folder / CONFIG_NAME).write_text(json.dumps(config, indent=2) + "\n")
