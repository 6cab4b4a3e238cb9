"""Solve for the verdict, which a short warm-up leaves near chance.

Where the model is about to say yes or no, attention in its middle layers already tells whether the
attempt before is right. A logistic model reads that. One more rank of the adapter then adds its
logit to the residual stream, in the direction that turns no into yes.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from selfknow.data.records import Record
from selfknow.data.splits import split_by_question
from selfknow.eval.fok.examiner import FokExaminer
from selfknow.inference import processes
from selfknow.inference.batches import run_batches
from selfknow.inference.jobs import run_job
from selfknow.inference.journal import Journal, digest
from selfknow.inference.likelihood import pack
from selfknow.inference.runner import Runner
from selfknow.modeling.adapters import Delta, read_deltas
from selfknow.modeling.judgments import before_verdict, recollection
from selfknow.modeling.prompts import TaskSettings
from selfknow.train.linear import fit_logistic, standardisation
from selfknow.train.lora import add_rank, is_saved

log = logging.getLogger("selfknow")
_DEPTHS = (0.5, 0.6, 0.7)
_ATTEMPT_TOKENS, _BATCH, _FOLDS = 12, 16, 5


def solve_verdict(
    examiner: FokExaminer, runner: Runner, questions: Sequence[Record], judging: TaskSettings
) -> Path:
    """The last adapter of `runner`'s model with that rank; as it is, if a class is too rare."""
    adapter = runner.model.adapter_folders[-1]
    texts, labels = _attempts(examiner, runner, questions, judging)
    if min(labels.count(True), labels.count(False)) < _FOLDS:
        log.warning("Too few attempts are right, or too few wrong, to solve for the verdict.")
        return adapter
    folder = adapter.with_name(f"adapter-{digest(runner.identity, texts, labels)[:12]}")
    if processes.on_first(lambda: is_saved(folder)):
        return folder

    adapted = sum(name.endswith("o_proj") for name in read_deltas(adapter))
    names = [f"layers.{n}.self_attn.o_proj" for n in sorted({int(d * adapted) for d in _DEPTHS})]
    keys = [digest(runner.identity, text) for text in texts]
    found = run_batches(
        Journal(examiner.work, "verdict"),
        dict(zip(keys, texts, strict=True)),
        lambda: partial(_read, runner, names),
        length=len,
        batch_size=_BATCH,
        description="Verdict",
    )

    def solve() -> None:
        table = torch.tensor([found[key].value for key in keys])
        reads = _fit(table[:, 1:], table[:, 0], labels, runner.seed).chunk(len(names))
        writes = _directions(runner, names, texts[:_BATCH])
        deltas = (Delta(r[None], w[:, None]) for r, w in zip(reads, writes, strict=True))
        add_rank(adapter, dict(zip(names, deltas, strict=True)), folder)

    processes.on_first(solve)
    return folder


def _attempts(
    examiner: FokExaminer, runner: Runner, questions: Sequence[Record], judging: TaskSettings
) -> tuple[list[list[int]], list[bool]]:
    """The model's own thought on each question, up to the verdict, and whether it is right."""
    prompts = [row.request.prompt for row in examiner.rows(runner, questions, judging)]
    lead = before_verdict(recollection("\0"), prompts[0]).partition("\0")[0].rstrip()
    begun = replace(judging, prefill=judging.prefill + lead, max_new_tokens=_ATTEMPT_TOKENS)
    rows = examiner.rows(runner, questions, begun)
    run_job(runner, rows, examiner.work, None, "Attempts")
    attempts = [row.record["response"].partition("<")[0].strip().rstrip(".") for row in rows]
    graded = zip(prompts, attempts, examiner.grade(questions, attempts), strict=True)
    kept = [(p, a, record["correct"]) for p, a, record in graded if record["correct"] is not None]
    texts = [runner.encode(p + before_verdict(recollection(a), p)) for p, a, _ in kept]
    return texts, [correct for *_, correct in kept]


def _fit(x: Tensor, margins: Tensor, labels: list[bool], seed: int) -> Tensor:
    """The vector whose product with a row of `x` is to be added to that row's margin."""
    mean, scale = standardisation(x)
    rows = [{"question": str(i), "correct": label} for i, label in enumerate(labels)]
    folds = split_by_question(rows, [1 / _FOLDS] * _FOLDS, seed)
    fit = fit_logistic((x - mean) * scale, torch.tensor(labels).float(), folds)
    prior = math.log(labels.count(True) / labels.count(False))  # both classes weigh the same
    wanted = ((x - mean) * scale) @ fit.weight + fit.bias - prior - margins.mean()
    # An adapter has no bias, so the constant must be read from the rows too.
    z = (x * scale).double()
    ridge = torch.eye(z.shape[1], dtype=z.dtype) * z.shape[1] / 100
    return torch.linalg.solve(z.T @ z + ridge, z.T @ wanted.double()).float() * scale


@torch.no_grad()
def _read(runner: Runner, names: Sequence[str], texts: list[list[int]]) -> list[list[float]]:
    """For each text, its margin and then the inputs of the projections `names`."""
    margins, inputs, _ = _trace(runner, names, texts)
    return torch.cat([margins[:, None], *inputs], dim=1).tolist()


@torch.enable_grad()
def _directions(runner: Runner, names: Sequence[str], texts: list[list[int]]) -> list[Tensor]:
    """For each projection, the shortest change to its output that raises the margin by one."""
    margins, _, nudges = _trace(runner, names, texts)
    return [(g / g.square().sum()).cpu() for g in torch.autograd.grad(margins.mean(), nudges)]


def _trace(
    runner: Runner, names: Sequence[str], texts: list[list[int]]
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """At each text's end: the logit of yes less that of no, and each projection's input.

    The last are zeros that were added to each projection's output there, to differentiate by.
    """
    model, inputs, nudges = runner.model, [], []
    packed, paths = pack(model, texts)
    ends = torch.tensor([path[-1] for path in paths], device=model.device)

    def note(_: Any, given: tuple[Tensor], output: Tensor) -> Tensor:
        at = ends.to(output.device)
        inputs.append(given[0][0, at].float().to(ends.device))
        nudges.append(torch.zeros(output.shape[-1], device=output.device, requires_grad=True))
        return output.index_add(1, at, nudges[-1].to(output).expand(1, len(at), -1))

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(model.model.get_submodule(name).register_forward_hook(note))
        logits = model(**packed, logits_to_keep=ends).logits[0].float()
    yes, no = (runner.encode(word)[0] for word in ("yes", "no"))
    return (logits[:, yes] - logits[:, no]).to(ends.device), inputs, nudges
