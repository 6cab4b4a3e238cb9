"""Cut prose into sentences."""

import pysbd


def split_sentences(text: str) -> list[str]:
    """Those that hold a letter or digit."""
    pieces = pysbd.Segmenter(language="en").segment(text)
    return [piece.strip() for piece in pieces if any(map(str.isalnum, piece))]
