"""Fit a head's sense of which prompts are familiar."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from selfknow.chat.conversation import Conversation
from selfknow.data.records import Record
from selfknow.engines.resumable import run_job
from selfknow.heads.correctness import CorrectnessHead
from selfknow.heads.familiarity import Familiarity
from selfknow.jobs import processes
from selfknow.train.examples import Examples
from selfknow.train.linear import fit_logistic, standardisation

log = logging.getLogger("selfknow")
LEAST_QUESTIONS = 1000  # fewer do not show where the familiar ends
_MOST_PROMPTS = 10_000
_RANK = 128
_QUANTILE = 0.99  # of the distances of held-out prompts, which with the margin is the edge
_MARGIN = 1.2
_LEANING = 1.5  # added to the detector's logit, since its class is the rare one in training
_FOLDS = 5


def add_familiarity(
    head: CorrectnessHead,
    examples: Examples,
    fitted: Sequence[int],
    held_out: Sequence[int],
    unfamiliar: Sequence[Sequence[Record]],
    work: Path,
) -> None:
    """Give `head` a `Familiarity`, if there are questions enough. `unfamiliar` is by kind."""
    prompts = list(dict(zip(examples.questions(fitted), fitted, strict=True)).values())
    if len(prompts) < LEAST_QUESTIONS:
        log.log(
            logging.WARNING if unfamiliar else logging.INFO,
            "With under %d questions to fit, the head will not flag unfamiliar input.",
            LEAST_QUESTIONS,
        )
        return
    runner = examples.runner
    kinds = [runner.rows([r | {"response": "", "correct": False} for r in k]) for k in unfamiliar]
    if (rows := list(chain(*kinds))) and examples.cache is not None:
        run_job(runner, rows, work, examples.cache, "Reading unfamiliar inputs")

    def states(indices: Sequence[int]) -> Tensor:
        starts = examples.add_prefixes([(i, 0) for i in indices])
        return examples.map(head.prompt_states, starts, "Reading prompts")

    prompts = prompts[:: -(-len(prompts) // _MOST_PROMPTS)]
    known, new = states(prompts), states(held_out)
    others = [states(examples.extend(kind)) for kind in kinds]
    system = [_system_prompt(examples.rows[i].record) for i in prompts]
    head.set_familiarity(processes.on_first(lambda: fit_familiarity(known, new, others, system)))


def fit_familiarity(
    known: Tensor,
    held_out: Tensor,
    unfamiliar: Sequence[Tensor],
    system_prompts: Sequence[str] = (),
) -> Familiarity:
    """Each tensor is [prompts, width]. `system_prompts` are those of `known`, or "" for none."""
    fit = _fit_distance(known)
    distances = [fit.distance(held_out), *_under_new_system_prompts(known, system_prompts)]
    fit.precision /= _MARGIN * max(1.0, *(each.quantile(_QUANTILE).item() for each in distances))

    fit.detector[-1] = -30  # it detects nothing, unless it is given something to
    if unfamiliar:
        fit.detector = torch.cat([fit_detector(fit, known, kind) for kind in unfamiliar])
    return fit


def fit_detector(fit: Familiarity, known: Tensor, unfamiliar: Tensor) -> Tensor:
    """Its weights, then its bias."""
    x = fit.standard(torch.cat([known, unfamiliar]))
    y = (torch.arange(len(x)) >= len(known)).float()
    linear = fit_logistic(x, y, [range(fold, len(x), _FOLDS) for fold in range(_FOLDS)])
    return torch.cat([linear.weight, linear.bias[None] + _LEANING])


def _fit_distance(known: Tensor) -> Familiarity:
    width = known.shape[1]
    rank = min(_RANK, width // 2)
    fit = Familiarity(width, rank)
    fit.mean, fit.scale = standardisation(known)
    x = fit.standard(known)
    fit.axes = torch.linalg.eigh(x.T @ x).eigenvectors[:, -rank:].contiguous()
    variances = fit.squares(known).mean(dim=0)
    variances[-1] /= width - rank
    fit.precision = (variances + 1e-3).rsqrt()
    return fit


def _under_new_system_prompts(known: Tensor, system_prompts: Sequence[str]) -> list[Tensor]:
    """Distances by fits that never saw the row's system prompt, if there are several to leave out.

    Held-out questions share training's system prompts, and every application brings its own.
    """
    numbers = {text: i for i, text in enumerate(dict.fromkeys(filter(None, system_prompts)))}
    if len(numbers) < _FOLDS:
        return []
    folds = torch.tensor([numbers[text] % _FOLDS if text else -1 for text in system_prompts])
    parts = [folds == fold for fold in range(_FOLDS) if (folds == fold).float().mean() < 0.5]
    return [torch.cat([_fit_distance(known[~part]).distance(known[part]) for part in parts])]


def _system_prompt(record: Record) -> str:
    """Its first line, since a passage may follow."""
    first = Conversation.of(record).messages[0] if record.get("messages") else {}
    return first["content"].partition("\n")[0] if first.get("role") == "system" else ""
