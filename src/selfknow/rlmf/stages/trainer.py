"""GRPO with metacognitive feedback. Plain RL is the same, with that term off."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from selfknow.chat.conversation import Conversation
from selfknow.chat.prompts import TaskSettings, answering_at_once
from selfknow.chat.replies import stated_sentences
from selfknow.chat.sentences import Tagged, write_sentences
from selfknow.data.records import Record
from selfknow.engines.likelihood import log_likelihoods
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.labels.agreement import Agreement, Case, consistencies
from selfknow.labels.judge import full_question
from selfknow.labels.rules import Grader, grade_records
from selfknow.rlmf.config import RlmfGrpoConfig
from selfknow.rlmf.stages.rewards import (
    Outcome,
    advantages,
    counterfactual,
    gold_faithfulness,
    metacognition,
    rewards,
)
from selfknow.train.grpo import PolicyTrainer

_SELF_PREDICTION = """\
Below are a question and your answer, with the confidence that you stated for each sentence. How \
sure are you that those confidences match your inner ones? Reply only with a number from 0.0 to 1.0.

Question: {question}
Your answer: {answer}"""
_REPLIES = [tenths / 10 for tenths in range(11)]
_PATIENCE = 3  # steps


@dataclass
class RlmfReward:
    """Rewards this process's share of a step. A group may span processes, so it gathers them.

    Attributes:
        advantages: Those of the share that it last rewarded.
        word_advantages: The same, for the tokens outside a confidence.
    """

    runner: Runner
    agreement: Agreement
    grader: Grader | None
    config: RlmfGrpoConfig
    advantages: list[float] = field(default_factory=list)
    word_advantages: list[float] = field(default_factory=list)
    _scored_ever: bool = False
    _parsed_ever: bool = False
    _steps: int = 0
    _example: str = ""

    def __call__(self, rows: Sequence[Row]) -> list[tuple[float | None, bool]]:
        outputs = [stated_sentences(row.record["response"], row.request.prompt) for row in rows]
        said = processes.joined([" ".join(s.text for s in output.sentences) for output in outputs])
        start, size = processes.rank() * len(rows), self.config.group
        stated = processes.joined(list(map(self._confidences, outputs)))
        cases, peers = [], []
        for place, (row, output) in enumerate(zip(rows, outputs, strict=True), start=start):
            group = range(place - place % size, place - place % size + size)
            others = [said[other] for other in group if other != place]
            cases.append(Case.of(row.record, [s.text for s in output.sentences], others))
            peers.append([c for other in group for c in stated[other]])
        mine = self._outcomes(rows, outputs, cases, peers)

        everyone = processes.joined(mine)
        self.advantages = self.word_advantages = self._own_advantages(everyone)
        if self.config.credit == "confidence":
            words = [each and Outcome(0, each.words, empty=each.empty) for each in everyone]
            digits = [Outcome(*x.gains, x.z) if x and x.gains else None for x in everyone]
            self.word_advantages = self._own_advantages(words)
            both = zip(mine, self._own_advantages(digits), self.word_advantages, strict=True)
            self.advantages = [digit if x and x.gains else word for x, digit, word in both]
        self._steps += 1
        self._scored_ever |= any(outcome and not outcome.empty for outcome in everyone)
        self._parsed_ever |= any(said)
        self._example = rows[0].record["response"]
        if self._steps >= _PATIENCE:
            self.check_progress()
        totals = [outcome and outcome.f + outcome.o for outcome in mine]
        return [(total, output.well_formed) for total, output in zip(totals, outputs, strict=True)]

    def _confidences(self, output: Tagged) -> list[float]:
        """Those that count; none if one of them is invalid."""
        stated = [sentence.confidence for sentence in output.sentences[: self.config.max_sentences]]
        return [c for c in stated if c is not None and None not in stated]

    def _own_advantages(self, everyone: list[Outcome | None]) -> list[float]:
        size = self.config.group
        groups = [everyone[first : first + size] for first in range(0, len(everyone), size)]
        return processes.own_share([a for group in groups for a in advantages(group, self.config)])

    def check_progress(self) -> None:
        if self._scored_ever:
            return
        cause = (
            "none that parsed got a reward: the --agreement judge or the grader failed"
            if self._parsed_ever
            else f"no output parsed as <sentence> and <confidence> pairs. One was "
            f"{self._example!r:.200}. Run `selfknow rlmf sft` first, or give `sft` more epochs or "
            "`grpo` more max_new_tokens"
        )
        raise SelfKnowError(f"GRPO stopped after {self._steps} steps, since {cause}.")

    def _outcomes(
        self,
        rows: Sequence[Row],
        outputs: Sequence[Tagged],
        cases: Sequence[Case],
        peers: Sequence[list[float]],
    ) -> list[Outcome | None]:
        """`peers` has, for each row, every confidence that its group stated."""
        graded: list[Record] = [
            row.record | {"response": output.untagged, "prompt": None, "correct": None}
            for row, output in zip(rows, outputs, strict=True)
        ]
        grade_records(graded, grader=self.grader)
        predictions = self.self_predictions(rows, outputs) if self.config.metacognitive else {}
        outcomes: list[Outcome | None] = []
        for i, found in enumerate(consistencies(self.agreement, cases)):
            output, correct = outputs[i], graded[i]["correct"]
            if not found.failures and None in found.values:
                # A group's only parsed output has no references, but no peers: any g will do.
                found = found._replace(values=[s.confidence or 0 for s in output.sentences])
            intrinsic = [g for g in found.values if g is not None]
            if correct is None or len(intrinsic) < len(found.values):
                outcomes.append(None)
                continue
            earned = rewards(output, intrinsic, correct, self.config.max_sentences)._asdict()
            weighted = (getattr(self.config, f"{name}_weight") * r for name, r in earned.items())
            f, *words, calibration = weighted
            z = None
            if intrinsic:
                z = metacognition(predictions.get(i), gold_faithfulness(output, intrinsic))
            # Faithfulness holds the penalty for filler too, but only words can learn from that.
            filler = len(output.sentences) > (self.config.max_sentences or math.inf)
            worded = sum(words) - filler * self.config.faithfulness_weight
            gains = None
            if self._confidences(output):
                usual = counterfactual(peers[i], intrinsic, correct, self.config.max_sentences)
                gains = (
                    f - self.config.faithfulness_weight * usual[0],
                    calibration - self.config.calibration_weight * usual[1],
                )
            outcomes.append(Outcome(f, sum(words) + calibration, z, not intrinsic, worded, gains))
        return outcomes

    def self_predictions(self, rows: Sequence[Row], outputs: Sequence[Tagged]) -> dict[int, float]:
        """F_pred: the mean of the tenths from 0.0 to 1.0, by their likelihood as the reply."""
        runner, asked = self.runner, {}
        settings = answering_at_once(TaskSettings(), runner.tokenizer)
        replies = [runner.encode(f"{value:.1f}") for value in _REPLIES]
        room = runner.decoder.context - max(map(len, replies))
        for i, (row, output) in enumerate(zip(rows, outputs, strict=True)):
            shown = {
                "question": full_question(row.record),
                "answer": write_sentences(output.sentences),
            }
            messages = settings.messages(Conversation.ask(_SELF_PREDICTION.format(**shown)))
            ids = runner.encode(settings.render(runner.tokenizer, messages))
            if output.sentences and len(ids) <= room:
                asked[i] = ids, replies
        sums = log_likelihoods(runner.model, list(asked.values()))
        means = [torch.tensor(own).softmax(dim=0) @ torch.tensor(_REPLIES) for own in sums]
        return {i: mean.item() for i, mean in zip(asked, means, strict=True) if mean.isfinite()}


class RlmfTrainer(PolicyTrainer):
    """Puts the feedback's advantages in place of TRL's."""

    _reward: RlmfReward

    def _token_advantages(self) -> list[list[float]]:
        reward, tokenizer = self._reward, self._runner.tokenizer
        if self.state.global_step + 1 == self.state.max_steps < _PATIENCE:
            reward.check_progress()
        most = reward.config.max_sentences
        each = zip(self._completions, reward.advantages, reward.word_advantages, strict=True)
        return [
            [whole if stated else words for stated in confidence_digits(tokenizer, ids, most)]
            for ids, whole, words in each
        ]


def confidence_digits(tokenizer: Any, ids: list[int], most: int | None = None) -> Iterator[bool]:
    """For each token, whether it holds a digit of one of the first `most` confidences."""
    text = ""
    for piece in tokenizer.convert_ids_to_tokens(ids):
        inside = text.rfind("<confidence>") > text.rfind("</confidence>")
        inside &= text.count("<confidence>") <= (most or math.inf)
        yield inside and any(map(str.isdigit, piece or ""))
        text += piece or ""
