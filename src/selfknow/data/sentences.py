"""Cut prose into sentences and clauses."""

import re

import pysbd

_CLAUSE_END = re.compile(r"(?<=\w\w)[.!?](?!\d)|[,;] | \(|\n")


def first_clause(text: str) -> str:
    return _CLAUSE_END.split(text, maxsplit=1)[0]


def split_sentences(text: str) -> list[str]:
    """Those that hold a letter or digit."""
    pieces = pysbd.Segmenter(language="en").segment(text)
    return [piece.strip() for piece in pieces if any(map(str.isalnum, piece))]
