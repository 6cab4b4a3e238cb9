"""The log-probabilities of given tokens, with gradients if they are wanted.

A batch is packed into one sequence as a tree of tokens, each of which attends to its ancestors
alone. So there is no padding, and whatever texts begin with is computed once: an instruction, a
question that several samples answer, or the opening that those samples share.
Where a mask cannot keep the texts apart, as in recurrent layers, they are padded rows instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from selfknow.errors import SelfKnowError
from selfknow.modeling.decoder import Decoder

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


class Packed(NamedTuple):
    """The arguments of a forward pass, and each text's places among its tokens, row after row."""

    inputs: dict[str, Any]
    paths: list[list[int]]

    @property
    def ends(self) -> list[int]:
        return [path[-1] for path in self.paths]

    def logits(self, model: Any, places: Tensor, wrapped: Any = None) -> Tensor:
        """The model's own, [places, vocabulary]. Its output head is given those places alone.

        `wrapped` is called in place of `model`: DDP synchronises only what passes through it.
        """

        def select(_: Any, given: tuple[Tensor]) -> Tensor:
            return given[0].flatten(0, 1)[None, places.to(given[0].device)]

        with model.get_output_embeddings().register_forward_pre_hook(select):
            logits = (wrapped or model)(**self.inputs, use_cache=False).logits
        if logits.shape[:2] != (1, len(places)):
            raise SelfKnowError(f"{model.name_or_path} gets its logits without its output head.")
        return logits[0]


def pack(model: Any, texts: Sequence[Sequence[int]]) -> Packed:
    decoder = Decoder(getattr(model, "get_base_model", lambda: model)())  # inside PEFT's wrapper
    traits, longest = decoder.traits, max(map(len, texts))
    if min(map(len, texts)) <= decoder.short_context < longest:
        raise SelfKnowError(
            f"This model rescales its positions past {decoder.short_context} tokens, so shorter "
            "and longer texts cannot share a pass. Keep --max-length within that."
        )
    # Only a model that names its layers' types takes a mask for each of them.
    kinds = set(getattr(decoder.config, "layer_types", None) or ())
    windows = {window for window in traits.windows.values() if window < longest}
    maskable = not windows or ("sliding_attention" in kinds and len(windows) == 1)
    if (
        maskable
        and traits.attention_only
        and len(traits.shape.attention_layers) == traits.shape.depth
    ):
        return _as_tree(decoder, texts, min(windows, default=None))
    # Nothing causal reaches padding on the right, so there is no mask.
    rows = pad_sequence(
        [torch.tensor(ids, device=decoder.device) for ids in texts], batch_first=True
    )
    paths = [list(range(n * longest, n * longest + len(ids))) for n, ids in enumerate(texts)]
    return Packed({"input_ids": rows}, paths)


def _as_tree(decoder: Decoder, texts: Sequence[Sequence[int]], window: int | None) -> Packed:
    device, dtype = decoder.device, decoder.module.dtype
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
        zeros = torch.zeros(1, 1, *allowed.shape, dtype=dtype, device=device)
        return zeros.masked_fill_(~allowed.to(device), torch.finfo(dtype).min)

    mask: Any = additive(sees)
    if window:
        near = positions[:, None] - positions < window
        mask = {"full_attention": mask, "sliding_attention": additive(sees & near)}
    inputs = {
        "input_ids": torch.tensor([[token for _, token in nodes]], device=device),
        "position_ids": positions[None].to(device),
        "attention_mask": mask,
    }
    return Packed(inputs, paths)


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
    packed = pack(model, [ids[:-1] for ids in texts])
    wanted = [
        at for path, start in zip(packed.paths, starts, strict=True) for at in path[start - 1 :]
    ]
    kept, rows = torch.tensor(wanted).unique(return_inverse=True)
    logits = packed.logits(model, kept, wrapped)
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
