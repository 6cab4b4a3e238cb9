"""A program that compares LaTeX expressions: one JSON line in, one out.

SymPy can work for ever on one expression, inside C code that no signal interrupts, so this runs as
a process of its own. It ends itself at the deadline, and when its input closes, so it cannot
outlive its parent for long. It is run by path, and imports nothing from selfknow.
"""

import faulthandler
import json
import logging
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

_START_SECONDS = 120
_MEMORY_BYTES = 4 << 30


@lru_cache(maxsize=1024)
def _parse(latex: str) -> list[Any]:
    from math_verify import LatexExtractionConfig, parse

    config = [LatexExtractionConfig(boxed_match_priority=0)]
    return parse(f"\\boxed{{{latex}}}", config, "no_fallback", "first_match", parsing_timeout=0)


def _equal(gold: str, answer: str) -> bool | None:
    from math_verify import verify

    if not _parse(gold):
        return None
    return bool(verify(_parse(gold), _parse(answer), timeout_seconds=None))


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    logging.disable()
    faulthandler.dump_traceback_later(_START_SECONDS, exit=True)
    with suppress(Exception):  # Warm up outside any deadline. An error recurs, and is sent, below.
        _equal("\\frac{x}{2}", "\\sqrt{2}")
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    faulthandler.cancel_dump_traceback_later()
    for line in sys.stdin:
        gold, answer, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # Its thread needs no GIL.
        reply: dict[str, Any]
        try:
            reply = {"equal": _equal(gold, answer)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
