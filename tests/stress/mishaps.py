"""Run a command in a process that is killed at a chosen write, or whose disk is full."""

import gc
import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path
from typing import NamedTuple

_CHANGES = {"os.rename", "os.mkdir", "os.rmdir", "os.remove"}
_FORKS = multiprocessing.get_context("forkserver")  # so that the slow imports are paid for once
_FORKS.set_forkserver_preload(
    [f"selfknow.train.{name}" for name in ("run", "certify", "evaluate")]
    + ["selfknow.fok.pipeline", "selfknow.rlmf.pipeline", "selfknow.eval.plots"]
)


class Ending(NamedTuple):
    status: int
    said: str
    writes: int


def run(folder, arguments, *, killed_at=None, largest_file=None):
    """`killed_at` counts the changes that the command makes to files and folders in `folder`."""
    folder.mkdir(exist_ok=True)
    (heard, said), writes = _FORKS.Pipe(duplex=False), _FORKS.RawValue("i")
    settings = folder, list(map(str, arguments)), said, writes, killed_at, largest_file
    child = _FORKS.Process(target=_command, args=settings)
    child.start()
    said.close()
    with heard, open(heard.fileno(), errors="replace", closefd=False) as stream:
        text = stream.read()
    child.join()
    return Ending(child.exitcode, text, writes.value)


def _command(folder, arguments, said, writes, killed_at, largest_file):
    from selfknow.cli.main import main

    def watch(event, details):
        writing = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        named = (writing or event in _CHANGES) and not isinstance(details[0], int)
        if named and Path(os.fsdecode(details[0])).absolute().is_relative_to(folder):
            writes.value += 1
            if writes.value == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)

    gc.freeze()
    os.chdir(folder)
    os.dup2(said.fileno(), 1)
    os.dup2(said.fileno(), 2)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.addaudithook(watch)
    sys.exit(main(arguments))
