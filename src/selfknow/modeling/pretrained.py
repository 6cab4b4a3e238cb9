"""Open any checkpoint as one of our classes: plain, full, light or in the Gnosis layout."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import CONFIG_MAPPING, AutoConfig, PreTrainedConfig
from transformers.utils import CONFIG_NAME, is_flash_attn_2_available
from transformers.utils.quantization_config import Mxfp4Config

from selfknow.chat.prompts import gnosis_settings
from selfknow.errors import MissingPackageError, SelfKnowError
from selfknow.modeling.adapters import ADAPTER_CONFIG, find_adapters, merge_adapter
from selfknow.modeling.config import Backbone, SelfKnowConfig, config_in
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.fingerprint import first_difference, take_fingerprint
from selfknow.modeling.head_file import find_file, read_head, read_released_head

_HUB_KEYS = ("cache_dir", "force_download", "local_files_only", "token", "revision", "subfolder")
_DTYPE_KEYS = ("dtype", "torch_dtype")
_SHAPE_KEYS = ("model_type", "hidden_size", "num_hidden_layers", "num_attention_heads")
MERGE_FIRST = (
    "Merge the adapter into its base model with PEFT's `merge_and_unload`, save that and its "
    "tokenizer to a new folder, and use that folder."
)


def hub_arguments(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: kwargs[key] for key in _HUB_KEYS if kwargs.get(key)}


def read_config(source: str, hub: Mapping[str, Any]) -> dict[str, Any]:
    """A folder's or repository's config.json, as stored."""
    folder = Path(source)
    inside = folder / hub.get("subfolder", "")
    if folder.exists() and not (inside / CONFIG_NAME).is_file():
        if (inside / ADAPTER_CONFIG).is_file():
            raise SelfKnowError(f"{source} holds a LoRA adapter and no model. {MERGE_FIRST}")
        raise SelfKnowError(f"{source} is not a model folder: it has no {CONFIG_NAME}.")
    if not folder.exists() and (source.startswith((".", "/", "~")) or source.count("/") > 1):
        raise SelfKnowError(f"The model folder {source} does not exist.")
    try:
        return PreTrainedConfig.get_config_dict(source, **hub)[0]
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise SelfKnowError(f"Cannot open the model {source}: {reason}") from error


def open_pretrained(
    stock_load: Callable[..., Any], source: str, kwargs: dict[str, Any], takes_flash: bool = False
) -> Any:
    """Load the backbone with the stock `from_pretrained`, check it, and attach the head.

    The head is loaded apart from the backbone, so that it stays float32 and unquantised, and so
    that a missing tensor is an error and never a random value. `with_head=False` is for callers
    who will replace the head, and so need not care whether it still fits its backbone.
    `with_adapters=False`, which needs that too, is for callers who merge them themselves.
    `trainable=True` is for those who will train some.
    """
    hub = hub_arguments(kwargs)
    stored = read_config(source, hub)
    block = config_in(stored, source)
    weights, weights_hub = source, hub
    moved, with_head = kwargs.pop("backbone", None), kwargs.pop("with_head", True)
    with_adapters = kwargs.pop("with_adapters", True)
    folders = find_adapters(source, block.backbone, hub) if block and with_adapters else []
    if block and not block.backbone.bundled:
        if moved:
            block.backbone = replace(block.backbone, id=_name_of(str(moved)), revision=None)
        weights = block.backbone.id
        # The checkpoint's revision and subfolder mean nothing in the backbone's repository.
        kwargs.update(revision=block.backbone.revision, subfolder="")
        kwargs.pop("_commit_hash", None)
        kwargs.pop("adapter_kwargs", None)  # where PEFT is installed, it holds that revision too
        weights_hub = hub_arguments(kwargs)
        _check_backbone(stored, block, weights, weights_hub, source)

    wants_info = kwargs.pop("output_loading_info", False)
    model, info = _load_backbone(
        stock_load, weights, _with_defaults(kwargs, stored, block, takes_flash)
    )
    model.weights_source = Backbone(
        _name_of(weights), commit_of(weights, weights_hub), take_fingerprint(model)
    )
    if block:
        _apply_adapters(model, block.backbone, folders, source)
    loaded = model.weights_source
    if block is None:
        block = SelfKnowConfig(replace(loaded))
        if head := read_released_head(source, model.config, hub):
            block.tasks = gnosis_settings()
    elif block.head and with_head:
        if tensor := block.backbone.difference(loaded):
            raise _other_backbone(source, weights, f"the weights differ in {tensor}")
        head = read_head(source, block, hub)
        if loaded.adapters:  # as they came out in this precision
            block.backbone.fingerprint = loaded.fingerprint
    else:
        head, block = None, block.without_head(replace(loaded))
    model.selfknow = block
    model.set_head(head)
    decoder = Decoder(model)
    if decoder.device.type != "cpu" or "flash" not in model.config._attn_implementation:
        _ = decoder.traits  # refuses a model that cannot work. Flash attention waits for its GPU
    return (model, info) if wants_info else model


def auto_config(source: str, hub: Mapping[str, Any]) -> Any:
    family = read_config(source, hub).get("model_type")
    if family not in CONFIG_MAPPING:
        raise SelfKnowError(
            f"{source} is of the family {family!r}, which this transformers does not have. "
            "Upgrade transformers: a model's own remote code is never run."
        )
    try:
        return AutoConfig.from_pretrained(source, trust_remote_code=False, **hub)
    except Exception as error:  # its checks raise errors of several libraries
        raise SelfKnowError(f"transformers cannot read the config of {source}: {error}") from error


def backbone_config(backbone: Backbone) -> Any:
    """The backbone's config as published, untouched by how it happens to be loaded."""
    return AutoConfig.from_pretrained(backbone.id, revision=backbone.revision)


