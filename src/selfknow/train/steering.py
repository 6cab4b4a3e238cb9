"""The probe stage: solve for one choice of token, which a short warm-up leaves uninformed.

Where the model is about to judge its answer, attention in its middle layers already tells much
about that answer. A linear model reads it. An adapter of rank 1 then adds that model's
output to the residual stream, in the direction that moves the choice.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from selfknow.engines.likelihood import pack, runs_within
from selfknow.engines.runner import Runner
from selfknow.errors import SelfKnowError
from selfknow.jobs import processes
from selfknow.jobs.batches import cached
from selfknow.jobs.journal import digest
from selfknow.modeling.adapters import Delta, read_deltas
from selfknow.train.linear import standardisation
from selfknow.train.lora import ATTENTION_OUTPUT, is_trained, write_rank_one

FOLDS = 5
_DEPTHS = (0.5, 0.6, 0.7)
_SAMPLE = 256  # texts
_STEPS = 20
_PACK_TOKENS = 3072

Fit = Callable[[Tensor, Tensor], Tensor | None]
"""From each text's standardised features and amount, to what to add to that; None for nothing."""


@dataclass(frozen=True)
class TokenChoice:
    """Among `tokens`, at the end of a text. One more of its amount adds `tilt` to their logits.

    `sequel` is one of them, and the tokens that usually follow.
    """

    name: str
    tokens: list[int]
    tilt: list[float]
    sequel: list[int]

    def amounts(self, logits: Tensor) -> Tensor:
        tilt = logits.new_tensor(self.tilt)
        return logits @ tilt / tilt.square().sum()


def steer(
    runner: Runner,
    work: Path,
    choice: TokenChoice,
    texts: list[list[int]],
    fit: Fit,
    context: Any,
    quiet: float = 1.0,
) -> Path | None:
    """That adapter, to follow the last of `runner`'s model. `context` is what decides `fit`.

    With `quiet` under 1 it follows `fit` more closely, and stirs the other tokens more.
    """
    adapter = runner.model.adapter_folders[-1]
    found_in = filter(None, map(ATTENTION_OUTPUT.search, read_deltas(adapter)))
    outputs = [match.string for match in sorted(found_in, key=lambda match: int(match[1]))]
    names = list(dict.fromkeys(outputs[int(depth * len(outputs))] for depth in _DEPTHS))
    read = runner.identity, names, choice
    folder = adapter.with_name(f"adapter-{digest('probe', read, texts, context, quiet)[:12]}")
    if is_trained(choice.name, folder):
        return folder

    runner.model.requires_grad_(False)
    order = {tuple(text): place for place, text in enumerate(texts)}  # neighbours share a prompt
    compute, size = partial(_read, runner, choice, names), min(runner.batch_size, 16)
    found = cached(choice.name, work, read, texts, lambda: compute, size, lambda t: order[tuple(t)])

    def solve() -> Path | None:
        table = torch.tensor([row.value for row in found])
        _check_finite(runner, table)
        x, amounts = table[:, 1:], table[:, 0]
        mean, scale = standardisation(x)
        if (wanted := fit((x - mean) * scale, amounts)) is None:
            return None
        others = _nearby_moments(runner, choice, names, texts)
        reads = _input_vectors(x, scale, wanted, others, quiet)
        writes = _output_vectors(runner, choice, names, next(_packs(texts[:16])))
        deltas = [Delta(r[None], w[:, None]) for r, w in zip(reads, writes, strict=True)]
        deltas = _refined(runner, choice, names, texts, wanted.float(), deltas)
        _check_finite(runner, *(part for delta in deltas for part in delta))
        write_rank_one(adapter, dict(zip(names, deltas, strict=True)), folder)
        return folder

    return processes.on_first(solve)


def _check_finite(runner: Runner, *tensors: Tensor) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise SelfKnowError(f"The warmed-up model gave NaN in {runner.model.dtype}. Try float32.")


def _packs(texts: list[list[int]]) -> Iterator[list[list[int]]]:
    return runs_within(_PACK_TOKENS, texts, len)


@torch.no_grad()
def _read(
    runner: Runner, choice: TokenChoice, names: Sequence[str], texts: list[list[int]]
) -> list[list[float]]:
    """For each text, its amount and then the inputs of the projections `names`."""
    rows: list[list[float]] = []
    for batch in _packs(texts):
        logits, inputs, paths = _trace(runner, choice, names, batch)
        at_ends = (x[[path[-1] for path in paths]] for x in inputs)
        rows += torch.cat([choice.amounts(logits)[:, None], *at_ends], dim=1).tolist()
    return rows


