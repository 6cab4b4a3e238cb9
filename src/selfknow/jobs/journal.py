"""Finished rows on disk, so that a killed run resumes.

An entry's key is a digest of all that decides its value. A run with other settings therefore
finds nothing. Only a server's weights cannot be seen, so what it gives goes by `run_id`.
"""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock

from selfknow.data.spool import Spool, SpooledDict
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.jobs.files import is_stream, real_path, take_lock

_MARKER, _RUN = "selfknow.lock", "selfknow.unfinished"
_JOURNAL = re.compile(r"[a-z]+(-\w+)?-v1\.\d+\.jsonl")


def digest(*values: Any) -> str:
    """A short, stable name for JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


class Journal(SpooledDict):
    """A dict whose additions go to an append-only file, one for each process."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(Spool())
        self._folder, self._name = folder, f"{name}-v1"
        self.refresh()

    def refresh(self) -> None:
        """Read what every process has written."""
        for path in sorted(self._folder.glob(f"{self._name}.*.jsonl")):
            with path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError):  # a line that a kill or a full disk cut short
                        key, value = json.loads(line)
                        self[key] = value

    def add(self, entries: Mapping[str, Any]) -> None:
        if entries:
            with (self._folder / f"{self._name}.{processes.rank()}.jsonl").open("a") as file:
                file.write("".join("\n" + json.dumps(entry) for entry in entries.items()))
            self.update(entries)


@contextmanager
def work_folder(chosen: Any, out: Any, *, keep: bool) -> Iterator[Path]:
    """The folder for a run's finished rows, locked against other runs.

    It is `chosen`, else OUT.work, else temporary. It outlives a failure, and with `keep` or when
    chosen, a success too.
    """
    temporary = chosen is None and (out is None or is_stream(Path(out)))
    if temporary:
        folder = Path(processes.on_first(lambda: tempfile.mkdtemp(prefix="selfknow-")))
    else:
        folder = Path(chosen or f"{real_path(out)}.work").expanduser()
    lock = FileLock(folder / _MARKER)
    users_own = chosen is not None and folder.is_dir()
    ours = processes.on_first(lambda: _claim(folder, lock))
    finished = False
    try:
        yield folder
        processes.barrier()
        finished = True
    finally:
        if processes.rank() == 0:
            if finished:
                (folder / _RUN).unlink(missing_ok=True)
            lock.release()
            unused = all(path.name in (_MARKER, _RUN) for path in folder.iterdir())
            if temporary or unused or (finished and ours and not keep and chosen is None):
                if users_own or folder.is_symlink():
                    for path in list(folder.iterdir()):
                        path.unlink()
                else:
                    shutil.rmtree(folder)


def run_id(work: Path) -> str:
    """Names the run that is using a work folder. A resume keeps it, and a finished run ends it."""
    return (work / _RUN).read_text()


def check_outside(chosen: Any, out: Path) -> None:
    if chosen and real_path(chosen).is_relative_to(real_path(out)):
        raise SelfKnowError(f"--work-dir must lie outside the checkpoint {out}.")


def _claim(folder: Path, lock: FileLock) -> bool:
    """Lock the folder, and say whether it holds nothing but journals."""
    folder.mkdir(parents=True, exist_ok=True)
    take_lock(lock, folder)
    if not (folder / _RUN).is_file() or not run_id(folder):
        (folder / _RUN).write_text(uuid4().hex)
    return all(p.name in (_MARKER, _RUN) or _JOURNAL.fullmatch(p.name) for p in folder.iterdir())
