"""A question on its way through the `Answerer`, and what its caller has been shown so far."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from selfknow.answering.answers import Answer, Step, best_answer, sureness
from selfknow.answering.options import AnswerOptions
from selfknow.chat.sentences import Sentence
from selfknow.data.records import Record
from selfknow.engines.controls import Controls, TokenLogprob
from selfknow.engines.runner import Row


@dataclass(eq=False)
class Job:
    """One question on its way to an answer. It has a row for each of the `best_of` candidates.

    Attributes:
        places: How much of `batch_size` it takes up.
        tool_calls: What the answer calls, if it is a call.
        stopped: The rows that a stop string has cut.
        begun: How many of its rows have been given to the engine.
    """

    record: Record
    rows: list[Row]
    options: AnswerOptions
    may_abstain: bool
    stream: bool
    places: float
    cancelled: bool = False
    shown: str = ""
    ended: set[tuple[int | None, str]] = field(default_factory=set)
    candidates: dict[int, Answer] = field(default_factory=dict)
    partly_wrong: list[Answer] = field(default_factory=list)
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    stopped: set[int] = field(default_factory=set)
    begun: int = 0
    _thought: str = ""
    _logprobs: int = 0

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def controls(self) -> Controls:
        return self.rows[0].request.controls

    @property
    def tokens(self) -> int:
        """The most that one of its rows can come to hold."""
        settings = self.rows[0].request.settings
        return self.prompt_tokens + settings.max_new_tokens + settings.answer_tokens

    @property
    def prompt_tokens(self) -> int:
        return len(self.rows[0].request.prompt_ids)

    @property
    def completion_tokens(self) -> int:
        return sum(len(row.record.get("response_ids", ())) for row in self.rows)

    @property
    def followed(self) -> bool:
        """Whether it is scored after each token."""
        return self.stream or bool(self.options.stop_below or self.controls.stop)

    @property
    def settled(self) -> bool:
        """Whether it needs no more candidates."""
        if not self.begun or len(self.candidates) < self.begun:
            return False
        if self.begun == self.size:
            return True
        best = self.best
        finished = best.finish_reason == "stop" and best.reason is None
        sure = sureness(self._written, self.options.select, self.rows[0].record)
        return finished and sure >= (self.options.sure_at or 0)

    @property
    def best(self) -> Answer:
        return best_answer(self._written, self.options.select, self.rows[0].record)

    @property
    def _written(self) -> list[Answer]:
        return [self.candidates[i] for i in range(self.begun)]

    def next_round(self) -> range:
        """The rows to write now: all; or with `sure_at`, as many as there have been so far."""
        start = self.begun
        if not (self.cancelled or self.settled):
            wanted = self.size if self.options.sure_at is None else max(2 * start, 1)
            self.begun = min(wanted, self.size)
        return range(start, self.begun)

    def cancel(self) -> None:
        """From any thread. The job's rows leave their batch at the next token."""
        self.cancelled = True

    def show(
        self,
        text: str,
        p_correct: float | None,
        sentences: Sequence[Sentence] = (),
        answer: Answer | None = None,
    ) -> Step:
        """The step that brings the text shown up to `text`, with the `sentences` that are new."""
        new = text[len(self.shown) :] if text.startswith(self.shown) else ""
        if answer and not new and not self.shown.startswith(text):
            new = f"\n\n{text}"  # what was shown proved to be a thought, which no tag had opened
        self.shown += new
        fresh = tuple(s for s in sentences if (s.start, s.text) not in self.ended)
        self.ended.update((s.start, s.text) for s in fresh)
        return Step(text=new, p_correct=p_correct, answer=answer, sentences=fresh)

    def detailed(self, step: Step, thought: str, logprobs: Sequence[TokenLogprob]) -> Step:
        """The step, with what is new of the thought and the log-probabilities so far."""
        new = thought[len(self._thought) :] if thought.startswith(self._thought) else ""
        fresh = tuple(logprobs[self._logprobs :])
        self._thought, self._logprobs = self._thought + new, self._logprobs + len(fresh)
        return replace(step, reasoning=new, logprobs=fresh)
