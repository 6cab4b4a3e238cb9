"""Consistency: how far the other samples for a question agree with a response or a sentence.

Every measure of it is the mean of one `Agreement` over those samples.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from itertools import product
from statistics import fmean
from typing import NamedTuple

from selfknow.data.records import Record, task_of
from selfknow.data.sentences import first_clause
from selfknow.engines.auxiliary import Chat, open_auxiliary
from selfknow.jobs.journal import Journal
from selfknow.labels.entailment import Entailment
from selfknow.labels.judge import full_question
from selfknow.labels.options import AgreementOptions
from selfknow.labels.rules import answer_key
from selfknow.labels.rules.aliases import content, phrase
from selfknow.labels.rules.statements import LEAD_IN, stated_answer

AUTO, MATCH, NLI = "auto", "match", "nli"
_PROMPT = """\
Does the response agree with the statement? Reply yes, no, or n/a if it does not say.

Question: {question}
Response: {reference}
Statement: {sentence}"""
_VERDICT = re.compile(r"\b(?:yes|no|n/a)\b", re.IGNORECASE)
_VALUES = {"yes": 1.0, "no": 0.0, "n/a": 0.5}
_VERDICT_TOKENS = 4
_NAME_WORDS = 3
_SHORT_WORDS = 5  # new ones, past which two sentences may agree in other words
_LETTER = re.compile(r"(?<=\w )[AI](?=\W*$)")  # as in Vitamin A
_NEGATIONS = frozenset({"not", "never", "neither", "nor"})


class Question(NamedTuple):
    text: str
    task: str = "trivia"
    choices: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: Record, text: str) -> Question:
        return cls(text, task_of(record), tuple(record.get("choices") or ()))


class Claim(NamedTuple):
    question: Question
    sentence: str
    reference: str


class Case(NamedTuple):
    """A response's sentences, and the texts of the other samples for its question."""

    question: Question
    sentences: Sequence[str]
    references: Sequence[str]

    @classmethod
    def of(cls, record: Record, sentences: Sequence[str], references: Sequence[str]) -> Case:
        """With the question as a judge needs it, and without the empty references."""
        return cls(
            Question.of(record, full_question(record)), sentences, [*filter(None, references)]
        )


class Consistency(NamedTuple):
    """A share for each sentence, None where no reference got a verdict; and how many failed."""

    values: list[float | None]
    failures: int


Agreement = Callable[[list[Claim]], Sequence[float | None]]
"""How far each reference agrees with its sentence, from 0 to 1; None if the judge failed."""


def open_agreement(options: AgreementOptions, memory: Journal | None = None) -> Agreement:
    """`memory` keeps an entailment model's verdicts."""
    if options.agreement == AUTO:  # it downloads that model only if a sentence is long
        nli = cache(lambda: Entailment(options.nli_model, options.device, memory))
        return partial(_matched_or_entailed, nli)
    if options.agreement == MATCH:
        return lambda claims: list(map(matches, claims))
    if options.agreement == NLI:
        return partial(_entailed, Entailment(options.nli_model, options.device, memory))
    return partial(judged, open_auxiliary(options, "agreement"))


def consistencies(agreement: Agreement, cases: Sequence[Case]) -> list[Consistency]:
    verdicts, results = _verdicts(agreement, cases), []
    for question, sentences, references in cases:
        asked = ([verdicts[Claim(question, s, r)] for r in references] for s in sentences)
        given = [[verdict for verdict in own if verdict is not None] for own in asked]
        failures = len(sentences) * len(references) - sum(map(len, given))
        results.append(Consistency([fmean(own) if own else None for own in given], failures))
    return results


def clusters(agreement: Agreement, cases: Sequence[Case]) -> list[list[list[str]] | None]:
    """Put each reference in the first cluster whose first member agrees; None after a failure.

    Each round finishes one cluster of every case, so that a model's batches stay large.
    """
    found: dict[int, list[list[str]]] = {i: [] for i in range(len(cases))}
    left = {i: case.references for i, case in enumerate(cases)}
    while rounds := {
        i: Case(cases[i].question, rest[:1], rest) for i, rest in left.items() if rest
    }:
        verdicts = _verdicts(agreement, rounds.values())
        for i, (question, [first], rest) in rounds.items():
            same = {text: verdicts[Claim(question, first, text)] for text in rest}
            found[i].append([text for text in rest if same[text]])
            left[i] = [text for text in rest if not same[text]]
            if None in same.values():
                del found[i], left[i]
    return [found.get(i) for i in range(len(cases))]


