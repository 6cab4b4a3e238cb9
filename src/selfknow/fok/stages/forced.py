"""Rollouts forced to each verdict, so that every question says which verdict was the better.

Sampled verdicts are often all alike within a group, which then teaches nothing about the verdict.
Here rollouts come in pairs: one sampled thought, followed once by yes and once by no.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import torch

from selfknow.engines.likelihood import log_likelihoods
from selfknow.engines.runner import Row
from selfknow.fok.config import FgpoConfig
from selfknow.jobs import processes
from selfknow.modeling.alignment import decode
from selfknow.train.grpo import PolicyTrainer, is_number

_WORD = re.compile(r"(yes|no)$", re.IGNORECASE)
_VERDICT = re.compile(r"<answer>\s*(yes|no)$", re.IGNORECASE)


class Fork(NamedTuple):
    """Where a rollout's verdict is among its tokens, and the model's probability of it.

    A rollout with no verdict has the place 0. It is left as it is, and so comes twice.
    """

    place: int = 0
    probability: float = 0.5


class Advantages(NamedTuple):
    thought: float = 0.0
    verdict: float = 0.0
    response: float = 0.0


def forced_advantages(
    forks: Sequence[Fork], rewards: Sequence[float | None], exact: bool
) -> list[Advantages]:
    """For one question's rollouts, which alternate between yes and no.

    With `exact` they give the expected reward's gradient, which fades once a verdict is near
    certain, even a wrong one. Otherwise the better verdict is reinforced by as much as it is
    better. That never fades, and still makes yes the likelier just where it earns more on average.
    """
    known = {i: r for i, r in enumerate(rewards) if r is not None and is_number(r)}
    known = {i: r for i, r in known.items() if i ^ 1 in known}
    values = {i: sum(forks[j].probability * known[j] for j in (i, i ^ 1)) for i in known}

    def advantages(i: int) -> Advantages:
        thought = values[i] - fmean(values.values())
        if not forks[i].place:
            return Advantages(thought, thought, thought)
        alike = [r for j, r in known.items() if j % 2 == i % 2 and forks[j].place]
        weight = 2 * forks[i].probability
        verdict = weight * (known[i] - values[i]) if exact else 2 * max(known[i] - known[i ^ 1], 0)
        return Advantages(thought, verdict, weight * (known[i] - fmean(alike)))

    return [advantages(i) if i in known else Advantages() for i in range(len(rewards))]


def find_verdict(tokenizer: Any, ids: list[int]) -> tuple[int, list[int]] | None:
    """The first verdict's place, if something follows it; and yes and no, spelt as it is."""
    for place, piece in enumerate(tokenizer.convert_ids_to_tokens(ids[:-1])):
        if not (word := _WORD.search(piece or "")):
            continue
        text = decode(tokenizer, ids[: place + 1])
        if _VERDICT.search(text) and text.count("<answer>") == 1:
            case = next((c for c in (str.lower, str.upper) if c(word[0]) == word[0]), str.title)
            pieces = [piece[: word.start()] + case(verdict) for verdict in ("yes", "no")]
            tokens = tokenizer.convert_tokens_to_ids(pieces)
            return None if {None, tokenizer.unk_token_id} & set(tokens) else (place, tokens)
    return None


class ForcedTrainer(PolicyTrainer):
    twins = 2
    _config: FgpoConfig

    def _roll_out(self, rows: Sequence[Row]) -> None:
        super()._roll_out(rows)
        runner, first = self._runner, processes.rank() * len(rows)
        written = [row.record["response_ids"] for row in rows]
        found = {
            i: at for i, ids in enumerate(written) if (at := find_verdict(runner.tokenizer, ids))
        }
        asked = [
            (rows[i].request.prompt_ids + written[i][:place], [[token] for token in verdicts])
            for i, (place, verdicts) in found.items()
        ]
        weighed = zip(found.items(), log_likelihoods(runner.model, asked), strict=True)
        self._forks, starts = [Fork()] * len(rows), {}
        for (i, (place, verdicts)), logs in weighed:
            side = (first + i) % 2
            chances = (torch.tensor(logs) / self.temperature).softmax(dim=0)
            self._forks[i] = Fork(place, chances[side].item())
            if written[i][place] != verdicts[side]:
                starts[i] = [*written[i][:place], verdicts[side]]
        self._continue([rows[i] for i in starts], list(starts.values()))

    def _continue(self, rows: Sequence[Row], starts: Sequence[list[int]]) -> None:
        """Answer the rows again, from these first tokens."""
        runner, rests = self._runner, []
        for row, start in zip(rows, starts, strict=True):
            request, budget = row.request, row.request.settings.max_new_tokens - len(start)
            settings = replace(request.settings, max_new_tokens=budget, answer_tokens=0)
            ids = request.prompt_ids + start
            rest = replace(request, prompt_ids=ids, settings=settings, seed=request.seed + 1)
            rests.append(Row({"task": row.record["task"]}, rest, ""))
        super()._roll_out(rests)
        for row, start, done in zip(rows, starts, rests, strict=True):
            ids = start + done.record["response_ids"]
            row.record |= done.record | {"response_ids": ids}
            row.record["response"] = decode(runner.tokenizer, ids)

    def _token_advantages(self) -> list[list[float]]:
        forks, size = processes.joined(self._forks), self.num_generations
        rewards = processes.joined([reward for reward, _ in self._rewarded])
        exact = self._config.estimator == "exact"
        groups = (slice(start, start + size) for start in range(0, len(forks), size))
        every = [each for at in groups for each in forced_advantages(forks[at], rewards[at], exact)]
        mine = zip(self._completions, self._forks, processes.own_share(every), strict=True)
        return [
            [own.thought] * fork.place + [own.verdict] + [own.response] * len(ids[fork.place + 1 :])
            for ids, fork, own in mine
        ]
