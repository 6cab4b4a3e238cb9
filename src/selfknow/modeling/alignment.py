"""Find the tokens that spell parts of an answer."""

from __future__ import annotations

import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from selfknow.chat.control_tokens import JOINER
from selfknow.chat.segments import Span, sentence_spans

_LEAD = 4  # tokens decoded before a run, which may hold the first bytes of its first character


def decode(tokenizer: Any, ids: list[int]) -> str:
    """A response as records store it."""
    return tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)


def rows_of_sentences(tokenizer: Any, ids: list[int], text: str) -> Tensor:
    return rows_of_spans(tokenizer, ids, text, sentence_spans(text))


def rows_of_spans(tokenizer: Any, ids: list[int], text: str, spans: Sequence[Span]) -> Tensor:
    """[spans, 2]: the first row of signals of each, and one past its last.

    Args:
        ids: The response, in which thinking and tags may stand around `text`.
        spans: Parts of `text`, in order.
    """
    whole = _inked(decode(tokenizer, ids))
    offset, reader = whole.rfind(_inked(text)), _Reader(tokenizer, ids)
    at, done, rows = max(offset, 0), 0, []
    for start, end in spans:
        said = _inked(text[start:end])
        at += len(_inked(text[done:start])) * (offset >= 0)
        at = max(whole.find(said, at), at)
        first = reader.tokens_for(at + 1)  # the response's nth token is row n
        at, done = at + len(said), end
        rows.append((first, reader.tokens_for(at) + 1))
    return torch.tensor(rows, dtype=torch.long).view(-1, 2)


def _inked(text: str) -> str:
    """Less all that a tokenizer may add, drop or normalise."""
    return "".join(unicodedata.normalize("NFKD", text.replace(JOINER, "")).split())


class _Reader:
    """Moves forward through tokens, and decodes only those that are new."""

    def __init__(self, tokenizer: Any, ids: list[int]) -> None:
        self._tokenizer, self._ids, self._tokens, self._characters = tokenizer, ids, 0, 0

    def tokens_for(self, characters: int) -> int:
        """The fewest tokens that spell so many characters of `_inked` text."""
        lead = max(self._tokens - _LEAD, 0)

        def spelt(end: int) -> int:
            return len(_inked(decode(self._tokenizer, self._ids[lead:end])).rstrip("\ufffd"))

        earlier, step = self._characters - spelt(self._tokens), 1
        while self._tokens + step < len(self._ids) and (
            earlier + spelt(self._tokens + step) < characters
        ):
            step *= 4
        ends = range(self._tokens, min(self._tokens + step, len(self._ids)))
        self._tokens += bisect_left(ends, characters - earlier, key=spelt)
        self._characters = earlier + spelt(self._tokens)
        return self._tokens
