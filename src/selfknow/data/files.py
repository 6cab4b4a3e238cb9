"""Write a file so that a kill or a full disk leaves the earlier one as it was."""

from __future__ import annotations

import hashlib
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from selfknow.errors import SelfKnowError


def write_whole(path: str | os.PathLike[str], parts: Iterable[bytes]) -> None:
    target = Path(path).expanduser()
    if target.is_dir():
        raise SelfKnowError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        with target.open("wb") as stream:
            stream.writelines(parts)
        return
    target = target.resolve()
    mark = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    partial = target.with_name(f".{mark}.{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(parts)
        partial.replace(target)
    except OSError as error:
        raise SelfKnowError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()
    for left in target.parent.glob(f".{mark}.*.tmp"):  # by a run that was killed
        left.unlink(missing_ok=True)
