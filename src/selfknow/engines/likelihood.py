"""The log-probabilities of given tokens, with gradients if they are wanted.

A batch is packed into one sequence as a tree of tokens, each of which attends to its ancestors
alone. So there is no padding, and whatever texts begin with is computed once: an instruction, a
question that several samples answer, or the opening that those samples share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

_PACK_TOKENS = 1024  # beyond it, attention over the whole pack costs more than a pass saves
T = TypeVar("T")


def runs_within(budget: int, items: Sequence[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """Runs of items whose sizes sum to at most `budget`. A larger item is a run by itself."""
    run: list[T] = []
    total = 0
    for item in items:
        if run and total + size(item) > budget:
            yield run
            run, total = [], 0
        run.append(item)
        total += size(item)
    if run:
        yield run


def pack(model: Any, texts: Sequence[Sequence[int]]) -> tuple[dict[str, Any], list[list[int]]]:
    """The arguments for `model`'s forward pass, and where in them each text's tokens lie."""
    nodes: dict[tuple[int, int], int] = {}
    paths = []
    for ids in texts:
        path = [-1]
        for token in ids:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(path[1:])
    positions = torch.empty(len(nodes), dtype=torch.long)
    sees = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
    for path in paths:
        index = torch.tensor(path)
        positions[index] = torch.arange(len(path))
        sees[index[:, None], index] = positions[index, None] >= positions[index]

    def additive(allowed: Tensor) -> Tensor:  # eager attention takes no boolean mask
        zeros = torch.zeros(1, 1, *allowed.shape, dtype=model.dtype, device=model.device)
        return zeros.masked_fill_(~allowed.to(model.device), torch.finfo(model.dtype).min)

    mask: Any = additive(sees)
    if "sliding_attention" in (getattr(model.config, "layer_types", None) or ()):
        near = positions[:, None] - positions < model.config.sliding_window
        mask = {"full_attention": mask, "sliding_attention": additive(sees & near)}
    inputs = {
        "input_ids": torch.tensor([[token for _, token in nodes]], device=model.device),
        "position_ids": positions[None].to(model.device),
        "attention_mask": mask,
        "use_cache": False,
    }
    return inputs, paths


class Predictions(NamedTuple):
    """What a model predicts for the tokens of some texts, from each one's start on.

    Attributes:
        table: Log-probabilities over the vocabulary, a row for each distinct context.
        rows: For each of those tokens, its row of `table`.
    """

    table: Tensor
    rows: Tensor
    tokens: list[int]
    sizes: list[int]

    def log_probs(self) -> Sequence[Tensor]:
        """Of each text's own tokens."""
        return self.table[self.rows, self.tokens].split(self.sizes)

    @torch.no_grad()
    def entropies(self) -> Sequence[Tensor]:
        return torch.special.entr(self.table.exp()).sum(dim=-1)[self.rows].split(self.sizes)


def predict(
    model: Any,
    texts: Sequence[Sequence[int]],
    starts: Sequence[int],
    *,
    wrapped: Any = None,
    temperature: float = 1.0,
) -> Predictions:
    """`wrapped` is called in place of `model`: DDP synchronises only what passes through it."""
    inputs, paths = pack(model, [ids[:-1] for ids in texts])
    wanted = [node for path, start in zip(paths, starts, strict=True) for node in path[start - 1 :]]
    kept, rows = torch.tensor(wanted, device=model.device).unique(return_inverse=True)
    logits = (wrapped or model)(**inputs, logits_to_keep=kept).logits[0]
    tails = [ids[start:] for ids, start in zip(texts, starts, strict=True)]
    return Predictions(
        (logits.float() / temperature).log_softmax(dim=-1),
        rows.to(logits.device),
        [token for tail in tails for token in tail],
        list(map(len, tails)),
    )


@torch.no_grad()
def log_likelihoods(
    model: Any, items: Sequence[tuple[list[int], Sequence[list[int]]]]
) -> list[list[float]]:
    """For each prompt, the summed log-probability of each of its continuations."""
    sums: list[list[float]] = []
    for batch in runs_within(_PACK_TOKENS, items, lambda i: len(i[0]) + sum(map(len, i[1]))):
        texts = [prompt + ending for prompt, endings in batch for ending in endings]
        starts = [len(prompt) for prompt, endings in batch for _ in endings]
        values = iter(predict(model, texts, starts).log_probs())
        sums += [[next(values).sum().item() for _ in endings] for _, endings in batch]
    return sums