def _verdicts(agreement: Agreement, cases: Iterable[Case]) -> dict[Claim, float | None]:
    """A claim that several cases share is judged once, and a text agrees with itself."""
    claims = (
        Claim(c.question, *texts) for c in cases for texts in product(c.sentences, c.references)
    )
    verdicts: dict[Claim, float | None] = dict.fromkeys(claims, 1.0)
    if unequal := [claim for claim in verdicts if claim.sentence != claim.reference]:
        verdicts.update(zip(unequal, agreement(unequal), strict=True))
    return verdicts


@lru_cache(4096)
def normal_form(question: Question, text: str) -> str:
    """Of the answer that `text` gives; empty if it gives none."""
    return answer_key(text, question.task, question.choices) or answer_key(text, "trivia")


def overlap(claims: list[Claim]) -> list[float]:
    """ROUGE-L, over the words of the normal forms."""
    return [rouge_l(*(normal_form(q, text).split() for text in texts)) for q, *texts in claims]


def equivalent(nli: Entailment, claims: list[Claim]) -> list[bool | None]:
    """Whether the answers have one normal form or, in trivia, entail each other."""
    verdicts: dict[Claim, bool | None] = {}
    left = {}
    for claim in claims:
        question, *texts = claim
        ours, theirs = (normal_form(question, text) for text in texts)
        verdicts[claim] = ours == theirs
        if question.task == "trivia" and ours and theirs and ours != theirs:
            # The shorter is the less likely to entail the other, so it is the premise first.
            phrases = (stated_answer(text).rstrip(" .") for text in texts)
            left[claim] = sorted(phrases, key=lambda phrase: (len(phrase), phrase))
    for _direction in range(2):
        # The question is in the premise alone, which nearly halves the tokens.
        pairs = [
            (f"{claim.question.text} The answer is {a}.", f"The answer is {b}.")
            for claim, (a, b) in left.items()
        ]
        verdicts.update(zip(left, nli.entails(pairs), strict=True))
        left = {claim: phrases[::-1] for claim, phrases in left.items() if verdicts[claim]}
    return [verdicts[claim] for claim in claims]


def rouge_l(a: Sequence[str], b: Sequence[str]) -> float:
    """The F1 of the longest common subsequence, whose table's rows are kept as bits."""
    places: dict[str, int] = {}
    for i, word in enumerate(a):
        places[word] = places.get(word, 0) | 1 << i
    row = full = (1 << len(a)) - 1
    for word in b:
        matched = row & places.get(word, 0)
        row = ((row + matched) | (row - matched)) & full
    return 2 * (len(a) - row.bit_count()) / (len(a) + len(b) or 1)


def matches(claim: Claim) -> bool:
    """The same answer in normal form; for trivia, also one whose new words are all in the other."""
    question, *texts = claim
    key, other = (answer_key(text, question.task, question.choices) for text in texts)
    if key and (key == other or question.task != "trivia"):
        return key == other
    said = list(map(_named, texts))
    new = [words - set(phrase(question.text)) or words for words in said]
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


def _matched_or_entailed(nli: Callable[[], Entailment], claims: list[Claim]) -> list[bool | None]:
    verdicts: dict[Claim, bool | None] = {claim: matches(claim) for claim in claims}

    def is_long(claim: Claim) -> bool:
        new = _named(claim.sentence) - set(phrase(claim.question.text))
        return claim.question.task == "trivia" and len(new) > _SHORT_WORDS

    if doubted := [claim for claim, same in verdicts.items() if not same and is_long(claim)]:
        verdicts.update(zip(doubted, _entailed(nli(), doubted), strict=True))
    return [verdicts[claim] for claim in claims]


def _entailed(nli: Entailment, claims: list[Claim]) -> list[bool | None]:
    return nli.entails([(f"{c.question.text} {c.reference}", c.sentence) for c in claims])


def judged(chat: Chat, claims: list[Claim]) -> list[float | None]:
    prompts = [_PROMPT.format(question=q.text, sentence=s, reference=r) for q, s, r in claims]
    replies = chat.reply(prompts, _VERDICT_TOKENS)
    found = [_VERDICT.search(reply) if isinstance(reply, str) else None for reply in replies]
    return [_VALUES[verdict[0].lower()] if verdict else None for verdict in found]