@torch.no_grad()
def _nearby_moments(
    runner: Runner, choice: TokenChoice, names: Sequence[str], texts: list[list[int]]
) -> list[Tensor]:
    """For each projection, the second moments of its input at the tokens around the choice.

    The nearest look the most like it, and weigh the most.
    """
    some = [text + choice.sequel for text in texts[:: math.ceil(len(texts) / _SAMPLE)]]
    sums = [torch.zeros(())] * len(names)
    for batch in _packs(some):
        _, inputs, paths = _trace(runner, choice, names, batch)
        weights = torch.zeros(len(inputs[0]))
        for path in paths:
            distances = (torch.arange(len(path)).flip(0) - len(choice.sequel)).abs()
            weights[path] += torch.where(distances > 0, distances**-0.5, 0)
        sums = [total + x.T * weights @ x for total, x in zip(sums, inputs, strict=True)]
    return [total / len(some) for total in sums]


def _input_vectors(
    x: Tensor, scale: Tensor, wanted: Tensor, others: list[Tensor], quiet: float
) -> Sequence[Tensor]:
    """A vector for each projection, whose products with a row of `x` sum to what is wanted.

    An adapter has no bias, so the constant must be read from the rows too. It also acts on every
    token, so each product is held near zero at the others, and from cancelling another's.
    """
    z, scale, widths = (x * scale).double(), scale.double(), list(map(len, others))
    own = torch.block_diag(*(part.T @ part for part in z.split(widths, dim=1)))
    elsewhere = torch.block_diag(*others) * scale.outer(scale) * len(z)
    penalty = quiet * (own / 10 + elsewhere / 2) + torch.eye(z.shape[1]) * z.shape[1] / 100
    reads = torch.linalg.solve(z.T @ z + penalty, z.T @ wanted.double()) * scale
    return reads.float().split(widths)


@torch.enable_grad()
def _output_vectors(
    runner: Runner, choice: TokenChoice, names: Sequence[str], texts: list[list[int]]
) -> list[Tensor]:
    """For each projection, the shortest change to its output that adds one to the amount."""
    widths = (runner.decoder.module.get_submodule(name).out_features for name in names)
    nudges = [torch.zeros(width, requires_grad=True) for width in widths]

    def nudge(place: int, x: Tensor, ends: Tensor) -> Tensor:
        return torch.zeros(len(x), 1).index_fill(0, ends, 1) * nudges[place]

    logits, *_ = _trace(runner, choice, names, texts, nudge)
    gaps = (logits[:, 1:] - logits[:, :1]).mean(dim=0)
    slopes = zip(*(torch.autograd.grad(g, nudges, retain_graph=True) for g in gaps), strict=True)
    wanted = torch.tensor(choice.tilt[1:]) - choice.tilt[0]
    return [torch.linalg.pinv(torch.stack(own)) @ wanted for own in slopes]


@torch.enable_grad()
def _refined(
    runner: Runner,
    choice: TokenChoice,
    names: Sequence[str],
    texts: list[list[int]],
    wanted: Tensor,
    deltas: list[Delta],
) -> list[Delta]:
    """The output vectors hold for small changes only, so a few steps fit them to the real ones."""
    ups, rng = [delta.up.clone().requires_grad_() for delta in deltas], Random(runner.seed)
    rate = torch.cat(ups).std().item() / 10
    optimiser = torch.optim.Adam(ups, lr=rate, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.05, _STEPS)

    def change(place: int, x: Tensor, _: Tensor) -> Tensor:
        return x @ deltas[place].down.T @ ups[place].T

    for _ in range(_STEPS):
        drawn = rng.sample(range(len(texts)), min(len(texts), 8))
        batch = next(_packs([texts[i] for i in drawn]))
        tilts = wanted[drawn[: len(batch)]].outer(torch.tensor(choice.tilt))
        aim = _trace(runner, choice, [], batch)[0] + tilts
        optimiser.zero_grad()
        cross_entropy(_trace(runner, choice, names, batch, change)[0], aim.softmax(1)).backward()
        optimiser.step()
        schedule.step()
    return [Delta(delta.down, up.detach()) for delta, up in zip(deltas, ups, strict=True)]


def _trace(
    runner: Runner,
    choice: TokenChoice,
    names: Sequence[str],
    texts: list[list[int]],
    change: Callable[[int, Tensor, Tensor], Tensor] | None = None,
) -> tuple[Tensor, list[Tensor], list[list[int]]]:
    """The choice's logits for each text, each projection's input, and each text's rows in that.

    `change`, given a projection's place, its input and the last rows, gives what to add to it.
    """
    model, inputs = runner.model, []
    packed = pack(model, texts)
    ends = torch.tensor(packed.ends)

    def note(place: int, _: Any, given: tuple[Tensor], output: Tensor) -> Tensor:
        inputs.append(given[0].flatten(0, -2).float().cpu())
        if change is None:
            return output
        return output + change(place, inputs[-1], ends).to(output).view_as(output)

    with ExitStack() as hooks:
        for place, name in enumerate(names):
            projection = runner.decoder.module.get_submodule(name)
            hooks.enter_context(projection.register_forward_hook(partial(note, place)))
        logits = packed.logits(model, ends)
    return logits[:, choice.tokens].float().cpu(), inputs, packed.paths
