"""Fit our head: the probe first, then whatever held-out rows show to improve on it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from selfknow.data.splits import split_by_question
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.features import read_features
from selfknow.heads.signals import Signals
from selfknow.inference import processes
from selfknow.train.examples import Examples
from selfknow.train.linear import fit_logistic, standardisation
from selfknow.train.trainer import Schedule, descend

SCHEDULE = Schedule(epochs=3, learning_rate=3e-4, train_batch_size=32, weight_decay=0.1)
_FOLDS = 5
_MAX_LINEAR_ROWS = 20_000  # their summaries must fit in memory
_EVIDENCE = 2.0  # standard errors by which a richer model must win before it gets any weight


def fit_correctness_head(
    head: CorrectnessHead,
    examples: Examples,
    indices: Sequence[int],
    schedule: Schedule,
    work: Path,
) -> None:
    generator = torch.Generator().manual_seed(schedule.seed)
    drawn = torch.randperm(len(indices), generator=generator)[:_MAX_LINEAR_ROWS].sort().values
    sample = [indices[i] for i in drawn.tolist()]
    records = [examples.rows[i].record for i in sample]
    folds = split_by_question(records, [1 / _FOLDS] * _FOLDS, schedule.seed)
    y = examples.labels[sample]
    x = examples.map(lambda s: read_features(s).summary, sample, "Summarising")
    mean, scale = standardisation(x)
    x.sub_(mean).mul_(scale)
    probe, wide = processes.on_first(
        lambda: (fit_logistic(x[:, head.probe_columns], y, folds), fit_logistic(x, y, folds))
    )
    with torch.no_grad():
        head.summary_mean.copy_(mean)
        head.summary_scale.copy_(scale)
        for layer, fit in ((head.probe, probe), (head.wide, wide)):
            layer.weight.copy_(fit.weight)
            layer.bias.copy_(fit.bias)

    def network(signals: Signals) -> Tensor:
        return head.network_logits(read_features(signals))

    descend(head.network, network, examples, indices, schedule, work)
    head.mix.copy_(torch.tensor([0.0, 1.0, 0.0]))
