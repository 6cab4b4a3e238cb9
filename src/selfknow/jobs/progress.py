"""A progress bar in a terminal or notebook, and an occasional line in a log."""

import sys
import time
from typing import Any

from tqdm import tqdm as plain
from tqdm.auto import tqdm

LOG_SECONDS = 30.0


class _Lines(plain):
    """The first state, one every `LOG_SECONDS`, and the last."""

    _printed, _last = -LOG_SECONDS, -1.0

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        due = time.monotonic() - self._printed >= LOG_SECONDS or self.n == self.total
        if msg is None and due and self.n != self._last:
            self._printed, self._last = time.monotonic(), self.n
            state: Any = {**self.format_dict, "ncols": 0}
            print(self.format_meter(**state), file=sys.stderr, flush=True)


class _Nowhere:
    def write(self, text: str) -> None:
        """For the carriage returns with which a bar clears itself."""


def progress(*given: Any, **settings: Any) -> Any:
    """As `tqdm`."""
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm(*given, **settings)
    settings["file"] = _Nowhere()
    return _Lines(*given, **settings)
