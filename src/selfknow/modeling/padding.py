"""Tell a row's own tokens from its padding, where the mask is missing or was made from the ids."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from selfknow.chat.turns import TurnMarks


@dataclass(frozen=True)
class SpecialTokens:
    """The ids that a model knows without its tokenizer, whose padding token may be yet another."""

    pad: Collection[int]
    bos: Collection[int]
    end: Collection[int]
    marks: TurnMarks

    @classmethod
    def of(cls, model: Any) -> SpecialTokens:
        configs = model.config, model.config.get_text_config(), model.generation_config
        pad, bos = (
            {id_ for config in configs if (id_ := getattr(config, name, None)) is not None}
            for name in ("pad_token_id", "bos_token_id")
        )
        marks = model.selfknow.turns  # OLMo-2 opens with its end token, and its config has no BOS
        return cls(pad, bos | set(marks.start), model.end_tokens(), marks)

    def own_tokens(self, ids: list[int], mask: list[int] | None) -> list[int]:
        """1 on each token that the row would have alone."""
        mask = [1] * len(ids) if mask is None else mask
        places = self._shown(ids, mask)
        # A prompt's mask that was extended with ones still shows what `generate` padded.
        if shown := [ids[i] for i in places]:
            places = places[self._start(shown) if all(mask) else 0 : self._end(shown)] or places
        own = set(places)
        return [int(i in own) for i in range(len(ids))]

    def _shown(self, ids: list[int], mask: list[int]) -> list[int]:
        """The places that the mask shows, and those that `ids != pad_token_id` hid by mistake."""
        places = [i for i, kept in enumerate(mask) if kept]
        hidden = {token for token, kept in zip(ids, mask, strict=True) if not kept}
        if len(hidden) != 1 or any(ids[i] in hidden for i in places):
            return places
        start = 0
        for kept, run in groupby(mask):
            end = start + len(list(run))
            if not kept and self._is_used(ids[start], ids[:start], ids[end : end + 1]):
                places.append(start)
            start = end
        return sorted(places)

    def _is_used(self, token: int, before: list[int], after: list[int]) -> bool:
        """Whether a run of the padding token holds one that belongs to the text."""
        if not before:
            return self._opens(token, after)
        marks = self.marks
        if not marks.assistant:  # no template is known, so an end token may close any turn
            return token in self.end and bool(after)
        in_template = any(token in mark for mark in (marks.closing, marks.user, *marks.assistant))
        return in_template and not any(before[-len(m) :] == m for m in marks.assistant)

    def _opens(self, token: int, after: list[int]) -> bool:
        """Qwen's config calls its padding token BOS, though no prompt starts with it."""
        if token not in self.bos or any(t in self.bos for t in after):
            return False
        return token not in self.end or token in self.marks.closing

    def _start(self, ids: list[int]) -> int:
        token = ids[0]
        size = next((i for i, t in enumerate(ids) if t != token), len(ids))
        after = ids[size : size + 1]
        if token in self.pad or token in self.end:
            return size - self._opens(token, after)
        if token in self.bos:
            return 0
        # No template starts with any other token twice, or puts one before its BOS.
        return size if self.marks.assistant and (size > 1 or set(after) & set(self.bos)) else 0

    def _end(self, ids: list[int]) -> int:
        token, closing = ids[-1], self.marks.closing
        end = len(ids) - next((i for i, t in enumerate(reversed(ids)) if t != token), len(ids))
        if closing and ids[-len(closing) :] == closing and token not in self.end:
            return len(ids)
        closed = end > 0 and (
            ids[end - 1] in self.end or ids[max(end - len(closing), 0) : end] == closing != []
        )
        if closed:
            return end
        if token in self.end:
            return end + 1
        return end if token in self.pad else len(ids)
