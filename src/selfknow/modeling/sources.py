"""Where each token of a response could have come from: the question, the passage, or neither.

Most of a reply restates the question, and the evidence is in the few tokens that do not. All is
read off token ids, so it does not matter in which turn an application puts its passage.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from selfknow.chat.prompts import template_marks
from selfknow.chat.turns import ends_of
from selfknow.heads.signals import SOURCES, QuestionMarks

_LONG_LINE = 48  # tokens, past which a line is taken to hold a passage too
_LONGEST_QUESTION = 96
_WINDOWS = (6, 20)  # tokens to either side: about a phrase, and a sentence
# Tokenizers merge these in many ways, so every combination is tried.
_CLOSERS = ("", ")", '"', "'", "”", "’", "]", ">", "*", "%", '"""', " ")
_STOPS = ("", ".", "?", "!", ":", ",", "。", "？")
_GAPS = ("\n", "\n\n", " \n", "\r\n", " ")


def question_marks(tokenizer: Any) -> QuestionMarks:
    turns = template_marks(tokenizer, [])
    edges = {edge for c, s in product(_CLOSERS, _STOPS) for edge in (c + s, s + c)}
    texts = [f"a{edge}{gap}A" for edge, gap in product(edges, _GAPS)]
    ids = {i for text in tokenizer(texts, add_special_tokens=False)["input_ids"] for i in text}
    spelt = {i: tokenizer.decode([i]) for i in sorted(ids)}

    def holding(characters: str) -> tuple[int, ...]:
        return tuple(i for i, text in spelt.items() if set(characters) & set(text))

    closing = turns.assistant[0][:3] if turns.assistant else []
    return QuestionMarks(
        opening=tuple(turns.user),
        closing=tuple(closing),
        line_ends=holding("\n"),
        sentence_ends=holding(".!?。？"),
        question_ends=holding("?？"),
        punctuation=tuple(i for i, text in spelt.items() if not any(map(str.isalnum, text))),
    )


def locate_question(prompt: list[int], marks: QuestionMarks) -> tuple[int, int]:
    """The last line of the user's last turn that ends in a question mark, or else its last line.

    Lettered options are passed over. Of a long line, it is the last such sentence.
    """
    start = max(ends_of(list(marks.opening), prompt), default=0)
    closings = ends_of(list(marks.closing), prompt[start:])
    end = start + closings[0] - len(marks.closing) if closings else len(prompt)
    start, end = _asking_part(prompt, start, end, marks.line_ends, marks)
    if end - start > _LONG_LINE:
        start, end = _asking_part(prompt, start, end, marks.sentence_ends, marks)
    return max(start, end - _LONGEST_QUESTION), end


def _asking_part(
    prompt: list[int], start: int, end: int, breaks: Sequence[int], marks: QuestionMarks
) -> tuple[int, int]:
    cuts = [i + 1 for i in range(start, end) if prompt[i] in breaks]
    parts = [(a, b) for a, b in zip([start, *cuts], [*cuts, end], strict=True) if b - a > 2]
    asking = [(a, b) for a, b in parts if set(prompt[b - 2 : b]) & set(marks.question_ends)]
    unlisted = [(a, b) for a, b in parts if prompt[a + 1] not in marks.sentence_ends]  # not "B. …"
    return (asking or unlisted or parts or [(start, end)])[-1]


def rarity(token: int, punctuation: set[int]) -> float:
    """From 0 to 1. Vocabularies list their commonest words first."""
    if token in punctuation:
        return 0.0
    return min(max(math.log(max(token, 1) / 400) / 3, 0.0), 1.0)


class Overlap:
    """What a prompt's question and passage have in common.

    Attributes:
        near: [windows, passage + 1], how much of the question stands near each place.
        best: The most of that, for each window.
        of_prompt: The last columns of every row of `Sources`.
    """

    def __init__(self, prompt: list[int], marks: QuestionMarks) -> None:
        start, end = locate_question(prompt, marks)
        self.question, self.passage = prompt[start:end], prompt[:start] + prompt[end:]
        punctuation = set(marks.punctuation)
        rare = torch.tensor([rarity(token, punctuation) for token in self.question])
        matches = (
            torch.tensor(self.question)[:, None] == torch.tensor([*self.passage, -1])
        ).float()
        counts, total = matches.sum(dim=1), rare.sum() + 0.1
        weights = rare / counts.clamp(min=1).sqrt() / total
        within = (F.max_pool1d(matches[:, None], 2 * size + 1, 1, size) for size in _WINDOWS)
        self.near = torch.stack([weights @ each[:, 0] for each in within])
        self.best = self.near.amax(dim=1).tolist()
        held, missing = rare[counts > 0].sum() / total, rare[counts == 0].sum().log1p()
        self.of_prompt = [held.item(), self.best[-1], missing.item()]


class Sources:
    """Gives one response's rows of `Signals.token_sources`, as its tokens come.

    Whatever in the prompt is not the question counts as the passage. A row holds:

    - whether the token is in the question, only in the passage, or in neither; whether the
      response has had it before; and how rare it is;
    - the length of the run that it ends and that the question holds, and the passage likewise;
    - how much of the question stands near where that run is in the passage, within each of
      `_WINDOWS`, and how far that falls short of the best place;
    - of the prompt as a whole: the share of the question that the passage holds, the most that one
      place does, and how much is missing.
    """

    def __init__(self, prompt: list[int], marks: QuestionMarks) -> None:
        overlap, self._punctuation = Overlap(prompt, marks), set(marks.punctuation)
        self._question, self._passage = _Runs(overlap.question), _Runs(overlap.passage)
        self._near, self._best = overlap.near.tolist(), overlap.best
        self._of_prompt, self._seen = overlap.of_prompt, set[int]()

    def rows(self, tokens: Sequence[int], first: bool) -> Tensor:
        """[rows, `SOURCES`]. With `first`, they open with row 0, which has no token."""
        blank = [0.0] * (SOURCES - len(self._of_prompt))
        rows = [blank] * first + [self._row(token) for token in tokens]
        return torch.tensor([row + self._of_prompt for row in rows], dtype=torch.float32)

    def _row(self, token: int) -> list[float]:
        (asked, _), (copied, places) = self._question.extend(token), self._passage.extend(token)
        near = [max((overlap[i] for i in places), default=0.0) for overlap in self._near]
        short = [bool(copied) * (best - here) for best, here in zip(self._best, near, strict=True)]
        flags = asked > 0, copied > 0 and not asked, not (asked or copied), token in self._seen
        self._seen.add(token)
        rare = rarity(token, self._punctuation)
        return [*flags, rare, math.log1p(asked), math.log1p(copied), *near, *short]


class _Runs:
    """The runs of the response's newest tokens that a text holds too."""

    def __init__(self, text: list[int]) -> None:
        self._places: dict[int, list[int]] = defaultdict(list)
        for i, token in enumerate(text):
            self._places[token].append(i)
        self._runs: dict[int, int] = {}

    def extend(self, token: int) -> tuple[int, list[int]]:
        """The length of the longest run that `token` ends, and where in the text it does."""
        self._runs = {i: self._runs.get(i - 1, 0) + 1 for i in self._places.get(token, ())}
        longest = max(self._runs.values(), default=0)
        return longest, [i for i, length in self._runs.items() if length == longest]
