"""The transformers engine: a batched decoding loop that keeps the head's signals as it goes.

Unlike the stock `generate`, it computes a shared prefix and a repeated prompt once, drops
finished rows from the batch, and gives each row its own random stream.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from random import Random
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from selfknow.heads.signals import SignalSpec
from selfknow.inference.engine import Completion, Request
from selfknow.inference.sampling import next_tokens
from selfknow.inference.trail import Step, Trail
from selfknow.modeling.prefix import prefill_shared, run_decoder, shared_length
from selfknow.modeling.wrapper import SelfKnowMixin


@dataclass
class _Row:
    request: Request
    stream: Random
    ids: list[int] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    finish_reason: str = ""
    signals: dict[str, Tensor] | None = None

    def take(self, token: int, ends: set[int], watched: bool) -> None:
        """Accept the next token. A watched row that is cut off still feeds in its last one."""
        budget = self.request.settings.max_new_tokens
        if len(self.ids) == budget:
            self.finish_reason = "length"
        elif token in ends:
            self.finish_reason = "stop"
        else:
            self.ids.append(token)
            if len(self.ids) == budget and not watched:
                self.finish_reason = "length"


class LocalEngine:
    def __init__(self, model: SelfKnowMixin, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer

    @torch.no_grad()
    def generate(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> list[Completion]:
        decoder, device = self.model.model, self.model.model.device
        ends = self.model.end_tokens() | {self.tokenizer.eos_token_id}
        trail = None if spec is None else Trail(spec, device)
        rows = live = [_Row(request, Random(request.seed)) for request in requests]

        kv, mask, hidden, slots = self._prefill([r.prompt_ids for r in requests], trail)
        while True:
            logits = self.model.lm_head(hidden[:, -1])[slots]
            tokens = next_tokens(
                logits, [row.request.settings for row in live], [row.stream for row in live]
            )
            steps = trail.step(hidden, logits, tokens, slots) if trail else []
            for i, (row, token) in enumerate(zip(live, tokens.tolist(), strict=True)):
                row.take(token, ends, watched=trail is not None)
                if trail:
                    row.steps.append(steps[i])
                    if row.finish_reason:
                        prompt_length = len(row.request.prompt_ids)
                        row.signals = trail.signals(row.steps, kv, slots[i], prompt_length)
                        row.steps.clear()

            slots = [slot for slot, row in zip(slots, live, strict=True) if not row.finish_reason]
            live = [row for row in live if not row.finish_reason]
            if not live:
                break
            if slots != list(range(len(mask))):
                kv.batch_select_indices(torch.tensor(slots))
                mask, slots = mask[slots], list(range(len(live)))
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            fed = torch.tensor([row.ids[-1:] for row in live], device=device)
            positions = mask.sum(dim=1, keepdim=True) - 1
            with trail.watching() if trail else nullcontext():
                hidden = run_decoder(decoder, fed, kv, attention_mask=mask, position_ids=positions)

        return [
            Completion(decode(self.tokenizer, row.ids), row.ids, row.finish_reason, row.signals)
            for row in rows
        ]

    def _prefill(
        self, prompts: list[list[int]], trail: Trail | None
    ) -> tuple[DynamicCache, Tensor, Tensor, list[int]]:
        """Run each distinct prompt, padded on the left.

        Returns:
            The cache, its attention mask, the last hidden states, and each prompt's slot in them.
        """
        decoder, device = self.model.model, self.model.model.device
        places: dict[tuple[int, ...], int] = {}
        slots = [places.setdefault(tuple(prompt), len(places)) for prompt in prompts]
        distinct = [list(prompt) for prompt in places]
        size = max(map(len, distinct))
        pads = [size - len(prompt) for prompt in distinct]
        ids = [[0] * pad + prompt for pad, prompt in zip(pads, distinct, strict=True)]
        mask = (torch.arange(size) >= torch.tensor(pads)[:, None]).long().to(device)
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)

        shared = 0 if trail and trail.spec.map_layers else shared_length(distinct)
        kv, prefix = DynamicCache(), None
        if shared:
            kv, prefix = prefill_shared(decoder, distinct[0][:shared], pads)
        with trail.watching() if trail else nullcontext():
            hidden = run_decoder(
                decoder,
                torch.tensor(ids, device=device)[:, shared:],
                kv,
                attention_mask=mask,
                position_ids=positions[:, shared:],
            )
        if trail and trail.spec.last_hidden and prefix is not None:
            hidden = torch.cat([prefix[positions[:, :shared].to(prefix.device)], hidden], dim=1)
        return kv, mask, hidden, slots


def decode(tokenizer: Any, ids: list[int]) -> str:
    """A response as records store it."""
    return tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)
