"""Read and write a head's weights: ours in head.safetensors, Gnosis's among the backbone's."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from selfknow.errors import SelfKnowError
from selfknow.heads.base import Head
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.gnosis.head import GnosisHead
from selfknow.heads.gnosis.released import PREFIXES, from_released
from selfknow.heads.signals import SignalSpec
from selfknow.modeling.config import SelfKnowConfig

HEAD_FILE = "head.safetensors"
_KINDS: dict[str, type[Head]] = {head.kind: head for head in (CorrectnessHead, GnosisHead)}
_RESTORE = "Copy or download the checkpoint again, or retrain it with `selfknow train`."


def describe_head(head: Head) -> dict[str, Any]:
    return {"kind": head.kind, "settings": head.settings, "signals": asdict(head.spec)}


def write_head(head: Head, block: SelfKnowConfig, folder: Path) -> None:
    """Each tensor is float32, or float16 where that holds the very same values."""
    tensors = {}
    for name, tensor in head.state_dict().items():
        tensor = tensor.detach().cpu().contiguous()
        exact = tensor.dtype == torch.float32 and torch.equal(tensor.half().float(), tensor)
        tensors[name] = tensor.half() if exact and block.results.get("rounded") else tensor
    notes = {"backbone": _digest(block), "trained_on": " ".join(sorted(block.trained_on))}
    save_file(tensors, folder / HEAD_FILE, metadata={"format": "pt", **notes})


def read_head(source: str, block: SelfKnowConfig, hub: Mapping[str, Any]) -> Head:
    """The head that `block` describes. This also fills in `block.trained_on`."""
    assert block.head is not None
    kind = block.head.get("kind")
    if kind not in _KINDS:
        raise SelfKnowError(f"{source} has a head of unknown kind {kind!r}. Upgrade selfknow.")
    path = find_file(source, HEAD_FILE, hub)
    if path is None:
        raise SelfKnowError(f"{source} lacks its head, {HEAD_FILE}. {_RESTORE}")
    with _opened(path) as file:
        notes = file.metadata() or {}
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    block.trained_on = frozenset(notes.get("trained_on", "").split())
    if notes.get("backbone", _digest(block)) != _digest(block):
        raise SelfKnowError(
            f"The {HEAD_FILE} in {source} was trained on another backbone than "
            f"{block.backbone.id}, which its config.json names. {_RESTORE}"
        )
    with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random state
        try:
            head = _KINDS[kind](**block.head["settings"])
            if SignalSpec.from_dict(block.head["signals"]) != head.spec:
                raise KeyError("they do not give the stored signals")
        except (TypeError, KeyError, ValueError) as error:
            raise SelfKnowError(
                f"The head's settings in {source} are damaged ({error}). {_RESTORE}"
            ) from error
    _check_tensors(head.state_dict(), tensors, source)
    head.load_state_dict(tensors)
    return head


def read_released_head(source: str, config: Any, hub: Mapping[str, Any]) -> Head | None:
    """The head of a checkpoint in the Gnosis authors' layout, or None for a plain backbone."""
    shards = {SAFE_WEIGHTS_NAME}
    if index := find_file(source, SAFE_WEIGHTS_INDEX_NAME, hub):
        places = json.loads(Path(index).read_bytes())["weight_map"]
        shards = {shard for name, shard in places.items() if name.startswith(tuple(PREFIXES))}
    tensors = {}
    for shard in sorted(shards):
        if path := find_file(source, shard, hub):
            with _opened(path) as file:
                names = [name for name in file.keys() if name.startswith(tuple(PREFIXES))]  # noqa: SIM118
                tensors.update({name: file.get_tensor(name) for name in names})
    with torch.random.fork_rng(devices=[]):
        return from_released(tensors, config) if tensors else None


def find_file(source: str, name: str, hub: Mapping[str, Any]) -> str | None:
    """The local path of a file in a folder or a Hub repository, if it has one of that name."""
    return cached_file(source, name, _raise_exceptions_for_missing_entries=False, **hub)


def _digest(block: SelfKnowConfig) -> str:
    return hashlib.sha256(
        json.dumps(block.backbone.fingerprint, sort_keys=True).encode()
    ).hexdigest()


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        with safe_open(path, framework="pt") as file:
            yield file
    except SafetensorError as error:
        raise SelfKnowError(f"{path} is damaged or cut short ({error}). {_RESTORE}") from error


def _check_tensors(wanted: Mapping[str, Tensor], found: Mapping[str, Tensor], source: str) -> None:
    for name in sorted(wanted.keys() | found.keys()):
        if name not in found:
            problem = "is missing"
        elif name not in wanted:
            problem = "is not part of this head"
        elif found[name].shape != wanted[name].shape:
            problem = f"has shape {list(found[name].shape)}, not {list(wanted[name].shape)}"
        elif not found[name].isfinite().all():
            problem = "holds NaN or infinity"
        else:
            continue
        raise SelfKnowError(f"The head tensor {name} in {source} {problem}. {_RESTORE}")
