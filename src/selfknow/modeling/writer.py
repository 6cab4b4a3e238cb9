"""The one checkpoint writer: a folder appears whole or not at all, and replaces only our own."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from selfknow.errors import SelfKnowError
from selfknow.modeling.adapters import write_adapters
from selfknow.modeling.head_file import write_head
from selfknow.modeling.pretrained import backbone_config
from selfknow.modeling.wrapper import SelfKnowMixin

MANIFEST = "selfknow_files.json"
FORMAT_VERSION = 1  # of that file


def read_manifest(folder: Path) -> list[str]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format_version"] <= FORMAT_VERSION:
            return list(manifest["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise SelfKnowError(
            f"{path} is damaged ({error}). Write the checkpoint again, to a new folder."
        ) from error
    raise SelfKnowError(f"{path} has a newer format version. Upgrade selfknow.")


def check_destination(out: Path) -> None:
    """Refuse a path that holds anything but a checkpoint that this writer made."""
    if not out.exists():
        return
    if not out.is_dir():
        raise SelfKnowError(f"{out} is a file, and a checkpoint is a folder. Choose another --out.")
    try:
        ours = {MANIFEST, *read_manifest(out)}
    except FileNotFoundError:
        ours = set()
    if foreign := sorted(set(_files_in(out)) - ours):
        raise SelfKnowError(
            f"{out} holds files that are not part of a selfknow checkpoint, such as {foreign[0]}. "
            "Choose a new or empty folder for --out."
        )


@contextmanager
def new_checkpoint(out: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `out` if the block ends without an error."""
    out = out.resolve()
    check_destination(out)
    staging, old, marker = (out.with_name(f".{out.name}.{end}") for end in ("new", "old", "lock"))
    out.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(marker)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise SelfKnowError(f"Another run is writing {out}. Choose another --out.") from None
    try:
        shutil.rmtree(staging, ignore_errors=True)  # which a killed run may have left
        staging.mkdir()
        yield staging
        manifest = {"format_version": FORMAT_VERSION, "files": sorted(_files_in(staging))}
        (staging / MANIFEST).write_text(json.dumps(manifest, indent=1))
        for weights in staging.rglob("*.safetensors"):  # written for their owner's eyes only
            shutil.copymode(staging / MANIFEST, weights)
        check_destination(out)
        _swap(staging, out, old)
    except SafetensorError as error:  # how safetensors reports a full disk
        raise SelfKnowError(f"Cannot write {out}: {error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()
        marker.unlink(missing_ok=True)


def replace_files(folder: Path, texts: Mapping[str, str]) -> None:
    """Change a few text files of a checkpoint. None is replaced until all have been written."""
    drafts = {name: folder / f".{name}.new" for name in texts}
    try:
        for name, draft in drafts.items():
            draft.write_text(texts[name], encoding="utf-8", errors="surrogateescape")
            shutil.copymode(folder / name, draft)
        for name, draft in drafts.items():
            draft.replace(folder / name)
    except OSError as error:
        raise SelfKnowError(f"Cannot write in {folder}: {error.strerror}.") from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def write_light(model: SelfKnowMixin, folder: Path) -> None:
    """Write the head, the adapters and a config that names the backbone in place of its weights."""
    source = model.weights_source
    backbone = replace(model.selfknow.backbone, id=source.id, revision=source.revision)
    block = replace(model.selfknow, backbone=replace(backbone, bundled=False))
    config: Any = backbone_config(source)
    config.__dict__.pop("auto_map", None)
    config.architectures = [type(model).__name__]
    config.selfknow = block.to_dict()
    config.save_pretrained(folder)
    write_adapters(model, folder)
    if block.head:
        write_head(model.require_head(), block, folder)


def _swap(staging: Path, out: Path, old: Path) -> None:
    inside = Path.cwd() == out
    if out.exists():
        shutil.rmtree(old, ignore_errors=True)
        out.rename(old)
    staging.rename(out)
    if inside:
        os.chdir(out)
    shutil.rmtree(old, ignore_errors=True)


def _files_in(folder: Path) -> Iterator[str]:
    return (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
