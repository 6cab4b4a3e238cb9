"""Signals on disk, so that the backbone runs once however often a head is fitted."""

from __future__ import annotations

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from uuid import uuid4

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from selfknow.engines.resumable import text_key
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.heads.signals import SOURCES, BackboneShape, Signals, SignalSpec, response_prefix
from selfknow.jobs.files import replacing

log = logging.getLogger("selfknow")
CACHE_FOLDER = "signals-v1"
_OWN_FILES = "[0-9a-f]" * 32 + ".safetensors"


class SignalCache:
    """One safetensors file a batch, with tensors named `key/field` in the backbone's dtype.

    Files that hold more than `spec` asks for serve too.
    """

    def __init__(self, work: Path, spec: SignalSpec) -> None:
        self.spec = spec
        self._folder = work / CACHE_FOLDER
        self._places: dict[str, tuple[Path, SignalSpec, list[str]]] = {}
        self.refresh()

    def __contains__(self, key: str, /) -> bool:
        return key in self._places

    def refresh(self) -> None:
        for path in sorted(self._folder.glob(_OWN_FILES)):
            try:
                self._index(path)
            except SafetensorError:
                log.warning("The cache file %s is damaged; its rows will be redone.", path)
                path.unlink(missing_ok=True)

    def add(self, keys: Sequence[str], signals: Signals) -> None:
        tensors = {
            f"{key}/{name}": tensor.contiguous()
            for key, sequence in zip(keys, signals.to("cpu").unbind(), strict=True)
            for name, tensor in sequence.items()
        }
        path = self._folder / f"{uuid4().hex}.safetensors"
        try:
            with replacing(path) as staged:
                save_file(tensors, staged, metadata={"spec": json.dumps(asdict(signals.spec))})
        except SafetensorError as error:
            raise SelfKnowError(
                f"Cannot write the signal cache in {self._folder} ({error}). Free some space and "
                "run the command again, or add --cache none."
            ) from error
        self._index(path)

    def get(self, key: str, spec: SignalSpec, tokens: int | None = None) -> dict[str, Tensor]:
        """One sequence of `Signals.unbind`, with only what `spec` asks for, up to `tokens`."""
        path, held, names = self._places[key]
        with safe_open(path, framework="pt") as file:  # mapped, so only what is used is read
            sequence = {name: file.get_tensor(f"{key}/{name}") for name in names}
        if tokens is not None:
            sequence = response_prefix(sequence, tokens)
        return Signals(held, **{k: t[None] for k, t in sequence.items()}).select(spec).unbind()[0]

    def _index(self, path: Path) -> None:
        with safe_open(path, framework="pt") as file:
            held = SignalSpec.from_dict(json.loads(file.metadata()["spec"]))
            entries = [name.split("/") for name in file.keys()]  # noqa: SIM118
        if held.covers(self.spec):
            names = sorted({name for _, name in entries})
            self._places.update({key: (path, held, names) for key, _ in entries})


def announce_size(runner: Runner, rows: Sequence[Row], cache: SignalCache, work: Path) -> None:
    """Say how much disk the rows yet to be cached will take, and refuse what cannot fit."""
    model, size, certain = runner.model, 0, True
    for row in rows:
        prompt = len(row.request.prompt_ids)
        if not row.answered:
            settings = row.request.settings
            response, certain = settings.max_new_tokens + settings.answer_tokens, False
        elif text_key(runner, row) in cache:
            continue
        else:
            response = len(runner.text(row).ids) - prompt
        size += _cache_bytes(
            cache.spec, runner.decoder.shape, model.dtype.itemsize, response + 1, prompt + response
        )
    free = shutil.disk_usage(work).free
    amount = f"{'about' if certain else 'at most'} {_in_units(size)} of disk"
    if size > free and certain:
        raise SelfKnowError(
            f"The signal cache would take {amount}, and {work} has {_in_units(free)} free. Choose "
            "another --work-dir, or run the backbone in the training loop with --cache none."
        )
    log.log(
        logging.WARNING if size > free else logging.INFO,
        "The signal cache will take %s in %s (%s free). --cache none takes none.",
        amount,
        work,
        _in_units(free),
    )


def _in_units(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _cache_bytes(
    spec: SignalSpec, shape: BackboneShape, itemsize: int, rows: int, tokens: int
) -> int:
    """The size of one text's signals, with `rows` as in `Signals` and `tokens` in all."""
    states = rows * len(spec.hidden_layers) + tokens * spec.last_hidden
    per_head = rows * len(spec.attention_layers) * 5 + len(spec.map_layers) * (spec.grid or 0) ** 2
    floats = per_head * shape.heads + rows * (4 * spec.confidence + SOURCES * bool(spec.sources))
    return states * shape.width * itemsize + floats * 4
