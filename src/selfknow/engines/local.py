"""The transformers engine: a batched decoding loop that keeps the head's signals as it goes.

Unlike the stock `generate`, it computes a shared prefix once, and samples of one prompt once until
they part. It drops finished rows from the batch, and gives each row its own random stream.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from random import Random
from typing import Any

import torch
from torch import Tensor

from selfknow.engines.chunks import extend_cache, reads_in_chunks
from selfknow.engines.controls import Steering, steered, token_logprob
from selfknow.engines.engine import Completion, Request
from selfknow.engines.kv_cache import fewest_moves, preallocate
from selfknow.engines.recorder import Recorder, Recording
from selfknow.engines.sampling import next_tokens
from selfknow.heads.signals import SignalSpec
from selfknow.modeling.alignment import decode
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.memory import halves, is_out_of_memory
from selfknow.modeling.prefix import head_start, prefill_shared, recompute_end, shared_length
from selfknow.modeling.wrapper import SelfKnowMixin


class _Sequence:
    """A response in the loop.

    Attributes:
        ids: Its tokens, of which the backbone has yet to read the newest.
        completion: What the caller sees: the tokens that have been read.
    """

    def __init__(self, index: int, request: Request) -> None:
        self.index, self.request, self.completion = index, request, Completion()
        self.ids: list[int] = []
        self.random, self.recording = Random(request.seed), Recording(request.prompt_ids)
        self.steering = Steering(request.controls) if request.controls.steering else None

    def take(self, token: int, logits: Tensor, ends: set[int], recorded: bool) -> None:
        """Accept the next token. A recorded response that is cut off still feeds in its last."""
        budget, shown = self.request.settings.max_new_tokens, self.completion
        shown.ids += self.ids[len(shown.ids) :]
        if len(self.ids) == budget:
            shown.finish_reason = "length"
        elif token in ends:
            shown.finish_reason = "stop"
        else:
            self.ids.append(token)
            if self.steering:
                self.steering.accept(token)
            if (rivals := self.request.controls.top_logprobs) is not None:
                shown.logprobs.append(token_logprob(logits, token, rivals))
            if len(self.ids) == budget and not recorded:
                shown.ids, shown.finish_reason = self.ids, "length"

    @property
    def report_due(self) -> bool:
        every, shown = self.request.report_every, self.completion
        return bool(shown.finish_reason or (every and shown.ids and not len(shown.ids) % every))


class LocalEngine:
    """With `chunk_tokens`, no pass reads more prompt tokens than that, over all its rows."""

    def __init__(self, model: SelfKnowMixin, tokenizer: Any, chunk_tokens: int = 0) -> None:
        self.model, self.tokenizer, self.chunk_tokens = model, tokenizer, chunk_tokens

    def stream(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> Iterator[dict[int, Completion]]:
        decoder = Decoder(self.model)
        batches: dict[object, list[_Sequence]] = defaultdict(list)
        for i, request in enumerate(requests):
            size = len(request.prompt_ids)
            ends = (size, size + request.settings.max_new_tokens)
            starts_short, stays_short = (end <= decoder.short_context for end in ends)
            together = decoder.traits.batches and starts_short == stays_short
            batches[str(stays_short) if together else i].append(_Sequence(i, request))
        waiting: list[Sequence[_Sequence]] = list(batches.values())
        while waiting:
            batch = waiting.pop(0)
            try:
                yield from self._decode(decoder, batch, spec)
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Each half reads what it has written so far, and goes on from there.
            left = [row for row in batch if not row.completion.finish_reason]
            waiting[:0] = [left] if 0 < len(left) < min(len(batch), 2) else halves(left)

    @torch.no_grad()
    def _decode(
        self, decoder: Decoder, live: Sequence[_Sequence], spec: SignalSpec | None
    ) -> Iterator[dict[int, Completion]]:
        ends, device = self.model.end_tokens(self.tokenizer), decoder.device
        chunk = self.chunk_tokens
        resumed = any(row.ids for row in live)  # its signals are lost
        recorder = None if spec is None or resumed else Recorder(decoder, spec)
        kv, mask, hidden, slots = yield from _prefill(decoder, live, recorder, chunk)
        while True:
            logits = decoder.logits(hidden[:, -1])[slots]
            settings = [row.request.settings for row in live]
            chosen_by = steered(logits, [row.steering for row in live])
            tokens = next_tokens(chosen_by, settings, [row.random for row in live])
            if recorder:
                recorder.note([row.recording for row in live], slots, hidden, logits, tokens)
            for row, slot, token, own in zip(live, slots, tokens.tolist(), logits, strict=True):
                row.take(token, own, ends, recorded=recorder is not None)
                shown, shown.signals = row.completion, None
                if shown.finish_reason:
                    shown.text = decode(self.tokenizer, shown.ids)
                if recorder and row.report_due:
                    shown.signals = recorder.report(row.recording, slot, shown.ids)
            yield {row.index: row.completion for row in live}

            pairs = zip(slots, live, strict=True)
            turns = [(slot, r.ids[-1]) for slot, r in pairs if not r.completion.finish_reason]
            live = [row for row in live if not row.completion.finish_reason]
            if not live:
                return
            rescaled = len(mask) == 1 and mask.shape[1] == decoder.short_context
            if rescaled or not decoder.traits.caches:
                recorder = None if rescaled else recorder  # every earlier state changes
                kv, mask, hidden, slots = yield from _prefill(decoder, live, recorder, chunk)
                continue
            branches = list(dict.fromkeys(turns))
            branches = [branches[i] for i in fewest_moves([slot for slot, _ in branches])]
            if (parents := [slot for slot, _ in branches]) != list(range(len(mask))):
                kv.reorder_cache(torch.tensor(parents))
                mask = mask[parents]
            places = {branch: slot for slot, branch in enumerate(branches)}
            slots = [places[turn] for turn in turns]
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            ids = torch.tensor([[token] for _, token in branches], device=device)
            tap = recorder.tap if recorder else None
            hidden, kv = decoder.run(ids, kv, tap=tap, **decoder.placing(mask, 1))


def _prefill(
    decoder: Decoder, rows: Sequence[_Sequence], recorder: Recorder | None, chunk: int
) -> Generator[dict[int, Completion], None, tuple[Any, Tensor, Tensor, list[int]]]:
    """Run each distinct text, padded on the left, with an empty step after each early chunk.

    Returns:
        The cache, its attention mask, the last hidden states, and each row's slot in them.
    """
    places: dict[tuple[int, ...], int] = {}
    slots = [places.setdefault((*row.request.prompt_ids, *row.ids), len(places)) for row in rows]
    texts, size = [list(text) for text in places], max(map(len, places))
    pads = [size - len(text) for text in texts]
    padded = [[0] * pad + text for pad, text in zip(pads, texts, strict=True)]
    ids = torch.tensor(padded, device=decoder.device)
    mask = (torch.arange(size) >= torch.tensor(pads)[:, None]).long().to(ids.device)

    spec = recorder.spec if recorder else SignalSpec()
    chunk = chunk if reads_in_chunks(decoder, spec, size) else 0
    shared = 0 if spec.map_layers else shared_length(decoder, texts, size)
    extra = head_start(pads) if shared and not spec.last_hidden else 0
    if chunk and extra * sum(pad < extra for pad in pads) > chunk:
        extra = 0
    kv, known = decoder.full_cache() if decoder.traits.plain_cache else None, shared + extra
    if shared:
        if chunk and shared > chunk:
            early = ids.new_tensor([texts[0][: shared - 1]])
            yield from ({} for _ in extend_cache(decoder, kv, early, torch.ones_like(early), chunk))
        kv, prefix = prefill_shared(decoder, texts[0][:shared], pads, extra, kv)
        if longest := [row for row, pad in enumerate(pads) if pad < extra]:
            placing = decoder.placing(mask[longest, :known], extra)
            recompute_end(decoder, kv, longest, ids[longest, shared:known], **placing)
    if chunk and (cut := size - max(chunk // len(ids), 1)) > known:
        yield from ({} for _ in extend_cache(decoder, kv, ids[:, known:cut], mask[:, :cut], chunk))
        known = cut
    hidden, kv = decoder.run(
        ids[:, known:],
        kv,
        use_cache=decoder.traits.caches,
        tap=recorder.tap if recorder else None,
        **decoder.placing(mask, size - known),
    )
    if shared and spec.last_hidden:
        positions = decoder.placing(mask[:, :shared], shared)["position_ids"]
        hidden = torch.cat([prefix[positions.to(prefix.device)], hidden], dim=1)
    preallocate(kv, size)
    return kv, mask, hidden, slots
