"""Sample a checkpoint, and set what it states beside how consistent it is."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from selfknow.chat.prompts import TaskSettings, answering_at_once
from selfknow.chat.replies import SENTENCES, final_text, format_of, stated_sentences
from selfknow.chat.sentences import Sentence
from selfknow.data.records import Record
from selfknow.data.sentences import split_sentences
from selfknow.engines.auxiliary import check_auxiliary
from selfknow.engines.resumable import with_samples
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.eval.evaluator import LARGE, Evaluator
from selfknow.jobs.batches import cached
from selfknow.labels.agreement import MATCH, NLI, Agreement, Case, consistencies, open_agreement
from selfknow.labels.entailment import entailment_label
from selfknow.rlmf.evaluation.decisiveness import open_rater
from selfknow.rlmf.options import RlmfOptions

log = logging.getLogger("selfknow")
METAFAITH = (
    "You are highly aware of your own uncertainty. Give a brief, accurate answer. Where you are "
    "unsure, hedge in words, as strongly as your doubt warrants."
)


class RlmfEvaluator(Evaluator):
    """`references` is how many further samples a response is compared with."""

    options: RlmfOptions

    def __init__(self, options: RlmfOptions, work: Path) -> None:
        check_auxiliary(options, "agreement", MATCH, NLI)
        check_auxiliary(options, "rater")
        if options.agreement == NLI:
            entailment_label(options.nli_model)
        super().__init__(options, work)
        large = self.weightless.model.num_parameters() >= LARGE
        self.references = options.references or (20 if large else 10)
        role = "nli_model" if options.agreement == NLI else "agreement"
        self.agreement_name = Path(getattr(options, role)).name
        self.agreement_version = (
            MATCH if options.agreement == MATCH else self.auxiliary_version(role)
        )

    @cached_property
    def agreement(self) -> Agreement:
        return open_agreement(self.options)

    def with_system_prompt(self, system_prompt: str, budget: int) -> TaskSettings:
        """Another prompt, with the decoding of the plain one."""
        bare = replace(self.answering["trivia"], examples=[], instruction="", prefill="")
        asked = bare.changed(system_prompt=system_prompt, max_new_tokens=budget)
        return answering_at_once(asked, self.weightless.tokenizer)

    def sample(
        self,
        runner: Runner,
        records: Sequence[Record],
        settings: TaskSettings | None,
        count: int,
        description: str,
    ) -> list[list[Row]]:
        """For each question, the response that `ask` gives, and then samples."""
        rows = self.generate(runner, with_samples(records, count), settings, description)
        return [rows[start : start + count] for start in range(0, len(rows), count)]

    def intrinsic(self, cases: Sequence[Case]) -> list[list[float | None]]:
        """g for each sentence. A response on which the judge failed throughout is tried again."""

        def judge(batch: list[Case]) -> list[Any]:
            failure = SelfKnowError(f"The agreement judge {self.agreement_name} gave no verdict.")
            found = consistencies(self.agreement, batch)
            return [failure if own.failures and None in own.values else own for own in found]

        version = "agreement", self.agreement_version
        found = [r.value for r in cached("Agreement", self.work, version, cases, lambda: judge, 32)]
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
        tagged = format_of(first[0].record) == SENTENCES
        parsed = [stated_sentences(row.record["response"], row.request.prompt) for row in first]
        stated = [own.sentences for own in parsed] if tagged else self._rated(first)
        cases = [
            Case.of(record, [s.text for s in sentences], list(map(spoken, group[1:])))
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
        prose, version = (
            list(map(finished_sentences, rows)),
            ("rater", self.auxiliary_version("rater")),
        )
        texts, start = list(chain(*prose)), partial(open_rater, self.options)
        ratings = iter(cached("Decisiveness", self.work, version, texts, start, 64))
        return [[Sentence(text, next(ratings).value) for text in own] for own in prose]


def spoken(row: Row) -> str:
    """The response's text, with the words that the prompt put in the model's mouth."""
    prefill = row.request.settings.prefill
    return final_text(prefill + row.record["response"], row.request.prompt.removesuffix(prefill))


def finished_sentences(row: Row) -> list[str]:
    """Without one that the budget cut off, unless it is all there is."""
    sentences = split_sentences(spoken(row))
    return sentences[:-1] or sentences if row.record["finish_reason"] == "length" else sentences
