"""Write a file or a folder so that a kill or a full disk leaves the earlier one as it was."""

import hashlib
import logging
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from selfknow.errors import SelfKnowError

log = logging.getLogger("selfknow")

STAGING = re.compile(r"\.selfknow-[0-9a-f]{16}\.tmp")
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/[\w-]+/fd/\d+")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a free path. The file or folder made there becomes `path` if the block ends well.

    A symlink is followed, and what is replaced passes on its permissions. Whether it may be
    replaced is for the caller to say.
    """
    target = real_path(path)
    mark = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    staging = target.with_name(f".selfknow-{mark}.tmp")
    new, old, inside = staging / "new", staging / "old", real_path(".") == target
    try:
        with _locked(staging, path):
            earlier = {
                new / found.relative_to(target): found.stat()
                for found in (target, *target.rglob("*"))
                if found.exists()
            }
            yield new
            for made, status in earlier.items():
                _pass_on(status, made)
            try:
                if new.is_dir() and target.is_dir():  # no rename replaces a full folder
                    target.rename(old)
                new.replace(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)
    except OSError as error:
        raise SelfKnowError(f"Cannot write {path}: {error.strerror or error}.") from error
    if inside:
        os.chdir(target)


def write_whole(path: str | os.PathLike[str], parts: Iterable[bytes]) -> None:
    with replacing(path) as staged, staged.open("wb") as file:
        file.writelines(parts)


def check_writable(path: Path) -> None:
    """Refuse, before long work, a place that cannot be written or is protected."""
    target = real_path(path)
    parent = next(folder for folder in (*target.parents, target) if folder.exists())
    if not parent.is_dir():
        raise SelfKnowError(f"Cannot write {path}: {parent} is a file.")
    for place in (parent, target):
        if place.exists() and not os.access(place, os.W_OK):
            raise SelfKnowError(f"Cannot write {path}: {place} is read-only.")


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device, or standard output, even if that leads to a file."""
    if not path.exists() or path.is_dir():
        return False
    if not path.is_file() or _DESCRIPTOR.fullmatch(os.path.abspath(path)):
        return True
    return path.is_symlink() and is_stream(path.parent / path.readlink())


def real_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def file_digest(path: Path) -> str | None:
    """The SHA-256 of a file; None if there is no file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def free_name(path: Path, ending: str) -> Path:
    """`path` with `ending`, and a number before that if the name is taken."""
    names = (Path(f"{path}{f'.{n}' if n > 1 else ''}{ending}") for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def back_up(path: Path) -> None:
    """Move aside an output that was stored without a digest, since it may hold a user's edits."""
    if (path := real_path(path)).exists():
        backup = path.rename(free_name(path, ".bak"))
        log.warning("An older selfknow wrote %s. It is kept as %s.", path, backup.name)


def take_lock(lock: FileLock, path: str | os.PathLike[str]) -> None:
    """Refuse a second run that would write `path`."""
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise SelfKnowError(
            f"Another run is writing {path}. Wait for it, or choose another --out."
        ) from None


@contextmanager
def _locked(staging: Path, path: str | os.PathLike[str]) -> Iterator[None]:
    """Hold the staging folder, which is empty at the start and gone at the end."""

    def clear() -> None:
        for left in (staging / "new", staging / "old"):
            shutil.rmtree(left, ignore_errors=True)
            with suppress(OSError):
                left.unlink()

    staging.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(staging / "lock")
    take_lock(lock, path)
    try:
        clear()  # what a killed run left
        yield
    finally:
        clear()
        lock.release()
        with suppress(OSError):
            (staging / "lock").unlink(missing_ok=True)
            staging.rmdir()


def _pass_on(earlier: os.stat_result, path: Path) -> None:
    if path.exists() and path.is_dir() == stat.S_ISDIR(earlier.st_mode):
        with suppress(OSError, AttributeError):  # not every user may, and Windows cannot
            os.chown(path, -1, earlier.st_gid)
            os.chown(path, earlier.st_uid, -1)
        with suppress(OSError):  # some file systems have no permissions
            path.chmod(stat.S_IMODE(earlier.st_mode))
