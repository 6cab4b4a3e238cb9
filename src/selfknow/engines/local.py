"""The transformers engine: a batched decoding loop that keeps the head's signals as it goes.

Unlike the stock `generate`, it computes a shared prefix once, and samples of one prompt once until
they part. It drops finished rows from the batch, and gives each row its own random stream.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from random import Random
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from selfknow.engines.engine import Completion, Request
from selfknow.engines.kv_cache import fewest_moves, make_roomy, select_slots
from selfknow.engines.recorder import Step, Trail
from selfknow.engines.sampling import next_tokens
from selfknow.heads.signals import SignalSpec
from selfknow.modeling.prefix import (
    head_start,
    prefill_shared,
    recompute_end,
    run_decoder,
    shared_length,
)
from selfknow.modeling.wrapper import SelfKnowMixin


@dataclass(eq=False)
class Draft:
    """A response that is being written.

    Attributes:
        followed: Whether `signals` is kept up to date from the first token, or set at the end.
        finish_reason: Empty until the end.
        signals: Those of `read`.
    """

    request: Request
    followed: bool = False
    ids: list[int] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    finish_reason: str = ""
    signals: dict[str, Tensor] | None = None

    def __post_init__(self) -> None:
        self.stream = Random(self.request.seed)

    @property
    def read(self) -> list[int]:
        """The tokens that the backbone has read, which the newest is not."""
        return self.ids if self.finish_reason else self.ids[:-1]

    def abandon(self, reason: str) -> None:
        self.ids, self.finish_reason, self.steps = self.read, reason, []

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

    def generate(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> list[Completion]:
        drafts = [Draft(request) for request in requests]
        for _ in self.write(drafts, spec):
            pass
        return [self.completion(draft) for draft in drafts]

    def completion(self, draft: Draft) -> Completion:
        text = decode(self.tokenizer, draft.ids)
        return Completion(text, draft.ids, draft.finish_reason, draft.signals)

    @torch.no_grad()
    def write(self, drafts: list[Draft], spec: SignalSpec | None) -> Iterator[list[Draft]]:
        """After each pass, yield the drafts that were in it. The caller may `abandon` any."""
        decoder, device = self.model.model, self.model.model.device
        ends = self.model.end_tokens(self.tokenizer)
        trail = None if spec is None else Trail(spec, device)
        live = drafts

        kv, mask, hidden, slots = self._prefill([row.request.prompt_ids for row in live], trail)
        make_roomy(kv)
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
                    if row.finish_reason or (row.followed and len(row.steps) > 1):
                        start = len(row.request.prompt_ids)
                        row.signals = trail.signals(row.steps, kv, slots[i], start, row.signals)
                    if row.finish_reason:
                        row.steps.clear()
            yield live

            pairs = zip(slots, live, strict=True)
            turns = [(slot, row.ids[-1]) for slot, row in pairs if not row.finish_reason]
            live = [row for row in live if not row.finish_reason]
            if not live:
                break
            branches = list(dict.fromkeys(turns))
            branches = [branches[i] for i in fewest_moves([slot for slot, _ in branches])]
            if (parents := [slot for slot, _ in branches]) != list(range(len(mask))):
                select_slots(kv, parents)
                mask = mask[parents]
            places = {branch: slot for slot, branch in enumerate(branches)}
            slots = [places[turn] for turn in turns]
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            fed = torch.tensor([[token] for _, token in branches], device=device)
            positions = mask.sum(dim=1, keepdim=True) - 1
            with trail.watching() if trail else nullcontext():
                hidden = run_decoder(decoder, fed, kv, attention_mask=mask, position_ids=positions)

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
        padded = [[0] * pad + prompt for pad, prompt in zip(pads, distinct, strict=True)]
        ids = torch.tensor(padded, device=device)
        mask = (torch.arange(size) >= torch.tensor(pads)[:, None]).long().to(device)
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)

        shared = 0 if trail and trail.spec.map_layers else shared_length(distinct)
        extra = head_start(pads) if shared and not (trail and trail.spec.last_hidden) else 0
        kv, prefix, known = DynamicCache(), None, shared + extra
        if shared:
            kv, prefix = prefill_shared(decoder, distinct[0][:shared], pads, extra)
        if longest := [row for row, pad in enumerate(pads) if pad < extra]:
            recompute_end(
                decoder,
                kv,
                longest,
                ids[longest, shared:known],
                attention_mask=mask[longest, :known],
                position_ids=positions[longest, shared:known],
            )
        with trail.watching() if trail else nullcontext():
            hidden = run_decoder(
                decoder, ids[:, known:], kv, attention_mask=mask, position_ids=positions[:, known:]
            )
        if trail and trail.spec.last_hidden and prefix is not None:
            hidden = torch.cat([prefix[positions[:, :shared].to(prefix.device)], hidden], dim=1)
        return kv, mask, hidden, slots


def decode(tokenizer: Any, ids: list[int]) -> str:
    """A response as records store it."""
    return tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)
