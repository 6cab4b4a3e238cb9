"""Write checkpoints and folders of results, over nothing but a command's own untouched output."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from safetensors import SafetensorError

from selfknow.errors import SelfKnowError
from selfknow.jobs.files import (
    STAGING,
    back_up,
    check_writable,
    file_digest,
    real_path,
    replacing,
)
from selfknow.jobs.manifest import MANIFEST, Manifest, content_digest, read_manifest

_ELSEWHERE = "Choose another --out, or move it away."


def check_checkpoint(out: Path, command: str, inputs: Iterable[Path] = ()) -> None:
    """Refuse a folder that holds anything but what `command` wrote, or holds one of its inputs."""
    check_writable(out)
    if not out.exists():
        return
    if not out.is_dir():
        raise SelfKnowError(f"{out} is a file, and a checkpoint is a folder. Choose another --out.")
    manifest = read_manifest(out) or Manifest([])
    listed = {MANIFEST, *manifest.files}
    listed |= {folder.as_posix() for name in listed for folder in Path(name).parents}
    if foreign := sorted(set(_entries(out)) - listed):
        raise SelfKnowError(
            f"{out} holds files that are not part of a selfknow checkpoint, such as {foreign[0]}. "
            "Choose a new or empty folder for --out."
        )
    if manifest.command:
        check_untouched(out, command, manifest, manifest.files)
    elif manifest.files and command.split()[0] not in (authors := _authors(out, manifest)):
        raise other_command(out, authors[0], command)
    for source in inputs:
        if real_path(source).is_relative_to(real_path(out)):
            raise SelfKnowError(f"Writing {out} would replace the input {source}. {_ELSEWHERE}")


@contextmanager
def new_checkpoint(out: Path, command: str) -> Iterator[Path]:
    """Yield an empty folder, which becomes `out` if the block ends without an error."""
    with replacing(out) as folder:
        folder.mkdir()
        try:
            yield folder
        except SafetensorError as error:  # how safetensors reports a full disk
            raise SelfKnowError(f"Cannot write {out}: {error}") from error
        digests = {n: digest for n in _entries(folder) if (digest := file_digest(folder / n))}
        (folder / MANIFEST).write_bytes(Manifest.of(command, digests).encode())
        for weights in folder.rglob("*.safetensors"):  # written for their owner's eyes only
            shutil.copymode(folder / MANIFEST, weights)
        check_checkpoint(out, command)  # the user may have been there in the meantime
        if (earlier := read_manifest(out)) and not earlier.command:
            back_up(out)


def check_untouched(folder: Path, command: str, manifest: Manifest, names: Iterable[str]) -> None:
    """Refuse, of these files, any that `command` did not write or that has changed since."""
    if manifest.command not in (None, command):
        raise other_command(folder, manifest.command, command)
    for name in names:
        path = folder / name
        if not os.path.lexists(path) or manifest.wrote(name, file_digest(path)):
            continue
        if name in manifest.files:
            raise edited(path)
        if not path.is_file() or path.stat().st_size:
            raise not_ours(path)


def write_files(
    folder: Path,
    files: Mapping[str, bytes],
    manifest: Manifest | None,
    when_staged: Callable[[], None] = lambda: None,
) -> None:
    """Replace some files of a folder, and record them. None is replaced until all are staged.

    A file that holds a user's edits stays marked as edited.
    """
    if manifest and manifest.command:
        for name in filter(files.__contains__, manifest.files):
            before = file_digest(folder / name)
            own = manifest.wrote(name, before)
            if own or before is None or name not in manifest.sha256:
                manifest.sha256[name] = content_digest(files[name])
                manifest.replaces[name] = before if own else None
        files = {**files, MANIFEST: manifest.encode()}  # the last in is the first out
    with ExitStack() as stack:
        for name, content in files.items():
            stack.enter_context(replacing(folder / name)).write_bytes(content)
        when_staged()


def _authors(folder: Path, manifest: Manifest) -> list[str]:
    """The commands that could have written a checkpoint whose manifest names none."""
    try:
        block = json.loads((folder / "config.json").read_bytes())["selfknow"]
        author = "train" if block["head"] else block["tuned"]["method"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SelfKnowError(f"Cannot tell what {folder} holds ({error!r}). {_ELSEWHERE}") from error
    if any(name.endswith(".py") for name in manifest.files):
        author = "export"
    return [author, "calibrate"] if block.get("certificate") else [author]


def edited(path: Path) -> SelfKnowError:
    return SelfKnowError(f"{path} has been edited since selfknow wrote it. {_ELSEWHERE}")


def not_ours(path: Path) -> SelfKnowError:
    return SelfKnowError(f"{path} exists, and selfknow did not write it. {_ELSEWHERE}")


def other_command(out: Path, author: str, command: str) -> SelfKnowError:
    return SelfKnowError(
        f"{out} holds the output of `selfknow {author}`, which `selfknow {command}` does not "
        f"replace. {_ELSEWHERE}"
    )


def _entries(folder: Path) -> Iterator[str]:
    """Files, links and folders at any depth, but for what a killed run had staged."""
    paths = (path.relative_to(folder) for path in folder.rglob("*"))
    return (path.as_posix() for path in paths if not any(map(STAGING.fullmatch, path.parts)))
