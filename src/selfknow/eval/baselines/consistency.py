"""How far further sampled answers agree: in words, in meaning, and by their semantic entropy."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path

from selfknow.chat.replies import final_answer, final_text
from selfknow.data.records import THINKING_ON, question_text
from selfknow.engines.resumable import run_job
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.eval.options import ConsistencyOptions
from selfknow.jobs.batches import Timed, cached
from selfknow.jobs.journal import Journal, digest
from selfknow.jobs.model_versions import auxiliary_version
from selfknow.labels.agreement import (
    Agreement,
    Case,
    Question,
    clusters,
    consistencies,
    equivalent,
    normal_form,
    overlap,
)
from selfknow.labels.entailment import Entailment

_BATCH = 32  # questions, for the entailment model, whose last rounds have few pairs a question
_Score = Callable[[Agreement, list[Case]], list[float | None]]


class ConsistencyBaselines:
    """The three baselines. They share one set of samples, and each is charged for all of it."""

    def __init__(self, options: ConsistencyOptions, runner: Runner) -> None:
        self._options, self._runner = options, runner
        self._rows: Sequence[Row] = ()

    def lexical(self, rows: Sequence[Row], work: Path) -> list[Timed]:
        """The samples' mean ROUGE-L F1 against the response."""
        (cases, drawing), start = self._sampled(rows, work), time.perf_counter()
        scores = _mean_agreement(overlap, cases)
        seconds = drawing + (time.perf_counter() - start) / len(rows)
        return [Timed(score, seconds) for score in scores]

    def semantic(self, rows: Sequence[Row], work: Path) -> list[Timed]:
        """The share of the samples that mean the same as the response."""
        return self._by_meaning("Semantic consistency", _mean_agreement, rows, work)

    def entropy(self, rows: Sequence[Row], work: Path) -> list[Timed]:
        return self._by_meaning("Semantic entropy", _negated_entropy, rows, work)

    def _by_meaning(self, name: str, score: _Score, rows: Sequence[Row], work: Path) -> list[Timed]:
        (cases, drawing), model = self._sampled(rows, work), self._options.nli_model
        version = auxiliary_version(model, None, work)
        nli = Entailment(model, self._options.device, Journal(work, f"entailment-{version[:12]}"))
        failure = SelfKnowError("The entailment model gave no verdict.")

        def compute(batch: list[Case]) -> list[Timed | SelfKnowError]:
            nli.seconds = 0.0  # the loop's clock would not count pairs that another baseline asked
            scores = score(partial(equivalent, nli), batch)
            seconds = drawing + nli.seconds / len(batch)
            return [failure if value is None else Timed(value, seconds) for value in scores]

        found = cached(name, work, (name, version), cases, lambda: compute, _BATCH)
        return [Timed(*result.value or (None, drawing)) for result in found]

    def _sampled(self, rows: Sequence[Row], work: Path) -> tuple[list[Case], float]:
        if rows is not self._rows:
            self._samples = _sample(self._runner, rows, work, self._options.baseline_samples)
            self._rows = rows
        return self._samples


def _mean_agreement(agreement: Agreement, cases: list[Case]) -> list[float | None]:
    """0 for a response that gives no answer."""
    return [
        None if failures or share is None else share * bool(normal_form(question, response))
        for (question, [response], _), ([share], failures) in zip(
            cases, consistencies(agreement, cases), strict=True
        )
    ]


def _negated_entropy(agreement: Agreement, cases: list[Case]) -> list[float | None]:
    """Minus the entropy, in nats, of the samples' clusters of meaning."""

    def negated(found: list[list[str]]) -> float:
        shares = [len(cluster) / sum(map(len, found)) for cluster in found]
        return math.fsum(p * math.log(p) for p in shares)  # in any order, so equal entropies tie

    return [negated(found) if found else None for found in clusters(agreement, cases)]


def _sample(
    runner: Runner, rows: Sequence[Row], work: Path, count: int
) -> tuple[list[Case], float]:
    """Each row's response with `count` samples, and the mean seconds that drawing them took."""
    keys, draws = [], {}
    for row in rows:
        task, messages = {"task": row.record["task"]}, row.request.messages
        thinks = {THINKING_ON: row.record.get(THINKING_ON)}
        asked = runner.row(task | thinks | {"prompt": row.request.prompt}).request
        settings = replace(asked.settings, temperature=1.0, top_p=0.95, top_k=50)
        seed = int(digest(messages or asked.prompt, runner.seed)[:7], 16)
        keys.append(key := digest(asked.prompt_ids, asdict(settings), seed))
        # A second stage takes the seed after its own, so seeds go up in twos.
        draws[key] = [
            Row(
                dict(task),
                replace(asked, settings=settings, seed=s, messages=messages),
                digest(key, s),
            )
            for s in range(seed, seed + 2 * count, 2)
        ]
    seconds = run_job(runner, list(chain(*draws.values())), work, None, "Sampling") or 0.0
    cases = []
    for row, key in zip(rows, keys, strict=True):
        question = Question.of(row.record, question_text(row.record))
        texts = [final_text(draw.record["response"], draw.request.prompt) for draw in draws[key]]
        first: dict[str, str] = {}  # one wording for each normal form leaves fewer pairs to ask
        response, *samples = (
            first.setdefault(normal_form(question, text), text)
            for text in (final_answer(row.record), *texts)
        )
        cases.append(Case(question, [response], samples))
    return cases, seconds * count
