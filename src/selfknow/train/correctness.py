"""Fit our head: the probe first, then whatever held-out rows show to improve on it.

The questions are cut into folds. Each linear model is cross-validated over them, and each member
of the ensemble never sees one of them. So every row gets an honest logit from all three parts, and
those decide the mix. The probe and the mix see only the model's own finished responses, so that
prefixes and answers written for it never pull the head below the probe there.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor

from selfknow.data.splits import split_by_question
from selfknow.errors import SelfKnowError
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.features import Layout
from selfknow.heads.network import MEMBERS
from selfknow.heads.signals import Signals
from selfknow.jobs import processes
from selfknow.train.examples import Examples
from selfknow.train.linear import (
    BLOCK,
    DiskMatrix,
    LinearFit,
    fit_logistic,
    inverse_deviation,
    standardisation,
)
from selfknow.train.trainer import Schedule, train_by_gradient

log = logging.getLogger("selfknow")

SCHEDULE = Schedule(epochs=2, learning_rate=5e-4, train_batch_size=32, weight_decay=0.1)
# Under one penalty, a kind of signal counts in proportion to its length, however many columns.
_KIND_LENGTHS = {"hidden": 1.0, "attention": 0.5, "sources": 0.3, "confidence": 0.4}
_SCALAR_GAIN = 4.0  # in the networks' input, where thousands of other columns would drown them
_MAX_LINEAR_ROWS = 30_000  # every step of the solver reads all their summaries
_SCALING_ROWS = 2_000
_EVIDENCE = 3.0  # nats that a part must gain on held-out rows; chance does so once in a hundred


def fit_correctness_head(
    head: CorrectnessHead,
    examples: Examples,
    own: Sequence[int],
    others: Sequence[int],
    schedule: Schedule,
    work: Path,
) -> None:
    """Fit on the rows `own`, and on `others`, which are further answers to the same questions."""
    records, questions = [examples.rows[i].record for i in own], examples.questions(own)
    parts = split_by_question(records, [1 / MEMBERS] * MEMBERS, schedule.seed)
    folds = {questions[i]: fold for fold, part in enumerate(parts) for i in part}
    indices = [*own, *others]
    fold_of = torch.zeros(len(examples.rows), dtype=torch.long)
    fold_of[indices] = torch.tensor([folds[question] for question in examples.questions(indices)])
    order = torch.randperm(len(indices), generator=torch.Generator().manual_seed(schedule.seed))
    scaling = sorted((indices[i] for i in order[:_SCALING_ROWS].tolist()), key=examples.tokens)
    places = sorted(order[:_MAX_LINEAR_ROWS].tolist(), key=lambda i: examples.tokens(indices[i]))
    sample, is_own = [indices[i] for i in places], torch.tensor(places) < len(own)

    probe, wide = _fit_linear_parts(head, examples, sample, is_own, fold_of[sample], work)
    _scale_tokens(head, examples, scaling)

    def members(signals: Signals) -> Tensor:
        return head.member_logits(head.features(signals))

    sees = fold_of[:, None] != torch.arange(MEMBERS)
    train_by_gradient(
        head.networks, members, examples, indices, schedule, work, weights=sees.float()
    )
    judged = torch.tensor(sample)[is_own].tolist()
    network = examples.map(members, judged, "Validating")[~sees[judged]]

    logits = torch.stack([probe, wide[is_own], network], dim=1).double().numpy()
    share = len(set(examples.questions(judged))) / len(judged)
    labels = examples.labels[judged].numpy()
    head.mix.copy_(torch.tensor(processes.on_first(lambda: choose_mix(logits, labels, share))))
    log.info("Weights of the probe, the wide model and the networks: %.2f, %.2f, %.2f.", *head.mix)


def choose_mix(parts: NDArray[np.float64], y: NDArray[np.float32], share: float) -> list[float]:
    """Start from the first part alone, and admit each other that passes a likelihood-ratio test.

    Args:
        parts: [rows, parts], held-out logits.
        share: Questions over rows. Samples of one question are not independent evidence.
    """

    def fit(chosen: list[int]) -> tuple[float, NDArray[np.float64]]:
        x = np.column_stack([parts[:, chosen], np.ones(len(y))])

        def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            z = x @ weights
            # The penalty keeps weights finite, and evidence modest, where the classes separate.
            value = (np.logaddexp(0, z) - y * z).sum() * share + weights @ weights / 2
            return value, x.T @ (expit(z) - y) * share + weights

        bounds = [(0, None)] * len(chosen) + [(None, None)]
        result = minimize(loss, np.full(x.shape[1], 0.3), jac=True, bounds=bounds)
        return result.fun, result.x[:-1]

    mix, chosen = np.eye(parts.shape[1])[0], [0]
    best = fit(chosen)[0]
    for part in range(1, parts.shape[1]):
        loss, weights = fit([*chosen, part])
        if loss < best - _EVIDENCE:
            best, chosen = loss, [*chosen, part]
            mix[chosen] = weights
    return mix.tolist()


@torch.no_grad()
def _fit_linear_parts(
    head: CorrectnessHead,
    examples: Examples,
    sample: Sequence[int],
    is_own: Tensor,
    fold_of: Tensor,
    work: Path,
) -> tuple[Tensor, Tensor]:
    """Fit the probe and the wide model in place, and give their held-out logits."""
    blocks = examples.stream(lambda signals: head.features(signals).summary, sample, "Summarising")
    raw = DiskMatrix((block for block in blocks if processes.rank() == 0), work)
    mean, scale = processes.on_first(lambda: standardisation(raw))
    if not mean.isfinite().all():
        raise SelfKnowError("The backbone gave NaN on some rows. Try --dtype float32.")
    head.summary_mean.copy_(mean)
    head.summary_scale.copy_(scale)

    emphasis = column_emphasis(head.layout)
    y = examples.labels[list(sample)]

    def folds(of: Tensor) -> list[list[int]]:
        return [(of == fold).nonzero()[:, 0].tolist() for fold in range(MEMBERS)]

    def fit_both() -> tuple[LinearFit, LinearFit]:
        parts = zip(raw.split(BLOCK), is_own.split(BLOCK), strict=True)
        width = head.probe.in_features
        x = DiskMatrix((((block - mean) * scale)[own, :width] for block, own in parts), work)
        probe = fit_logistic(x, y[is_own], folds(fold_of[is_own]))
        x = DiskMatrix(((block - mean) * scale * emphasis for block in raw.split(BLOCK)), work)
        wide = fit_logistic(x, y, folds(fold_of))
        return probe, wide._replace(weight=wide.weight * emphasis)

    probe, wide = processes.on_first(fit_both)
    for layer, fit in ((head.probe, probe), (head.wide, wide)):
        layer.weight.copy_(fit.weight)
        layer.bias.copy_(fit.bias)
    return probe.held_out, wide.held_out


def column_emphasis(layout: Layout) -> Tensor:
    columns: Counter[str] = Counter()
    for kind, size in layout.summary:
        columns[kind] += size
    runs = [(size, _KIND_LENGTHS[kind] / columns[kind] ** 0.5) for kind, size in layout.summary]
    return torch.cat([torch.full((size,), weight) for size, weight in runs])


def _scale_tokens(head: CorrectnessHead, examples: Examples, sample: Sequence[int]) -> None:
    """Standardise the networks' input, from each text's first two moments over its rows."""

    def moments(signals: Signals) -> Tensor:
        tokens, valid, _ = head.features(signals)
        weights = (valid / valid.sum(dim=1, keepdim=True))[:, None]
        return torch.cat([weights @ tokens, weights @ tokens.square()], dim=1)

    sums = (part.double().sum(dim=0) for part in examples.stream(moments, sample, "Scaling"))
    mean, square = reduce(torch.add, sums) / len(sample)
    scale = inverse_deviation(square - mean.square())
    scale[-head.layout.scalars :] *= _SCALAR_GAIN
    head.token_mean.copy_(mean)
    head.token_scale.copy_(scale)
