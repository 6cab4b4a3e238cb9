"""Turn padded token ids into bare texts, each with its response located."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from selfknow.errors import SelfKnowError
from selfknow.modeling.padding import SpecialTokens


class Text(NamedTuple):
    """Token ids without padding. The response is `ids[start:end]`, and `start` is at least 1."""

    ids: list[int]
    start: int
    end: int


def read_texts(
    input_ids: Tensor,
    attention_mask: Tensor | None,
    response_mask: Tensor | None,
    special: SpecialTokens,
    *,
    locate: bool = True,
) -> list[Text]:
    """Strip padding from each row. With `locate` off, nothing asks where the response starts."""
    input_ids = torch.as_tensor(input_ids)
    if input_ids.ndim != 2 or not len(input_ids) or input_ids.is_floating_point():
        raise SelfKnowError(
            f"input_ids must be integers of shape [batch, tokens], not {input_ids.dtype} of shape "
            f"{list(input_ids.shape)}."
        )
    kept = _mask_rows("attention_mask", attention_mask, input_ids)
    responses = _mask_rows("response_mask", response_mask, input_ids)

    texts, marks = [], special.marks
    for row, padded in enumerate(input_ids.tolist()):
        own = special.own_tokens(padded, kept[row] if kept else None)
        ids = _masked(padded, own)
        if not ids:
            raise SelfKnowError(f"Row {row} of input_ids has no tokens.")
        start: int | None = 0
        end = len(ids)
        if responses:
            start, end = _last_run(_masked(responses[row], own))
        elif locate:
            start = marks.response_start(ids)
        if start is None:
            warnings.warn(
                "Found no assistant turn in the tokens, so every token counts as response. Use "
                "the chat template (model.build_prompt), or pass response_mask.",
                stacklevel=5,
            )
        start = max(start or 0, 1)  # the first token has no probability: it can only be context
        texts.append(Text(ids, start, marks.response_end(ids[:end], start, special.end)))
    return texts


def _mask_rows(name: str, mask: Tensor | None, input_ids: Tensor) -> list[list[int]] | None:
    if mask is None:
        return None
    mask = torch.as_tensor(mask)
    if mask.shape != input_ids.shape:
        raise SelfKnowError(
            f"{name} has shape {list(mask.shape)}, but input_ids has {list(input_ids.shape)}."
        )
    return mask.tolist()


def _masked(values: list[int], mask: list[int]) -> list[int]:
    return [value for value, keep in zip(values, mask, strict=True) if keep]


def _last_run(mask: Sequence[int]) -> tuple[int, int]:
    """The last run of set positions. With none, an empty response at the end of the text."""
    end = next((i + 1 for i in reversed(range(len(mask))) if mask[i]), len(mask))
    start = end
    while start and mask[start - 1]:
        start -= 1
    return start, end
