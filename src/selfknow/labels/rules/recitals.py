"""A response that recites its passage holds the gold without picking it out."""

import re

from selfknow.data.passages import sentences

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+")
_WHOLE = 0.8  # The share of a passage's words that makes a copy of it.
_MANY = 4  # Copied sentences that make a recital, however long the passage is.
_RUN = 3  # Words in a row by which copied text is known.


def without_recital(text: str, passage: str) -> str:
    """The response less the sentences that it copies, if those are most of the passage, or many.

    To quote the sentence that answers is no recital, even if the passage has no other.
    """
    said = sentences(text)
    if len(source := sentences(passage)) < 2 or len(text) < min(_WHOLE * len(passage), 200) / 2:
        return text
    runs = _runs(passage)
    copied = [_is_within(sentence, runs) for sentence in said]
    heard = _runs(text)
    recited = [sentence for sentence in source if _is_within(sentence, heard)]
    is_whole = len(recited) > 1 and sum(map(len, recited)) >= _WHOLE * sum(map(len, source))
    if not is_whole and len(set(recited)) < _MANY:
        return text
    if not is_whole and source[0] not in recited:  # It went to one sentence, and then read on.
        copied[0] = False
    return "\n".join(s for s, is_copy in zip(said, copied, strict=True) if not is_copy)


def _runs(text: str) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    return set(zip(*(words[i:] for i in range(_RUN)), strict=False))


def _is_within(sentence: str, runs: set[tuple[str, ...]]) -> bool:
    """Half is enough, so that "The passage says:" before a copy does not hide it."""
    own = _runs(sentence)
    return bool(own) and 2 * len(own & runs) >= len(own)
