"""Show users' and models' text in a terminal, where an escape sequence would be a command."""

import logging
import os
import re
import sys
from collections.abc import Sequence

from selfknow.chat.sentences import Sentence, pieces

_COLOURS = {"wrong": 31, "doubtful": 33, None: 32}  # red, yellow and green
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Control characters as Python spells them, but for tabs and line ends."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def show(result: object) -> None:
    print(printable(str(result)))


def marked(text: str, sentences: Sequence[Sentence]) -> str:
    """`printable`, with the doubtful sentences in colour if the output is a terminal."""
    parts = pieces(text, sentences)
    return "".join(
        coloured(part, s.doubt) if s and s.doubt else printable(part) for part, s in parts
    )


def coloured(text: str, doubt: str | None) -> str:
    """`printable`, in the colour of a `Sentence.doubt` if the output is a terminal."""
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return printable(text)
    return f"\x1b[{_COLOURS[doubt]}m{printable(text)}\x1b[0m"


class PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))
