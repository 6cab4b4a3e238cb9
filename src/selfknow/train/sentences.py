"""Fit a head's scores for sentences, on the rows whose wrong parts are marked in `spans`."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional as F

from selfknow.data.records import Record, question_text
from selfknow.data.spans import has_spans, response_sentences, sentence_labels
from selfknow.data.splits import split_by_question
from selfknow.engines.prompting import shows_passage
from selfknow.eval import metrics
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.features import Layout, token_features
from selfknow.heads.sentences import (
    VIEWS,
    SentenceHead,
    combined,
    ranges_of,
    view_weights,
    views,
    whole_inputs,
)
from selfknow.heads.signals import Signals
from selfknow.jobs import processes
from selfknow.modeling.wrapper import SelfKnowMixin
from selfknow.train.examples import Examples
from selfknow.train.linear import BLOCK, DiskMatrix, fit_logistic, standardisation
from selfknow.train.platt import fit_calibrator

log = logging.getLogger("selfknow")
LEAST_SENTENCES = 20  # right ones, and wrong ones
_MOST_SENTENCES = 20_000  # every step of the solver reads them all
_FOLDS = 5
_PASSAGE_WORDS = 60
_VIEW_LENGTHS = (1.0, 1.0, 1.0, 0.7, 0.6)
_KIND_LENGTHS = {"hidden": 1.0, "attention": 0.6, "sources": 0.4, "confidence": 0.3}
_PRIOR_PULL = (3.0, 3.0, 3.0, 0.25)  # on the weights of the whole, and on its bias

Labels = dict[int, list[bool | None]]  # by the row's index in `Examples`


def add_sentences(
    head: CorrectnessHead, examples: Examples, fitted: Sequence[int], seed: int, work: Path
) -> None:
    """Give `head` a `SentenceHead`, if `spans` label sentences enough."""
    records = {i: examples.rows[i].record for i in dict.fromkeys(fitted)}
    labels = {i: sentence_labels(record) for i, record in records.items() if has_spans(record)}
    right, wrong = (sum(own.count(value) for own in labels.values()) for value in (True, False))
    questions = len(set(examples.questions(list(labels))))
    if min(right, wrong) < LEAST_SENTENCES or questions < _FOLDS:
        log.warning(
            "The head will not score sentences: `spans` give %d right and %d wrong ones to fit, "
            "for %d questions. It takes %d of each, for %d questions.",
            *(right, wrong, questions, LEAST_SENTENCES, _FOLDS),
        )
        return
    # An answer of one sentence labels that sentence. As many of those join as there are marked.
    draw = Random(seed)
    lone = [i for i, r in records.items() if i not in labels and len(response_sentences(r)) == 1]
    for i in draw.sample(lone, min(len(lone), right + wrong)):
        labels[i] = [bool(records[i]["correct"])]
    labels = {i: own for i, own in labels.items() if {True, False} & set(own)}
    share = min(_MOST_SENTENCES / sum(map(len, labels.values())), 1)
    chosen = sorted(draw.sample(list(labels), max(round(share * len(labels)), 1)))
    labels = {i: labels[i] for i in sorted(chosen, key=examples.tokens)}
    head.set_sentences(_fit(head, examples, labels, seed, work))


@torch.no_grad()
def _fit(
    head: CorrectnessHead, examples: Examples, labels: Labels, seed: int, work: Path
) -> SentenceHead:
    """The two models are fitted as a part that they share, and a difference."""
    indices, layout = list(labels), head.layout
    records = [examples.rows[i].record for i in indices]
    every = [(place, y) for place, i in enumerate(indices) for y in labels[i]]
    known = torch.tensor([y is not None for _, y in every])
    places = torch.tensor([place for place, _ in every])[known]
    y = torch.tensor([bool(y) for _, y in every])[known].float()
    passage = torch.tensor([float(_has_passage(record)) for record in records])
    folds = [part for part in split_by_question(records, [1 / _FOLDS] * _FOLDS, seed) if part]

    def summaries(signals: Signals) -> Tensor:
        tokens, weights = _tokens(head, signals), view_weights(signals.select(head.spec))
        parts = zip(tokens, weights, ranges_of(signals), strict=True)
        return torch.cat([views(*part).flatten(1) for part in parts])

    def labelled() -> Iterator[Tensor]:
        done = 0
        for block in examples.stream(summaries, indices, "Reading sentences"):
            if processes.rank() == 0:
                yield block[known[done : done + len(block)]]
            done += len(block)

    raw = DiskMatrix(labelled(), work)
    prompts = examples.map(lambda s: _tokens(head, s.split(1)[0])[:, 0], indices, "Reading prompts")

    def solve() -> SentenceHead:
        fit, both = SentenceHead(layout).requires_grad_(False), len(passage.unique()) > 1
        mean, scale = standardisation(raw)
        scale *= _emphasis(layout)

        def columns(block: Tensor, has_passage: Tensor) -> Tensor:
            x, sign = (block - mean) * scale, 2 * has_passage[:, None] - 1
            return torch.cat([x, x * sign, sign], dim=1) if both else x

        x = DiskMatrix(map(columns, raw.split(BLOCK), passage[places].split(BLOCK)), work)
        rows = [torch.isin(places, torch.tensor(fold)).nonzero()[:, 0].tolist() for fold in folds]
        linear = fit_logistic(x, y, rows)
        platt = fit_calibrator(linear.held_out.numpy(), y.numpy(), logits=True)
        auroc = metrics.auroc(y.numpy(), linear.held_out.numpy())
        log.info("Cross-validated AUROC on %d sentences: %.3f.", len(y), auroc)

        size, signs = len(mean), torch.tensor([[-1.0], [1.0]])
        shared, apart, step = F.pad(linear.weight, (0, (size + 1) * (not both))).split(size)
        weight = (shared + signs * apart) * scale * platt.scale
        bias = (linear.bias + signs * step) * platt.scale + platt.bias - weight @ mean[:, None]
        fit.project.weight.copy_(weight.view(2 * VIEWS, -1))
        fit.project.bias.copy_((bias / VIEWS).expand(2, VIEWS).flatten())
        fit.gate.weight.zero_(), fit.gate.bias.zero_()
        if both:
            centre, spread = standardisation(prompts)
            gate = fit_logistic((prompts - centre) * spread, passage, folds)
            fit.gate.weight.copy_(gate.weight * spread)
            fit.gate.bias.copy_(gate.bias - gate.weight * spread @ centre)
        return fit

    return processes.on_first(solve)


def _has_passage(record: Record) -> bool:
    """A long turn or trivia question is taken to hold a passage that was pasted in."""
    turns = [t["content"] for t in record.get("messages") or () if t["role"] != "assistant"]
    words = max(len(text.split()) for text in turns or [question_text(record)])
    return shows_passage(record) or (words >= _PASSAGE_WORDS and record["task"] == "trivia")


def _tokens(head: CorrectnessHead, signals: Signals) -> Tensor:
    return token_features(signals.select(head.spec), torch.zeros_like(signals.rows))


def _emphasis(layout: Layout) -> Tensor:
    """Under one penalty, each view and kind of signal counts by its length, however wide it is."""
    token = torch.cat([torch.full((n,), _KIND_LENGTHS[kind] / n**0.5) for kind, n in layout.token])
    return torch.outer(torch.tensor(_VIEW_LENGTHS), token).flatten()


def fit_whole(model: SelfKnowMixin, examples: Examples, held_out: Sequence[int]) -> None:
    """Weigh the calibrated head against the sentences, on the responses that have several."""
    head, by_sentence = model.require_head(), model.sentence_head
    several = [i for i in held_out if len(response_sentences(examples.rows[i].record)) > 1]
    if by_sentence is None or not several:
        return

    def read(signals: Signals) -> Tensor:
        signals = signals.select(head.spec)
        pairs = model.selfknow.calibrator(head(signals)), by_sentence.logits(signals)
        return torch.stack(list(map(whole_inputs, *pairs)))

    inputs, y = examples.map(read, several, "Weighing").double(), examples.labels[several].double()
    prior = by_sentence.combine.double().cpu().numpy()

    def loss(weights: np.ndarray) -> float:
        p, pull = combined(inputs, torch.tensor(weights)), np.square(weights - prior) @ _PRIOR_PULL
        return F.binary_cross_entropy(p, y, reduction="sum").item() + pull

    bounds = [(0, None)] * 3 + [(None, None)]
    best = processes.on_first(lambda: minimize(loss, prior, bounds=bounds).x)
    by_sentence.combine.copy_(torch.tensor(best))
