"""Ask the math worker, a subprocess that starts on first use, whether two expressions are equal."""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

DEADLINE_SECONDS = 4.0


class MathError(RuntimeError):
    """math-verify failed, or ran past its deadline."""


class _Worker:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh. A forked child must not share its parent's pipes or lock."""
        self.lock = threading.Lock()
        self.process: subprocess.Popen[str] | None = None

    def ask(self, request: str) -> str:
        """The reply, or "" if the worker ended first."""
        with self.lock:
            if self.process is None or self.process.poll() is not None:
                self.stop()
                self.process = _start()
            assert self.process.stdin and self.process.stdout
            reply = ""
            try:
                with suppress(OSError):
                    print(request, file=self.process.stdin, flush=True)
                    reply = self.process.stdout.readline()
            finally:
                if not reply:  # Also on Ctrl-C: a late reply would answer the next request.
                    self.stop()
            return reply

    def stop(self) -> None:
        process, self.process = self.process, None
        if process is not None:
            process.kill()
            with suppress(OSError, ValueError):
                process.communicate()


def _start() -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("math_worker.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(str(path) for path in sys.path if path)},
    )


_worker = _Worker()
atexit.register(_worker.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.forget)


def equivalent(gold: str, answer: str, margin: Fraction = Fraction(0)) -> bool | None:
    """math-verify's verdict on two LaTeX expressions; None if it cannot parse the gold.

    An irrational number also equals a decimal that is within `margin` of it.
    """
    within = float(margin) if margin < 10**300 else 0.0
    line = _worker.ask(json.dumps([gold, answer, within, DEADLINE_SECONDS]))
    if not line:
        raise MathError(f"math-verify gave no verdict within {DEADLINE_SECONDS:g} seconds")
    reply = json.loads(line)
    if "error" in reply:
        raise MathError(f"math-verify failed with {reply['error']}")
    return reply["equal"]
