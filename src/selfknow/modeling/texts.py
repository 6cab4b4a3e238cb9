"""Turn padded token ids into bare texts, each with its response located."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from selfknow.chat.conversation import as_list
from selfknow.errors import SelfKnowError
from selfknow.modeling.padding import SpecialTokens

Tokens = Tensor | Sequence[int] | Sequence[Sequence[int] | Tensor] | Mapping[str, Any]


class Text(NamedTuple):
    """Token ids without padding. The response is `ids[start:end]`, and `start` is at least 1."""

    ids: list[int]
    start: int
    end: int


def read_texts(
    input_ids: Tokens,
    attention_mask: Tokens | None,
    response_mask: Tokens | None,
    special: SpecialTokens,
    *,
    locate: bool = True,
) -> list[Text]:
    """Strip padding from each row. With `locate` off, nothing asks where the response starts."""
    if isinstance(input_ids, Mapping):
        given = input_ids
        input_ids = given.get("input_ids", given.get("sequences", ()))
        attention_mask = given.get("attention_mask") if attention_mask is None else attention_mask
    rows = _rows("input_ids", input_ids, (int,))
    kept = _mask_rows("attention_mask", attention_mask, rows)
    responses = _mask_rows("response_mask", response_mask, rows)

    texts, marks = [], special.marks
    for row, padded in enumerate(rows):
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


def _rows(name: str, values: Any, kinds: tuple[type, ...]) -> list[list[Any]]:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else value

    rows = list(map(plain, as_list(plain(values)) or ()))
    rows = [rows] if rows and as_list(rows[0]) is None else rows
    numbers = (isinstance(row, Sequence) and all(type(v) in kinds for v in row) for row in rows)
    if not rows or not all(numbers):
        raise SelfKnowError(
            f"{name} must be integers of shape [batch, tokens], not {values!r:.60}. For text, use "
            "`score` of `selfknow.load`."
        )
    return [list(row) for row in rows]


def _mask_rows(name: str, mask: Tokens | None, ids: list[list[int]]) -> list[list[int]] | None:
    if mask is None:
        return None
    rows = _rows(name, mask, (int, bool, float))
    if list(map(len, rows)) != list(map(len, ids)):
        shapes = [[len(each), max(map(len, each))] for each in (rows, ids)]
        raise SelfKnowError(f"{name} has shape {shapes[0]}, unlike input_ids, {shapes[1]}.")
    return rows


def _masked(values: list[int], mask: list[int]) -> list[int]:
    return [value for value, keep in zip(values, mask, strict=True) if keep]


def _last_run(mask: Sequence[int]) -> tuple[int, int]:
    """The last run of set positions. With none, an empty response at the end of the text."""
    end = next((i + 1 for i in reversed(range(len(mask))) if mask[i]), len(mask))
    start = end
    while start and mask[start - 1]:
        start -= 1
    return start, end
