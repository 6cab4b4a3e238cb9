"""Score a response's sentences while it is written."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from selfknow.chat.segments import Span, sentence_spans
from selfknow.chat.sentences import Sentence
from selfknow.heads.sentences import SentenceHead
from selfknow.modeling.alignment import rows_of_spans
from selfknow.modeling.config import SelfKnowConfig


class SentenceScorer:
    """Of one response. It keeps the few numbers that the head makes of each token.

    Attributes:
        least: The lowest score of a sentence that has ended.
    """

    def __init__(self, head: SentenceHead, block: SelfKnowConfig, tokenizer: Any) -> None:
        self._head, self._adapted, self._tokenizer = head, block.adapted, tokenizer
        self._encoded: list[Tensor] = []
        self._told: set[tuple[int, str]] = set()
        self.least = 1.0

    def add(self, encoded: Tensor) -> None:
        self._encoded.append(encoded)

    def ended(self, text: str, ids: list[int]) -> tuple[Sentence, ...]:
        """The sentences of `text`, the answer so far, that have ended since the last call."""
        spans = [(a, b) for a, b in sentence_spans(text)[:-1] if (a, text[a:b]) not in self._told]
        if not spans:
            return ()
        self._told.update((a, text[a:b]) for a, b in spans)
        scores = self._adapted(self._logits(text, ids, spans).sigmoid()).tolist()
        self.least = min(self.least, *scores)
        return scored(text, spans, scores)

    def finish(self, text: str, ids: list[int], p_head: Tensor) -> tuple[float, list[float]]:
        """`p_correct` of the whole answer, and of each of its sentences."""
        spans = sentence_spans(text)
        if len(spans) < 2:
            p = self._adapted(p_head).item()
            return p, [p] * len(spans)
        logits = self._logits(text, ids, spans)
        whole = self._head.whole(p_head.to(logits), logits)
        return self._adapted(whole).item(), self._adapted(logits.sigmoid()).tolist()

    @torch.no_grad()
    def _logits(self, text: str, ids: list[int], spans: list[Span]) -> Tensor:
        self._encoded = [torch.cat(self._encoded)]
        with torch.autocast(self._encoded[0].device.type, enabled=False):
            return self._head(self._encoded[0], rows_of_spans(self._tokenizer, ids, text, spans))


def scored(text: str, spans: list[Span], scores: list[float]) -> tuple[Sentence, ...]:
    pairs = zip(spans, scores, strict=True)
    return tuple(Sentence(text[a:b], None, a, b, p) for (a, b), p in pairs)
