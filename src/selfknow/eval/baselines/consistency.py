"""How far further sampled answers agree: in words, in meaning, and by their semantic entropy.

The three share one set of samples through the work folder, and each is charged for all of it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

from selfknow.chat.replies import final_answer, final_text
from selfknow.data.records import question_text
from selfknow.engines.engine import Request
from selfknow.engines.runner import Row, Runner
from selfknow.errors import SelfKnowError
from selfknow.eval.options import ConsistencyOptions
from selfknow.jobs.batches import Timed, run_batches
from selfknow.jobs.journal import Journal, digest
from selfknow.jobs.model_versions import helper_version
from selfknow.labels.entailment import Answers, Entailment

_QUESTIONS_A_BATCH = 32  # for the entailment model, whose last rounds have few pairs a question


def lexical_consistency(
    options: ConsistencyOptions, runner: Runner, rows: Sequence[Row], work: Path
) -> list[Timed]:
    """The samples' mean ROUGE-L F1 against the response, over the words of their normal forms."""
    results = []
    for answers, seconds in _sample(runner, rows, work, options.baseline_samples):
        start = time.perf_counter()
        response, *samples = (key.split() for key in answers.keys)
        score = fmean(rouge_l(response, sample) for sample in samples)
        results.append(Timed(score, seconds + time.perf_counter() - start))
    return results


def semantic_consistency(
    options: ConsistencyOptions, runner: Runner, rows: Sequence[Row], work: Path
) -> list[Timed]:
    """The share of the samples that mean the same as the response; 0 if it gives no answer."""
    samples = range(1, options.baseline_samples + 1)

    def shares(nli: Entailment, batch: list[Answers]) -> list[float]:
        same = iter(nli.same([(answers, 0, i) for answers in batch for i in samples]))
        return [fmean([next(same) for _ in samples]) * bool(answers.keys[0]) for answers in batch]

    return _by_meaning("Semantic consistency", shares, options, runner, rows, work)


def semantic_entropy(
    options: ConsistencyOptions, runner: Runner, rows: Sequence[Row], work: Path
) -> list[Timed]:
    """Minus the entropy, in nats, of the samples' clusters of meaning."""

    def negated(nli: Entailment, batch: list[Answers]) -> list[float]:
        count, found = options.baseline_samples, nli.clusters(batch, start=1)
        # fsum does not depend on the order, so equal entropies tie exactly.
        return [math.fsum(len(c) / count * math.log(len(c) / count) for c in cs) for cs in found]

    return _by_meaning("Semantic entropy", negated, options, runner, rows, work)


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


def _by_meaning(
    description: str,
    score: Callable[[Entailment, list[Answers]], list[float]],
    options: ConsistencyOptions,
    runner: Runner,
    rows: Sequence[Row],
    work: Path,
) -> list[Timed]:
    sampled = _sample(runner, rows, work, options.baseline_samples)
    version = helper_version(options.nli_model, None, work)
    nli = Entailment(options.nli_model, options.device, Journal(work, f"entailment-{version[:12]}"))

    def compute(batch: list[Answers]) -> list[Timed | SelfKnowError]:
        scores = score(nli, batch)
        return [a.failure or Timed(s, a.seconds) for a, s in zip(batch, scores, strict=True)]

    keys = [digest(description, version, a.question, a.texts, a.keys) for a, _ in sampled]
    results = run_batches(
        Journal(work, "meanings"),
        {key: answers for key, (answers, _) in zip(keys, sampled, strict=True)},
        lambda: compute,
        length=lambda answers: len(answers.question),
        batch_size=_QUESTIONS_A_BATCH,
        description=description,
    )
    # The loop's own clock would let the second baseline off the pairs that the first has asked.
    compared = [Timed(*results[key].value or (None, 0.0)) for key in keys]
    return [Timed(c.value, c.seconds + s) for c, (_, s) in zip(compared, sampled, strict=True)]


def _sample(
    runner: Runner, rows: Sequence[Row], work: Path, count: int
) -> list[tuple[Answers, float]]:
    """Each row's response followed by `count` samples, and the seconds that drawing them took."""
    keys, requests, author = [], {}, runner.author(work)
    for row in rows:
        unanswered = runner.row({"prompt": row.request.prompt, "task": row.record["task"]}).request
        settings = replace(unanswered.settings, temperature=1.0, top_p=0.95, top_k=50)
        draw = digest(row.request.messages or unanswered.prompt, runner.seed)
        keys.append(digest(author, unanswered.prompt_ids, draw, asdict(settings), count))
        requests[keys[-1]] = replace(
            unanswered, settings=settings, seed=int(draw[:7], 16), messages=row.request.messages
        )

    def write(batch: list[Request]) -> list[list[str]]:
        # A second stage takes the seed after its own, so seeds go up in twos.
        draws = [replace(r, seed=r.seed + 2 * i) for r in batch for i in range(count)]
        done = iter(runner.complete(draws))
        return [[final_text(next(done).text, r.prompt) for _ in range(count)] for r in batch]

    # Whole questions go in a batch, so that each prompt is computed once.
    longest = max(requests.values(), key=lambda r: len(r.prompt_ids) + r.settings.max_new_tokens)
    room = len(runner.batches([Row({"task": ""}, longest, "")] * runner.batch_size)[0])
    drawn = run_batches(
        Journal(work, "samples"),
        requests,
        lambda: write,
        length=lambda request: len(request.prompt_ids),
        batch_size=max(room // count, 1),
        description="Sampling",
    )
    sampled = []
    for row, key in zip(rows, keys, strict=True):
        record = row.record
        texts = [final_answer(record), *drawn[key].value]
        answers = Answers(question_text(record), texts, record["task"], record.get("choices"))
        sampled.append((answers, drawn[key].seconds))
    return sampled
