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
from dataclasses import replace
from functools import lru_cache
from typing import Any

_START_SECONDS = 120
_MEMORY_BYTES = 4 << 30


@lru_cache(maxsize=1024)
def _parse(latex: str) -> list[Any]:
    from math_verify import LatexExtractionConfig, parse

    config = LatexExtractionConfig(boxed_match_priority=0)
    # The caller has removed units. math-verify would take the variable of "3t" for one.
    config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    return parse(f"\\boxed{{{latex}}}", [config], "no_fallback", "first_match", parsing_timeout=0)


def _equal(gold: str, answer: str, margin: float = 0) -> bool | None:
    from math_verify import verify

    if not _parse(gold):
        return None
    expected, given = _parse(gold), _parse(answer)
    if margin and given and _is_rounding(expected[0], given[0], margin):
        return True
    # math-verify rounds to a number of decimal places, so small values need more of them.
    zeros = max(map(_leading_zeros, expected + given))
    places = {"float_rounding": 6 + zeros, "numeric_precision": 15 + zeros}
    return bool(verify(expected, given, timeout_seconds=None, **places))


def _is_rounding(one: Any, other: Any, margin: float) -> bool:
    with suppress(AttributeError, TypeError):  # Not two real numbers.
        irrational = any(x.is_number and not x.doit().is_Number for x in (one, other))
        return irrational and bool(abs((one - other).evalf(30)) <= margin)
    return False


def _leading_zeros(expression: Any) -> int:
    """How many zeros follow the point in the smallest number that the expression holds."""
    from sympy import ImmutableMatrix, MatrixBase, log, preorder_traversal

    zeros = 0
    is_matrix = isinstance(expression, MatrixBase)
    for part in preorder_traversal(ImmutableMatrix(expression) if is_matrix else expression):
        with suppress(AttributeError, TypeError, ValueError):  # Not a number that has a size.
            if part.is_number and 0 < (size := abs(part.evalf())) < 1:
                zeros = max(zeros, int(-log(size, 10)) if size.is_comparable else 0)
    return zeros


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
        gold, answer, margin, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # Its thread needs no GIL.
        reply: dict[str, Any]
        try:
            reply = {"equal": _equal(gold, answer, margin)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
