"""Put a certificate and a refit into a checkpoint, or a copy of it, and leave all else be."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from transformers.utils import CONFIG_NAME

from selfknow.errors import SelfKnowError
from selfknow.hub.card import CARD, rename_in_card, restate_certificate
from selfknow.jobs.files import check_writable, file_digest
from selfknow.jobs.folders import check_checkpoint, new_checkpoint, write_files
from selfknow.jobs.manifest import MANIFEST, read_manifest
from selfknow.modeling.config import SelfKnowConfig
from selfknow.modeling.head_file import HEAD_FILE, find_file
from selfknow.modeling.pretrained import hub_arguments, read_config
from selfknow.modeling.shipped import SHIPPED, PathOrId, locate
from selfknow.modeling.wrapper import SelfKnowMixin
from selfknow.modeling.writer import write_light

_PACKAGE = SHIPPED.parent.resolve()


class CertificateWriter:
    """Where a checkpoint is read and written. Made before long work, it refuses a bad place early.

    Files are copied, not saved from the loaded model, whose dtype may differ from the stored one.
    """

    def __init__(self, model: PathOrId, revision: str | None, out: PathOrId, adapts: bool) -> None:
        self._source = locate(model, revision)
        self._hub = hub_arguments({"revision": revision})
        folder = Path(self._source).resolve()
        self.out = Path(self._source if out is None else out).expanduser()
        target = self.out.resolve()
        self.in_place = target == folder and folder.is_dir()
        if out is None and not self.in_place and self._source.startswith((".", "/")):
            read_config(self._source, {})  # says that the folder is missing
        if target.is_relative_to(_PACKAGE):
            raise SelfKnowError(
                "The shipped heads and the rest of the selfknow package are never written to. "
                "Give --out a folder of your own for the checkpoint."
            )
        if out is None and not self.in_place:
            raise SelfKnowError(f"{model} is not a local folder. Give --out a folder to write.")

        config = read_config(self._source, self._hub)
        stored = config.get("selfknow")
        if adapts and stored and "auto_map" in config and "adaptation" not in stored:
            raise SelfKnowError(
                f"{model} is an export whose own code cannot apply a refit. Run `selfknow export` "
                "on it, and adapt the new one."
            )
        self._ours = stored is not None
        read_manifest(folder)  # a bad one is refused before any work
        if not self.in_place:
            if stored and SelfKnowConfig.from_dict(stored, self._source).backbone.id == str(target):
                raise SelfKnowError(f"{out} holds the backbone's weights. Choose another --out.")
            check_checkpoint(self.out, "calibrate")
        elif not self._ours or (folder / CONFIG_NAME).is_symlink():  # as in the Hub's cache
            raise SelfKnowError(
                f"{model} is not a checkpoint folder that selfknow wrote. If it has a head, give "
                "--out a folder to write; if not, train one with `selfknow train`."
            )
        else:
            check_writable(folder / CONFIG_NAME)
        self._state = self._digest()

    def write(self, model: SelfKnowMixin, tokenizer: Any) -> None:
        """Store the certificate of `model`, which was loaded from this checkpoint."""
        if self._digest() != self._state:
            raise SelfKnowError(
                f"{self._source} changed during the run, so nothing was written. Run it again."
            )
        if self.in_place:
            write_files(self.out, _amended(self.out, model.selfknow), read_manifest(self.out))
            return
        files = self._files()
        with new_checkpoint(self.out, "calibrate") as folder:
            for name, path in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / name)
            if not self._ours:  # a released Gnosis checkpoint
                write_light(model, folder)
            if not (folder / "tokenizer_config.json").exists():
                tokenizer.save_pretrained(folder)
            for name, content in _amended(folder, model.selfknow, self.out.resolve().name).items():
                (folder / name).write_bytes(content)

    def _files(self) -> dict[str, str | Path]:
        """What makes up the checkpoint: the files of its manifest, or else those at its top."""
        if not self._ours:
            return {}
        folder = Path(self._source)
        if not folder.is_dir():
            folder = Path(snapshot_download(self._source, **self._hub))
        if manifest := read_manifest(folder):
            listed = set(manifest.files)
        else:
            listed = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
        found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
        return {n: p for n, p in found.items() if n in listed - {MANIFEST} and p.is_file()}

    def _digest(self) -> list[str | None]:
        """Changes if the head is trained again, which a certificate must not outlive."""
        paths = (find_file(self._source, name, self._hub) for name in (CONFIG_NAME, HEAD_FILE))
        return [file_digest(Path(path)) for path in paths if path]


def _amended(folder: Path, block: SelfKnowConfig, name: str | None = None) -> dict[str, bytes]:
    """The new content of each file that states the certificate. `name` is that of a copy."""
    config = json.loads((folder / CONFIG_NAME).read_bytes())
    stored, values = config["selfknow"], block.to_dict()
    certificate = stored["certificate"] = values["certificate"]
    if adapted := block.results.get("adapted"):
        stored.update({name: values[name] for name in ("format_version", "adaptation")})
        stored.setdefault("results", {})["adapted"] = adapted
    if certificate and stored["format_version"] == 1:  # all that such an export's code can read
        del certificate["familiar_up_to"]
        for settings in certificate["tasks"].values():
            del settings["reply_format"]
    texts = {CONFIG_NAME: json.dumps(config, indent=2) + "\n"}
    if (folder / CARD).is_file():
        card = (folder / CARD).read_bytes().decode(errors="surrogateescape")
        if (restated := restate_certificate(card, block)) is not None:
            texts[CARD] = rename_in_card(restated, name) if name else restated
    return {file: text.encode(errors="surrogateescape") for file, text in texts.items()}