def cpu_dtype(stored: Mapping[str, Any]) -> torch.dtype:
    """bfloat16 for 16-bit weights, if the processor has instructions for it: it is slow without."""
    configs = stored, stored.get("text_config") or {}
    small = any(str(c.get(key)).endswith("float16") for c in configs for key in _DTYPE_KEYS)
    # Older releases of torch, under which an export may run, do not list them.
    has: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    fast = any(has.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.bfloat16 if small and fast else torch.float32


def _with_defaults(
    kwargs: dict[str, Any],
    stored: Mapping[str, Any],
    block: SelfKnowConfig | None,
    takes_flash: bool,
) -> dict[str, Any]:
    on_gpu = torch.accelerator.is_available() and str(kwargs.get("device_map")) != "cpu"
    dtype = kwargs.get("dtype") or kwargs.pop("torch_dtype", None)
    if dtype is None and not on_gpu:
        exact = block is not None and block.backbone.needs_float32
        kwargs["dtype"] = torch.float32 if exact else cpu_dtype(stored)
    elif dtype is not None:
        kwargs["dtype"] = dtype
    unpacks = kwargs.pop("trainable", False) or not on_gpu  # MXFP4 has only a GPU's forward pass
    if unpacks and (stored.get("quantization_config") or {}).get("quant_method") == "mxfp4":
        kwargs.setdefault("quantization_config", Mxfp4Config(dequantize=True))

    asked = kwargs.get("attn_implementation")
    asked = asked or getattr(kwargs.get("config"), "_attn_implementation", None)
    if asked == "flash_attention_2" and not is_flash_attn_2_available():
        raise MissingPackageError(
            "flash-attn", "Flash attention (on a CUDA GPU)", "--no-build-isolation"
        )
    if dtype in (None, "auto"):
        dtype = stored.get("dtype") or stored.get("torch_dtype")
    flash_fits = (
        on_gpu
        and kwargs.get("device_map") is not None
        and str(dtype).endswith("float16")
        and takes_flash
    )
    if asked is None and flash_fits and is_flash_attn_2_available():
        kwargs["attn_implementation"] = "flash_attention_2"
    return {**kwargs, "use_safetensors": True, "output_loading_info": True}


def _load_backbone(stock_load: Callable[..., Any], weights: str, kwargs: dict[str, Any]) -> Any:
    try:
        model, info = stock_load(weights, **kwargs)
    except (OSError, SafetensorError) as error:
        raise SelfKnowError(
            f"Cannot read the weights of {weights} (safetensors only): {error}"
        ) from error
    except (ValueError, ImportError, RuntimeError) as error:  # a setting or shape it cannot use
        raise SelfKnowError(f"transformers cannot load {weights}: {error}") from error
    if missing := sorted(info["missing_keys"]):
        raise SelfKnowError(
            f"{weights} lacks {len(missing)} of the backbone's tensors, such as {missing[0]}. "
            "Copy or download it again."
        )
    return model, info


def _apply_adapters(model: Any, backbone: Backbone, folders: list[Path], source: str) -> None:
    model.weights_source.merged = backbone.merged
    if tensor := first_difference(backbone.base_fingerprint, model.weights_source.fingerprint):
        raise SelfKnowError(
            f"The adapters in {source} were trained on another backbone than the one in "
            f"{model.weights_source.id}: the weights differ in {tensor}."
        )
    for adapter, folder in zip(backbone.adapters, folders, strict=False):
        merge_adapter(model, adapter.stage, folder, adapter.dtype)


def _check_backbone(
    stored: Mapping[str, Any],
    block: SelfKnowConfig,
    weights: str,
    hub: Mapping[str, Any],
    source: str,
) -> None:
    try:
        found = read_config(weights, hub)
    except SelfKnowError as error:
        raise SelfKnowError(
            f"{source} holds no weights of its own, and its backbone is out of reach. {error} "
            "If it has moved, pass backbone=PATH, or change selfknow.backbone.id in config.json."
        ) from error
    if difference := shape_difference(stored, found):
        raise _other_backbone(source, weights, difference)
    if block.head and (other := config_in(found, weights)):
        check_not_stale(source, block, other.backbone)


def shape_difference(expected: Mapping[str, Any], found: Mapping[str, Any]) -> str | None:
    """What tells two stored configs' text decoders apart."""
    ours, theirs = (config.get("text_config") or config for config in (expected, found))
    key = next((k for k in _SHAPE_KEYS if k in ours and ours[k] != theirs.get(k, ours[k])), None)
    return key and f"{key} is {theirs[key]}, not {ours[key]}"


def check_not_stale(source: str, block: SelfKnowConfig, backbone: Backbone) -> None:
    """Refuse the head of `block` for weights that have been updated since it was trained."""
    if later := backbone.stages[len(block.backbone.stages) :]:
        raise SelfKnowError(
            f"The head in {source} is stale: the model has since been through "
            f"{', '.join(later)}. Train a new head on it with `selfknow train`."
        )


def _other_backbone(source: str, weights: str, difference: str) -> SelfKnowError:
    return SelfKnowError(
        f"The head in {source} was trained on another backbone than the one in {weights}: "
        f"{difference}. Use the original backbone, or train a new head with `selfknow train`."
    )


def _name_of(source: str) -> str:
    return str(Path(source).resolve()) if Path(source).is_dir() else source


def commit_of(source: str, hub: Mapping[str, Any]) -> str | None:
    """The Hub commit that was loaded, which names its folder in the cache."""
    if Path(source).is_dir():
        return None
    config = find_file(source, CONFIG_NAME, hub)
    return Path(config).parent.name if config and not hub.get("subfolder") else hub.get("revision")
