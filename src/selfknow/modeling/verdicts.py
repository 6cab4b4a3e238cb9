"""Read a yes or a no from the next token's logits, with nothing generated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from selfknow.errors import SelfKnowError
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.prefix import prefill_shared, shared_length

Verdicts = tuple[list[int], list[int]]


def verdict_tokens(
    tokenizer: Any, yes: Sequence[str], no: Sequence[str], *, whole: bool = False, after: str = ""
) -> Verdicts:
    """The distinct first tokens of each word's spellings, where they follow the text `after`.

    With `whole`, spellings that take several tokens count only if all of a word's do.
    """
    lead = len(tokenizer.encode(after, add_special_tokens=False))

    def tokens(spellings: Sequence[str]) -> set[int]:
        encoded = [tokenizer.encode(after + s, add_special_tokens=False)[lead:] for s in spellings]
        single = {ids[0] for ids in encoded if len(ids) == 1}
        return single if whole and single else {ids[0] for ids in encoded}

    ayes, noes = tokens(yes), tokens(no)
    if not ayes - noes or not noes - ayes:
        raise SelfKnowError(f"The tokens of {tokenizer.name_or_path} do not tell yes from no.")
    return sorted(ayes - noes), sorted(noes - ayes)


def share_of_yes(logits: Tensor, verdicts: Verdicts) -> list[float]:
    """P(yes) / (P(yes) + P(no)) for each row of [batch, vocabulary]."""
    yes, no = (logits[:, ids].cpu().double().logsumexp(dim=1) for ids in verdicts)
    return (yes - no).sigmoid().tolist()


@torch.no_grad()
def last_hidden(model: Any, batch: Sequence[list[int]]) -> Tensor:
    """The last layer's state at each text's last token: [batch, width]."""
    decoder, kv = Decoder(model), None
    shared = shared_length(decoder, batch, max(map(len, batch)))
    if shared:
        kv, _ = prefill_shared(decoder, batch[0][:shared], [0] * len(batch))
    # Causal attention never reaches padding on the right, so there is no mask.
    rest = [torch.tensor(ids[shared:], device=decoder.device) for ids in batch]
    hidden = decoder.run(torch.nn.utils.rnn.pad_sequence(rest, batch_first=True), kv)[0]
    return hidden[range(len(rest)), [len(ids) - 1 for ids in rest]]


@torch.no_grad()
def next_logits(model: Any, batch: Sequence[list[int]]) -> Tensor:
    return Decoder(model).logits(last_hidden(model, batch))
