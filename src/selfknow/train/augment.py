"""More rows to fit, from the same questions: unfinished responses, and answers written for it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from random import Random

from selfknow.engines.resumable import run_job
from selfknow.eval.baselines.trained import probe_features, probe_spec
from selfknow.train.examples import Examples
from selfknow.train.foils import gold_and_foils

log = logging.getLogger("selfknow")
_TOKENS_A_PREFIX = 16
_MOST_PREFIXES = 4  # of one response


def add_prefixes(examples: Examples, indices: Sequence[int], seed: int) -> list[int]:
    """Cut responses at random, so that the head learns to foresee how one will end."""
    draw, cuts = Random(seed), []
    for i in indices:
        length = examples.response_length(i)
        count = int(min(length / _TOKENS_A_PREFIX, _MOST_PREFIXES) + draw.random())
        cuts += [(i, tokens) for tokens in draw.sample(range(length), count)]
    return examples.add_prefixes(cuts)


def add_written(
    examples: Examples, indices: Sequence[int], share: float, seed: int, work: Path
) -> list[int]:
    """Add a gold answer and a foil for `share` of the questions."""
    if not share:
        return []
    runner = examples.runner
    # Reversed, so that each question keeps its first row, which is the greedy one.
    firsts = sorted(
        dict(zip(examples.questions(indices)[::-1], indices[::-1], strict=True)).values()
    )
    spec = probe_spec(runner.decoder.shape)
    states = examples.map(lambda s: probe_features(s.select(spec)), firsts, "Finding foils")
    pairs = gold_and_foils([examples.rows[i].record for i in firsts], states, seed)
    pairs = Random(seed).sample(pairs, round(share * len(pairs)))
    log.info("Adding a gold and a wrong answer to %d questions.", len(pairs))
    rows = runner.rows([record for pair in pairs for record in pair])
    if examples.cache is not None:
        run_job(runner, rows, work, examples.cache, "Reading gold and wrong answers")
    return examples.extend(rows)
