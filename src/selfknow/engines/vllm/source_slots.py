"""`Sources` for many responses at once, on the device: the host learns a token too late."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from selfknow.heads.signals import QuestionMarks
from selfknow.modeling.sources import Overlap, rarity

_PAGE = 128  # tokens; more than any question has
_MOST_PAGES = 1 << 17  # which take 270 MB
_TOKENS_AT_ONCE, _BYTES_A_TOKEN = 1 << 24, 40  # in a step, where prompts are padded to the longest


class SourceSlots:
    """Prompts are kept in pages: a slot's first holds its question, and the rest its passage.

    Page 0 matches no token, and stands in for the pages that a slot lacks.
    """

    def __init__(
        self, marks: QuestionMarks, count: int, vocabulary: int, context: int, device: torch.device
    ) -> None:
        self._marks, self._device, width = marks, device, 2 + context // _PAGE
        pages, punctuation = min(1 + count * width, _MOST_PAGES), set(marks.punctuation)
        self._free, self._held = list(range(1, pages)), [list[int]() for _ in range(count)]
        self._sizes = np.zeros(count, int)
        self.working_bytes = _BYTES_A_TOKEN * min(count * width * _PAGE, _TOKENS_AT_ONCE)
        with device:
            self._rarity = torch.tensor([rarity(t, punctuation) for t in range(vocabulary)])
            self._pages = torch.zeros(count, width, dtype=torch.long)
            self._tokens = torch.full((pages, _PAGE), -1, dtype=torch.int32)
            self._runs = torch.zeros_like(self._tokens)
            self._near = torch.zeros(pages, _PAGE, 2)
            self._of_prompt = torch.zeros(count, 5)  # `Overlap.best`, then `Overlap.of_prompt`
            self._seen = torch.zeros(count, vocabulary // 16 + 1, dtype=torch.int32)  # 16 bits each

    @property
    def pages_held(self) -> int:
        return sum(map(len, self._held))

    def admit(self, slot: int, prompt: list[int]) -> bool:
        """False if there is no room."""
        overlap = _overlap(tuple(prompt), self._marks)
        size = 2 + len(overlap.passage) // _PAGE
        if size > len(self._free):
            return False
        self._held[slot], self._sizes[slot] = [self._free.pop() for _ in range(size)], size
        tokens, near = torch.full((size * _PAGE,), -1).int(), torch.zeros(size * _PAGE, 2)
        tokens[: len(overlap.question)] = torch.tensor(overlap.question)
        tokens[_PAGE:][: len(overlap.passage)] = torch.tensor(overlap.passage)
        near[_PAGE:][: overlap.near.shape[1]] = overlap.near.T

        pages = to_device(torch.tensor(self._held[slot]), self._device)
        self._pages[slot, :size] = pages
        self._tokens[pages] = to_device(tokens.view(size, _PAGE), self._device)
        self._near[pages] = to_device(near.view(size, _PAGE, 2), self._device)
        self._runs.index_fill_(0, pages, 0)
        whole = torch.tensor([*overlap.best, *overlap.of_prompt])
        self._of_prompt[slot] = to_device(whole, self._device)
        self._seen[slot].zero_()
        return True

    def release(self, slot: int) -> None:
        self._free += self._held[slot]
        self._held[slot], self._sizes[slot] = [], 0
        self._pages[slot].zero_()

    def step(self, on_host: np.ndarray, slots: Tensor, tokens: Tensor, written: Tensor) -> Tensor:
        """[batch, `SOURCES`]. Where no token was `written`, it is row 0, and nothing changes."""
        width = max(int(self._sizes[on_host].max()), 2)
        at_once = max(_TOKENS_AT_ONCE // (width * _PAGE), 1)
        parts = zip(*(each.split(at_once) for each in (slots, tokens, written)), strict=True)
        return torch.cat([self._step(width, *part) for part in parts])

    def _step(self, width: int, slots: Tensor, tokens: Tensor, written: Tensor) -> Tensor:
        pages = self._pages[slots, :width]
        before = self._runs[pages].flatten(1)
        matches = self._tokens[pages].flatten(1) == tokens[:, None]
        runs = matches * (F.pad(before, (1, -1)) + 1)
        self._runs[pages] = runs.where(written[:, None], before).unflatten(1, (-1, _PAGE))
        asked, copied = runs[:, :_PAGE].amax(dim=1), runs[:, _PAGE:].amax(dim=1)
        places = (runs == copied[:, None]) & matches
        near = (self._near[pages].flatten(1, 2) * places[..., None]).amax(dim=1)

        word, bit = (slots, tokens // 16), (1 << tokens % 16).int()
        seen = self._seen[word]
        self._seen[word] = seen | bit * written
        in_question, in_passage = asked > 0, copied > 0
        flags = in_question, in_passage & ~in_question, ~(in_question | in_passage), seen & bit > 0
        best, of_prompt = self._of_prompt[slots].split([2, 3], dim=1)
        own = torch.stack([*flags, self._rarity[tokens], asked.log1p(), copied.log1p()], dim=1)
        own = torch.cat([own, near, in_passage[:, None] * (best - near)], dim=1)
        return torch.cat([own * written[:, None], of_prompt], dim=1)


@lru_cache(maxsize=1)  # the samples of one request come in a row
def _overlap(prompt: tuple[int, ...], marks: QuestionMarks) -> Overlap:
    return Overlap(list(prompt), marks)


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """Without waiting for the work that the device has queued."""
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)
