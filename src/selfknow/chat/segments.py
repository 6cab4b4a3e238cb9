"""Cut a response into the units that are scored: sentences, list items, steps and blocks of code.

A cut depends on nothing past the first character of the next unit. So while a response is being
written, every unit but the last is final. It takes linear time.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

MARKER = re.compile(r"(?:[-*+•>]|#{1,6}|\(?\d{1,3}[.)]|\(?[a-zA-Z]\))[ \t]+")
_BLOCK_ENDS = {"```": "```", "~~~": "~~~", "$$": "$$", "\\[": "\\]"}
BLOCK = re.compile("|".join(map(re.escape, _BLOCK_ENDS)))
_FENCE_AT_END = re.compile(r" ```\w*+\Z")
_LINE = re.compile(r"[^\r\n\u2028\u2029]+")
_CLOSERS = r"""[)\]"'”’»」』）*_]*+"""
_STOP = re.compile(
    rf"(?<![^\W_])`[^`]*+`?|(?P<spaced>[.!?…]++{_CLOSERS}(?:\[\d{{1,3}}\])*+)\s*+"
    rf"|(?P<unspaced>[。！？؟।]++{_CLOSERS})\s*+"
)
_WORD_AT_END = re.compile(r"[\w.]*\Z")
_ENUMERATOR = re.compile(r"\W*(?:Step )?\d{1,3}")
_ABBREVIATIONS = frozenset(
    "mr mrs ms dr prof st mt ft jr sr gen col lt capt sgt rev sen rep gov vs cf al approx ca "  # noqa: SIM905
    "dept fig vol bros".split()
)
_BEFORE_NUMBERS = frozenset("no pp op jan feb mar apr jun jul aug sep sept oct nov dec".split())  # noqa: SIM905
_BEFORE_LOWER_CASE = frozenset("etc inc ltd corp co oz lb lbs tsp tbsp min hr hrs sq in".split())  # noqa: SIM905


def sentence_spans(text: str) -> list[Span]:
    """Where each unit that holds a letter or digit starts and ends, in characters."""
    return [(a, b) for a, b in _units(text) if any(map(str.isalnum, text[a:b]))]


def _units(text: str) -> list[Span]:
    units: list[Span] = []
    closing = ""  # of the block that is open
    in_list = False  # where an indented line is prose, and not code
    for line in _LINE.finditer(text):
        if not (said := line[0].strip()):
            continue
        start = line.start() + line[0].index(said[0])
        end, indented = start + len(said), line[0].startswith(("    ", "\t"))
        if not closing:
            in_list = bool(MARKER.match(said) and said[0] != "#") or (in_list and indented)
        if closing or (units and indented and not in_list and not BLOCK.match(said)):
            units[-1] = units[-1][0], end
            closes = said.startswith(closing) if closing in ("```", "~~~") else closing in said
            closing = "" if closes else closing
        elif block := BLOCK.match(said):
            units.append((start, end))
            closing = _BLOCK_ENDS[block[0]]
            closing = "" if closing in said[block.end() :] else closing
        else:
            units += [(start + a, start + b) for a, b in _sentences(said)]
            closing = "```" if said.count("```") % 2 and _FENCE_AT_END.search(said) else ""
    return units


def _sentences(line: str) -> Iterator[Span]:
    start = 0
    for stop in _STOP.finditer(line):
        kind = stop.lastgroup  # None for code in backticks
        if kind and stop.end() < len(line) and (kind == "unspaced" or _ends(line, start, stop)):
            yield start, stop.end(kind)
            start = stop.end()
    yield start, len(line)


def _ends(line: str, start: int, stop: re.Match[str]) -> bool:
    """Whether these stops end the sentence that began at `start`."""
    following, at = line[stop.end()], stop.start()
    if stop.end("spaced") == stop.end() or following in "([=×/":
        return False
    if line[at] != "." or (following.islower() and stop["spaced"] != "."):
        return not following.islower()
    found = _WORD_AT_END.search(line[max(start, at - 12) : at])
    word = found[0] if found else ""
    is_initial = len(last := word.rpartition(".")[2]) == 1 and last.lower() != last.upper()
    return not (
        is_initial
        or (at - start < 12 and _ENUMERATOR.fullmatch(line, start, at))
        or word.lower() in _ABBREVIATIONS
        or (following.isdigit() and word.lower() in _BEFORE_NUMBERS)
        or (following.islower() and (word.lower() in _BEFORE_LOWER_CASE or word.isdigit()))
    )
