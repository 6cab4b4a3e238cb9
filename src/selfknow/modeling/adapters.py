"""Merge LoRA adapters, stored in PEFT's format, into a backbone. PEFT itself is not needed."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from selfknow.errors import SelfKnowError
from selfknow.modeling.config import Adapter, Backbone
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.fingerprint import is_plain, take_fingerprint
from selfknow.modeling.head_file import find_file

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_DOWN = re.compile(r"(?:.*?\.)?(layers\.\d+\..+)\.lora_A\.weight")
_VARIANTS = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "lora_bias")


class Delta(NamedTuple):
    """One projection's change, which is `up @ down`."""

    down: Tensor
    up: Tensor


def read_deltas(folder: Path) -> dict[str, Delta]:
    """By the projection's name within the decoder, such as `layers.0.mlp.up_proj`."""
    try:
        config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
        tensors = load_file(folder / ADAPTER_WEIGHTS)
        scale = config["lora_alpha"] / config["r"]
        deltas = {
            found[1]: Delta(down.float(), scale * tensors[name.replace("_A.", "_B.")].float())
            for name, down in tensors.items()
            if (found := _DOWN.fullmatch(name))
        }
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise SelfKnowError(f"Cannot read the adapter in {folder} ({error!r}).") from error
    if not deltas or any(config.get(variant) for variant in _VARIANTS):
        raise SelfKnowError(f"The adapter in {folder} is not a plain LoRA of decoder layers.")
    return deltas


@torch.no_grad()
def merge_adapter(model: Any, stage: str, folder: Path, dtype: str | None = None) -> None:
    """Add the adapter to the weights, and to what the model records of them.

    `dtype` is the precision of the backbone on which it was trained; by default, the model's.
    """
    before = model.weights_source
    chance = torch.Generator().manual_seed(len(before.adapters))
    for name, delta in sorted(read_deltas(folder).items()):
        try:
            weight = Decoder(model).module.get_submodule(name).weight
        except AttributeError as error:
            raise SelfKnowError(f"The adapter in {folder} is for another model: {error}") from error
        if not is_plain(weight):
            raise SelfKnowError(
                "Adapters cannot be merged into quantised or offloaded weights. Run "
                "`selfknow export`, which merges them, and load the export that way."
            )
        if weight.shape != (len(delta.up), delta.down.shape[1]):
            raise SelfKnowError(f"The adapter in {folder} is for another model: {name} differs.")
        exact = weight.float() + delta.up.to(weight.device) @ delta.down.to(weight.device)
        weight.copy_(_round_unbiased(exact, weight.dtype, chance))
    adapter = Adapter(stage, checksum(folder), dtype or str(model.dtype).removeprefix("torch."))
    model.weights_source = replace(
        before,
        fingerprint=take_fingerprint(model),
        adapters=[*before.adapters, adapter],
        base_fingerprint=before.base_fingerprint or before.fingerprint,
    )
    model.adapter_folders = [*model.adapter_folders, folder]


def _round_unbiased(exact: Tensor, dtype: torch.dtype, chance: torch.Generator) -> Tensor:
    """Round up or down by chance, so that the expected result is `exact`.

    Rounding to the nearest would erase every change under half a 16-bit step, which is most of
    what reinforcement learns.
    """
    if dtype.itemsize > 2:
        return exact
    step = round(torch.finfo(dtype).eps / torch.finfo(torch.float32).eps)  # in float32's last bits
    # A draw for each row and each column is cheap, and is the same on every device.
    rows, columns = (
        torch.randint(step, [n], generator=chance, dtype=torch.int32, device="cpu").to(exact.device)
        for n in exact.shape
    )
    draws = (rows[:, None] + columns).bitwise_and_(step - 1)
    return draws.add_(exact.view(torch.int32)).bitwise_and_(-step).view(torch.float32)


def find_adapters(source: str, backbone: Backbone, hub: Mapping[str, Any]) -> list[Path]:
    """The local folder of each of a checkpoint's adapters, checked against its config."""
    folders = []
    for index, adapter in enumerate(backbone.adapters):
        place = subfolder(index, adapter)
        paths = [find_file(source, f"{place}/{n}", hub) for n in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)]
        folder = Path(paths[0]).parent if paths[0] and paths[1] else None
        if folder is None or checksum(folder) != adapter.sha256:
            raise SelfKnowError(
                f"The adapter {place} of {source} is missing, damaged or replaced. Copy or "
                "download the checkpoint again."
            )
        folders.append(folder)
    return folders


def write_adapters(model: Any, checkpoint: Path) -> None:
    """Adapters go in subfolders: at the root, the Auto classes would return the stock model."""
    pairs = zip(model.weights_source.adapters, model.adapter_folders, strict=True)
    for index, (adapter, folder) in enumerate(pairs):
        copy_adapter(folder, checkpoint / subfolder(index, adapter))


def copy_adapter(source: Path, target: Path) -> None:
    target.mkdir(parents=True)
    for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
        shutil.copyfile(source / name, target / name)


def subfolder(index: int, adapter: Adapter) -> str:
    return f"adapters/{index + 1}-{adapter.stage}"


def checksum(folder: Path) -> str:
    with (folder / ADAPTER_WEIGHTS).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
