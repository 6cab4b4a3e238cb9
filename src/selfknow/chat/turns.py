"""Find a response among token ids, by the marks of the chat template."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field


@dataclass
class TurnMarks:
    """The token ids with which a chat template opens and closes turns.

    Attributes:
        user: What precedes a user's message.
        assistant: The ways in which the template leads from a user's message to the response.
        closing: What follows the assistant's last message.
        end: The tokens that stop generation.
        start: The special token with which every prompt opens, if there is one.
    """

    user: list[int] = field(default_factory=list)
    assistant: list[list[int]] = field(default_factory=list)
    closing: list[int] = field(default_factory=list)
    end: list[int] = field(default_factory=list)
    start: list[int] = field(default_factory=list)

    def response_start(self, ids: list[int]) -> int | None:
        """Where the last assistant turn's content begins, if the marks show it."""
        users = ends_of(self.user, ids)
        starts = []
        for mark in self.assistant:
            ends = ends_of(mark, ids)
            # gpt-oss repeats the mark between channels, so take the first after the user's turn.
            starts += [end for end in ends if end > users[-1]][:1] if users else ends[-1:]
        return max(starts, default=None)

    def response_end(self, ids: list[int], start: int, end_tokens: Collection[int]) -> int:
        """Where the response ends, leaving out whatever only closes the turn."""
        end = len(ids)
        while end > start:
            if self.closing and ids[max(start, end - len(self.closing)) : end] == self.closing:
                end -= len(self.closing)
            elif ids[end - 1] in end_tokens:
                end -= 1
            else:
                break
        return end


def ends_of(mark: list[int], ids: list[int]) -> list[int]:
    if not mark:
        return []
    size, first = len(mark), mark[0]
    return [i + size for i, token in enumerate(ids) if token == first and ids[i : i + size] == mark]


def common_length(sequences: Sequence[list[int]]) -> int:
    """How many leading tokens all of `sequences` share."""
    low, high = min(sequences), max(sequences)
    return next((i for i, token in enumerate(low) if token != high[i]), len(low))
