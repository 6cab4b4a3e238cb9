"""selfknow_files.json: the files that a command wrote in a folder, and what they held."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from selfknow.errors import SelfKnowError

MANIFEST = "selfknow_files.json"
FORMAT_VERSION = 1
T = TypeVar("T")


@dataclass
class Manifest:
    """Release 0.1.0 stored `files` alone.

    Attributes:
        replaces: The earlier digest of each file that is replaced on its own. The manifest is
            written first, so after a kill such a file may still have it.
        edited: The files that a push sent with a user's edits in them.
    """

    files: list[str]
    command: str | None = None
    sha256: dict[str, str | None] = field(default_factory=dict)
    replaces: dict[str, str | None] = field(default_factory=dict)
    edited: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, command: str, digests: Mapping[str, str | None]) -> Manifest:
        return cls(sorted(digests), command, dict(sorted(digests.items())))

    def wrote(self, name: str, digest: str | None) -> bool:
        """Whether a file with this digest is as the command left it."""
        return digest is not None and digest in (self.sha256.get(name), self.replaces.get(name))

    def encode(self) -> bytes:
        stored = {key: value for key, value in asdict(self).items() if value or key == "files"}
        return json.dumps({"format_version": FORMAT_VERSION, **stored}, indent=1).encode()


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_manifest(folder: Path) -> Manifest | None:
    def build(stored: dict[str, Any]) -> Manifest:
        sha256, replaces = (dict(stored.get(key, {})) for key in ("sha256", "replaces"))
        files, edited = list(stored["files"]), list(stored.get("edited", ()))
        return Manifest(files, stored.get("command"), sha256, replaces, edited)

    path = folder / MANIFEST
    return read_versioned(path, FORMAT_VERSION, build) if path.exists() else None


def read_versioned(path: Path, newest: int, build: Callable[[dict[str, Any]], T]) -> T:
    """What `build` makes of a JSON file of ours, unless it is damaged or is a later release's."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] <= newest:
            return build(stored)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SelfKnowError(
            f"{path} is damaged, or is not selfknow's ({error!r}). Mend it, or move it away."
        ) from error
    raise SelfKnowError(f"{path} has a newer format version. Upgrade selfknow.")
