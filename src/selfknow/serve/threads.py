"""A thread for each request, where the engine does the batching."""

from __future__ import annotations

import logging
import threading
from typing import Any

from selfknow.serve.errors import queue_full
from selfknow.serve.queueing import QueuedRequest, passes

log = logging.getLogger("selfknow")


class Threads:
    """A thread sleeps until the engine has something for it. `most` requests may be under way."""

    def __init__(self, most: int) -> None:
        self._most, self._running = most, set[QueuedRequest[Any]]()

    def gauges(self) -> dict[str, Any]:
        return {}

    def start(self) -> None:
        """There is nothing to start."""

    def stop(self) -> None:
        for queued in list(self._running):
            queued.close()

    def check_room(self, large: bool) -> None:
        if len(self._running) >= self._most:
            raise queue_full()

    def submit(self, queued: QueuedRequest[Any]) -> None:
        self.check_room(False)
        self._running.add(queued)
        threading.Thread(target=self._work, args=(queued,), daemon=True).start()

    def _work(self, queued: QueuedRequest[Any]) -> None:
        try:
            for _ in passes([queued]):
                if queued.closed:
                    break
        except Exception:
            log.exception("A request failed.")
            queued.fail()
        finally:
            self._running.remove(queued)
