"""Intrinsic confidence, g: the share of a model's other samples that agree with a sentence."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from selfknow.data.records import Record, task_of
from selfknow.data.sentences import first_clause
from selfknow.engines.auxiliary import Chat, open_helper
from selfknow.errors import SelfKnowError
from selfknow.labels.entailment import Entailment
from selfknow.labels.judge import full_question
from selfknow.labels.options import AgreementOptions
from selfknow.labels.rules import answer_key
from selfknow.labels.rules.aliases import content, phrase
from selfknow.labels.rules.statements import LEAD_IN, stated_answer

MATCH, NLI = "match", "nli"
_PROMPT = """\
Does the response agree with the statement? Reply yes, no, or n/a if it does not say.

Question: {question}
Response: {reference}
Statement: {sentence}"""
_VERDICT = re.compile(r"\b(?:yes|no|n/a)\b", re.IGNORECASE)
_VALUES = {"yes": 1.0, "no": 0.0, "n/a": 0.5}
_VERDICT_TOKENS = 4
_NAME_WORDS = 3
_LETTER = re.compile(r"(?<=\w )[AI](?=\W*$)")  # as in Vitamin A
_NEGATIONS = frozenset({"not", "never", "neither", "nor"})


class Claim(NamedTuple):
    question: str
    task: str
    choices: tuple[str, ...]
    sentence: str
    reference: str


class Case(NamedTuple):
    """A response's sentences, and the texts of the other samples for its question."""

    record: Record
    sentences: Sequence[str]
    references: Sequence[str]


class Consistency(NamedTuple):
    """g for each sentence, None where no reference got a verdict; and how many verdicts failed."""

    values: list[float | None]
    failures: int


Agreement = Callable[[list[Claim]], Sequence[float | None]]
"""How far each reference agrees with its sentence, from 0 to 1; None if the judge failed."""


def open_agreement(options: AgreementOptions) -> Agreement:
    if options.agreement == MATCH:
        return lambda claims: [float(matches(claim)) for claim in claims]
    if options.agreement == NLI:
        return partial(_entailed, Entailment(options.nli_model, options.device))
    return partial(_judged, open_helper(options, "agreement"))


def consistencies(agreement: Agreement, cases: Sequence[Case]) -> list[Consistency]:
    """Empty references are left out. A claim that several cases share is judged once."""

    def claims(case: Case) -> list[list[Claim]]:
        record, references = case.record, list(filter(None, case.references))
        asked = full_question(record), task_of(record), tuple(record.get("choices") or ())
        return [[Claim(*asked, text, other) for other in references] for text in case.sentences]

    nested = list(map(claims, cases))
    distinct = dict.fromkeys(claim for case in nested for own in case for claim in own)
    unequal = [claim for claim in distinct if claim.sentence != claim.reference]
    verdicts = dict(zip(unequal, agreement(unequal), strict=True)) if unequal else {}
    results = []
    for case in nested:
        given = [[v for claim in own if (v := verdicts.get(claim, 1)) is not None] for own in case]
        failures = sum(map(len, case)) - sum(map(len, given))
        results.append(Consistency([fmean(own) if own else None for own in given], failures))
    return results


def matches(claim: Claim) -> bool:
    """The same answer in normal form; for trivia, also one whose new words are all in the other."""
    texts = claim.sentence, claim.reference
    key, other = (answer_key(text, claim.task, claim.choices) for text in texts)
    if key and (key == other or claim.task != "trivia"):
        return key == other
    said = list(map(_named, texts))
    new = [words - set(phrase(claim.question)) or words for words in said]
    if not all(new) or (new[0] ^ new[1]) & _NEGATIONS:
        return False
    # In a bare name the question's words count too: Henry VII is not Edward VII.
    compared = [new, said] if max(map(len, said)) <= _NAME_WORDS else [new]
    return all(ours <= theirs or theirs <= ours for ours, theirs in compared)


def _named(text: str) -> set[str]:
    """The content words of the answer, less what follows an announced one."""
    stated = stated_answer(text)
    stated = first_clause(stated) if LEAD_IN.search(text) else stated
    return {*content(phrase(stated)), *_LETTER.findall(stated)}


def _entailed(nli: Entailment, claims: list[Claim]) -> list[float | None]:
    results = nli.entailed([(f"{c.question} {c.reference}", c.sentence) for c in claims])
    return [None if isinstance(result, SelfKnowError) else float(result[0]) for result in results]


def _judged(chat: Chat, claims: list[Claim]) -> list[float | None]:
    replies = chat.reply([_PROMPT.format(**claim._asdict()) for claim in claims], _VERDICT_TOKENS)
    found = [_VERDICT.search(reply) if isinstance(reply, str) else None for reply in replies]
    return [_VALUES[verdict[0].lower()] if verdict else None for verdict in found]
