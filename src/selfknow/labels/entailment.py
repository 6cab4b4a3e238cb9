"""Whether answers to one question mean the same, by natural-language inference.

The model is slow, so as few pairs as possible reach it, in batches that span many questions.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from transformers import AutoModelForSequenceClassification

from selfknow.engines.auxiliary.weights import in_batches, load_helper, padded
from selfknow.errors import SelfKnowError
from selfknow.jobs.journal import Journal, digest
from selfknow.labels.rules import answer_key
from selfknow.labels.rules.statements import stated_answer
from selfknow.modeling.pretrained import read_config

_BATCH_ROWS = 32
Pair = tuple[str, str]


@dataclass
class Answers:
    """Final texts that answer one question, and what comparing them has cost.

    Math and multiple-choice answers are compared by their normal form alone.

    Attributes:
        keys: Each text's normal form; empty if it gives no answer.
        seconds: The model's time on every pair that these needed, even one that was known.
        failure: Why a pair could not be compared, which makes the results for these void.
    """

    question: str
    texts: Sequence[str]
    task: str = "trivia"
    choices: Sequence[str] | None = None
    keys: list[str] = field(init=False)
    seconds: float = 0.0
    failure: SelfKnowError | None = None

    def __post_init__(self) -> None:
        self.keys = [
            answer_key(text, self.task, self.choices) or answer_key(text, "trivia")
            for text in self.texts
        ]

    def phrase(self, index: int) -> str:
        """The answer without its lead-in, as the first text of its normal form words it."""
        return stated_answer(self.texts[self.keys.index(self.keys[index])]).rstrip(" .")


def entailment_label(name: str) -> int:
    """The model's class for entailment. Reading it loads no weights."""
    labels = read_config(os.path.expanduser(name), {}).get("id2label") or {}
    for index, label in labels.items():
        if label.casefold().startswith("entail"):
            return int(index)
    raise SelfKnowError(f"{name} is not an entailment model: none of its labels is entailment.")


class Entailment:
    """An entailment model, loaded at the first pair that `memory` lacks."""

    def __init__(self, name: str, device: str | None = None, memory: Journal | None = None) -> None:
        self.name, self._device, self._label = name, device, entailment_label(name)
        self._memory = {} if memory is None else memory
        self._remember = self._memory.update if memory is None else memory.add

    def same(self, pairs: Sequence[tuple[Answers, int, int]]) -> list[bool]:
        """Whether each two of a question's answers are equal, or entail each other."""
        verdicts = [answers.keys[i] == answers.keys[j] for answers, i, j in pairs]
        open_pairs: dict[tuple[int, str, str], list[int]] = {}
        for place, (answers, i, j) in enumerate(pairs):
            comparable = answers.task == "trivia" and answers.keys[i] and answers.keys[j]
            if comparable and not verdicts[place] and not answers.failure:
                # The shorter is the less likely to entail the other, so it is the premise first.
                a, b = sorted((answers.phrase(i), answers.phrase(j)), key=lambda t: (len(t), t))
                open_pairs.setdefault((id(answers), a, b), []).append(place)

        left = [(pairs[places[0]][0], a, b, places) for (_, a, b), places in open_pairs.items()]
        for _direction in range(2):
            entailed = self._entails([(answers, a, b) for answers, a, b, _ in left])
            left = [(q, b, a, at) for (q, a, b, at), yes in zip(left, entailed, strict=True) if yes]
        for *_, places in left:
            for place in places:
                verdicts[place] = True
        return verdicts

    def clusters(self, questions: Sequence[Answers], start: int = 0) -> list[list[list[int]]]:
        """Put each answer from `start` on in the first cluster whose first member means the same.

        Each round finishes one cluster of every question, so that batches stay large.
        """
        found: list[list[list[int]]] = [[] for _ in questions]
        left = [list(range(start, len(answers.texts))) for answers in questions]
        while any(left):
            pairs = [(q, rest[0], i) for q, rest in zip(questions, left, strict=True) for i in rest]
            verdicts = iter(self.same(pairs))
            for clusters, rest in zip(found, left, strict=True):
                if members := [i for i in rest if next(verdicts)]:
                    clusters.append(members)
                    rest[:] = [i for i in rest if i not in members]
        return found

    def _entails(self, asked: Sequence[tuple[Answers, str, str]]) -> list[bool]:
        # The question is in the premise alone, which nearly halves the tokens.
        pairs = [(f"{q.question} The answer is {a}.", f"The answer is {b}.") for q, a, b in asked]
        verdicts = []
        for result, (answers, _, _) in zip(self.entailed(pairs), asked, strict=True):
            if isinstance(result, SelfKnowError):
                answers.failure, result = result, (False, 0.0)
            answers.seconds += result[1]
            verdicts.append(result[0])
        return verdicts

    def entailed(self, pairs: Sequence[Pair]) -> list[tuple[bool, float] | SelfKnowError]:
        """`_classify`, of the premises and hypotheses that are not remembered."""
        keys = [digest(pair) for pair in pairs]
        new = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in self._memory}
        fresh = dict(zip(new, self._classify(list(new.values())), strict=True)) if new else {}
        self._remember({k: v for k, v in fresh.items() if not isinstance(v, SelfKnowError)})
        return [fresh.get(key) or self._memory[key] for key in keys]

    def _classify(self, pairs: list[Pair]) -> list[tuple[bool, float] | SelfKnowError]:
        """Whether entailment is each pair's likeliest class, and the seconds that it took."""
        model, tokenizer = self._loaded
        # BART counts the end tokens in a text, so one that a user typed must stay plain text.
        encoded = tokenizer(*map(list, zip(*pairs, strict=True)), split_special_tokens=True)
        segments = encoded.get("token_type_ids")
        segments_of = dict(zip(map(tuple, encoded["input_ids"]), segments or (), strict=False))

        def classify(batch: list[list[int]]) -> list[Any]:
            start = time.perf_counter()
            inputs = padded(batch, tokenizer.pad_token_id or 0, model.device)
            if segments:
                types = [segments_of[tuple(ids)] for ids in batch]
                inputs["token_type_ids"] = padded(types, 0, model.device)["input_ids"]
            logits = model(**inputs).logits.cpu()
            seconds = (time.perf_counter() - start) / len(batch)
            return [
                (int(row.argmax()) == self._label, seconds)
                if row.isfinite().all()
                else SelfKnowError(f"{self.name} gave NaN in {model.dtype}.")
                for row in logits
            ]

        return in_batches(model, encoded["input_ids"], classify, most=_BATCH_ROWS)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model, tokenizer = load_helper(AutoModelForSequenceClassification, self.name, self._device)
        model.config.use_cache = False
        return model, tokenizer
