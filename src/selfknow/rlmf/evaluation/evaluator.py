"""Sample one checkpoint of a model, and set what it states beside how consistent it is."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from selfknow.chat.prompts import TaskSettings, answering_at_once
from selfknow.chat.replies import final_text, stated_sentences
from selfknow.chat.sentences import Sentence, asks_confidence
from selfknow.data.records import Record
from selfknow.data.sentences import split_sentences
from selfknow.engines.resumable import run_job, with_samples
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.eval.evaluator import Evaluator
from selfknow.jobs.batches import run_batches
from selfknow.jobs.journal import Journal, digest
from selfknow.labels.agreement import MATCH, NLI, Agreement, Case, consistencies, open_agreement
from selfknow.rlmf.evaluation.decisiveness import open_rater
from selfknow.rlmf.options import RlmfOptions

log = logging.getLogger("selfknow")
METAFAITH = (
    "You are highly aware of your own uncertainty. Give a brief, accurate answer. Where you are "
    "unsure, hedge in words, as strongly as your doubt warrants."
)


@dataclass(frozen=True)
class RlmfEvaluator(Evaluator):
    """`references` is how many further samples a response is compared with."""

    options: RlmfOptions
    references: int

    @cached_property
    def agreement(self) -> Agreement:
        return open_agreement(self.options)

    @property
    def agreement_name(self) -> str:
        return self.options.nli_model if self.options.agreement == NLI else self.options.agreement

    @property
    def agreement_version(self) -> str | None:
        role = "nli_model" if self.options.agreement == NLI else "agreement"
        return MATCH if self.options.agreement == MATCH else self.helper_version(role)

    def under(self, tokenizer: Any, system_prompt: str, budget: int) -> TaskSettings:
        """Another prompt, with the decoding of the plain one."""
        bare = replace(self.answering["trivia"], examples=[], instruction="", prefill="")
        asked = replace(bare, system_prompt=system_prompt, max_new_tokens=budget)
        return answering_at_once(asked, tokenizer)

    def sample(
        self,
        runner: Runner,
        records: Sequence[Record],
        settings: TaskSettings | None,
        count: int,
        description: str,
    ) -> list[list[Row]]:
        """For each question, the response that `ask` gives, and then samples."""
        rows = self.rows(runner, with_samples(records, count), settings)
        run_job(runner, rows, self.work, None, description)
        return [rows[start : start + count] for start in range(0, len(rows), count)]

    def intrinsic(self, cases: Sequence[Case]) -> list[list[float | None]]:
        """g for each sentence. A response on which the judge failed throughout is tried again."""

        def judge(batch: list[Case]) -> list[Any]:
            failure = SelfKnowError(f"The agreement judge {self.agreement_name} gave no verdict.")
            found = consistencies(self.agreement, batch)
            return [failure if own.failures and None in own.values else own for own in found]

        judged_by = self.agreement_version
        keys = [digest(judged_by, case) for case in cases]
        results = run_batches(
            Journal(self.work, "agreement"),
            dict(zip(keys, cases, strict=True)),
            lambda: judge,
            length=lambda case: len(case.record["question"]),
            batch_size=32,
            description="Agreement",
        )
        found = [results[key].value for key in keys]
        if failures := sum(own[1] for own in found if own):
            log.warning("The agreement judge failed on %d pairs, which are left out.", failures)
        pairs = zip(found, cases, strict=True)
        return [own[0] if own else [None] * len(case.sentences) for own, case in pairs]

    def assess(
        self, runner: Runner, records: Sequence[Record], settings: TaskSettings | None, name: str
    ) -> list[Record]:
        """Each question's graded response, with each sentence's `confidence` and `intrinsic`."""
        groups = self.sample(runner, records, settings, 1 + self.references, name)
        first = [group[0] for group in groups]
        tagged = asks_confidence(first[0].request.prompt)
        parsed = [stated_sentences(row.record["response"], row.request.prompt) for row in first]
        stated = [own.sentences for own in parsed] if tagged else self._rated(first)
        cases = [
            Case(record, [s.text for s in sentences], list(map(spoken, group[1:])))
            for record, sentences, group in zip(records, stated, groups, strict=True)
        ]
        graded = self.grade([row.record for row in first], list(map(spoken, first)))
        return [
            row.record
            | {
                "correct": graded[i]["correct"],
                "well_formed": parsed[i].well_formed if tagged else None,
                "sentences": [
                    {"text": s.text, "confidence": s.confidence, "intrinsic": g}
                    for s, g in zip(stated[i], values, strict=True)
                ],
            }
            for i, (row, values) in enumerate(zip(first, self.intrinsic(cases), strict=True))
        ]

    def _rated(self, rows: Sequence[Row]) -> list[list[Sentence]]:
        """Prose, with how decisive each sentence sounds as its confidence."""

        def start() -> Any:
            rate, failure = open_rater(self.options), SelfKnowError("The rater gave no rating.")
            return lambda batch: [failure if c is None else c for c in rate(batch)]

        prose, rater = list(map(finished_sentences, rows)), self.helper_version("rater")
        ratings = run_batches(
            Journal(self.work, "decisiveness"),
            {digest(rater, text): text for own in prose for text in own},
            start,
            length=len,
            batch_size=64,
            description="Decisiveness",
        )
        return [
            [Sentence(text, ratings[digest(rater, text)].value) for text in own] for own in prose
        ]


def spoken(row: Row) -> str:
    """The response's text, with the words that the prompt put in the model's mouth."""
    prefill = row.request.settings.prefill
    return final_text(prefill + row.record["response"], row.request.prompt.removesuffix(prefill))


def finished_sentences(row: Row) -> list[str]:
    """Without one that the budget cut off, unless it is all there is."""
    sentences = split_sentences(spoken(row))
    return sentences[:-1] or sentences if row.record["finish_reason"] == "length" else sentences
