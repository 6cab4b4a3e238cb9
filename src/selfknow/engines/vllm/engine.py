"""The engine that sends requests to vLLM, whose client lives on an event loop of another thread."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import torch
from torch import Tensor
from vllm import RequestOutput, SamplingParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from selfknow.chat.prompts import TaskSettings
from selfknow.engines.controls import TokenLogprob
from selfknow.engines.engine import Completion, Reading, Request
from selfknow.engines.vllm.messages import KEY, Wanted, wanting
from selfknow.errors import SelfKnowError
from selfknow.heads.signals import Signals, SignalSpec
from selfknow.modeling.alignment import decode
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.sources import Sources
from selfknow.modeling.texts import Text
from selfknow.modeling.wrapper import SelfKnowMixin

_PATIENCE = 0.25  # seconds, after which a caller who waits gets the chance to give up
_stock_add = RequestOutput.add


def _add(self: Any, later: Any, aggregate: bool) -> None:
    """vLLM joins the outputs that a slow reader has missed, and would keep only the last row."""
    rows = (self.kv_transfer_params or {}).get(KEY)
    _stock_add(self, later, aggregate)
    if rows:
        self.kv_transfer_params = {KEY: rows + (later.kv_transfer_params or {}).get(KEY, [])}


RequestOutput.add = _add


class _Response:
    """The event loop adds to `drawn`, `rows` and `logprobs`; the caller's thread reads them.

    The row that comes with a token is that of the token before, so one more is always asked for.
    """

    def __init__(self, request: Request, trace: list[int] | None = None) -> None:
        self.request, self.trace, self.completion = request, trace, Completion()
        self.drawn: list[int] = []
        self.rows: list[bytes] = []
        self.logprobs: list[TokenLogprob] = []
        self.finish_reason, self.reported = "", 0

    def take(self, output: Any) -> None:
        [own], rivals = output.outputs, self.request.controls.top_logprobs
        self.rows += (output.kv_transfer_params or {}).get(KEY, [])
        for token, found in zip(own.token_ids, own.logprobs or (), strict=False):
            values = {other: max(each.logprob, -9999) for other, each in found.items()}
            top = sorted(values.items(), key=lambda pair: -pair[1])[:rivals]
            self.logprobs.append(TokenLogprob(token, values[token], top))
        self.drawn += own.token_ids
        if own.finish_reason not in (None, "stop", "length"):
            raise RuntimeError(f"It ended with the reason {own.finish_reason!r}.")
        spent = len(self.drawn) > self.request.settings.max_new_tokens
        self.finish_reason = "length" if spent else own.finish_reason or ""

    def new_rows(self) -> Tensor:
        """[rows, columns], up to the tokens that the caller has seen."""
        rows = self.rows[self.reported : len(self.completion.ids) + 1]
        if self.reported + len(rows) <= len(self.completion.ids):
            raise RuntimeError("vLLM gave a token without its row.")
        self.reported += len(rows)
        return torch.frombuffer(bytearray().join(rows), dtype=torch.float32).view(len(rows), -1)


class VllmEngine:
    """Threads may share one.

    Args:
        spec: The layers that the workers read.
        runs_head: Whether they also run the model's head, and so can give its readings.
    """

    def __init__(
        self,
        client: Any,
        loop: asyncio.AbstractEventLoop,
        model: SelfKnowMixin,
        tokenizer: Any,
        spec: SignalSpec,
        runs_head: bool = False,
    ) -> None:
        self._client, self._loop, self._model, self._tokenizer = client, loop, model, tokenizer
        self.spec, self._runs_head = spec, runs_head
        Decoder(model).limit_context(client.model_config.max_model_len - 1)

    def stream(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> Iterator[dict[int, Completion]]:
        return self._stream(list(map(_Response, requests)), spec)

    def read(
        self, texts: Sequence[Text], spec: SignalSpec
    ) -> Iterator[dict[int, dict[str, Tensor]]]:
        """vLLM is made to write each response, so this takes as long as writing it did."""
        responses = [
            _Response(
                Request("", ids[:start], TaskSettings(max_new_tokens=max(end - start, 1))),
                [*ids[start:end], 0],
            )
            for ids, start, end in texts
        ]
        for step in self._stream(responses, spec):
            yield {i: done.signals for i, done in step.items() if done.signals}

    def _stream(
        self, responses: list[_Response], spec: SignalSpec | None
    ) -> Iterator[dict[int, Completion]]:
        inbox: SimpleQueue[tuple[int, int, str] | Exception] = SimpleQueue()
        work = [
            asyncio.run_coroutine_threadsafe(self._write(i, each, spec, inbox), self._loop)
            for i, each in enumerate(responses)
        ]
        live = set(range(len(responses)))
        try:
            while live:
                step = {}
                with suppress(Empty):
                    if isinstance(news := inbox.get(timeout=_PATIENCE), Exception):
                        raise SelfKnowError(
                            f"vLLM failed, and its log has the cause: {news!r}"
                        ) from news
                    if news[0] in live:
                        step[news[0]] = self._advance(responses[news[0]], *news[1:], spec)
                yield step
                for i in (i for i, shown in step.items() if shown.finish_reason):
                    live.remove(i)
                    work[i].cancel()  # the caller may have ended it
        finally:
            for each in work:
                each.cancel()

    async def _write(
        self, index: int, response: _Response, spec: SignalSpec | None, inbox: SimpleQueue[Any]
    ) -> None:
        """Tell the inbox how many tokens have been read, whenever a report is due."""
        request = response.request
        try:
            parameters = self._parameters(response, spec)
            prompt = {"prompt_token_ids": request.prompt_ids}
            async for output in self._client.generate(prompt, parameters, uuid.uuid4().hex):
                known, every = len(response.drawn), request.report_every
                response.take(output)
                for read in range(known, len(response.drawn)):
                    reason = response.finish_reason * (read == len(response.drawn) - 1)
                    if reason or (every and read and not read % every):
                        inbox.put((index, read, reason))
        except Exception as error:
            inbox.put(error)

    def _wanted(self, request: Request) -> Wanted:
        return "readings" if self._runs_head and request.report_every else "signals"

    def _parameters(self, response: _Response, spec: SignalSpec | None) -> Any:
        request = response.request
        settings, controls, grammar = request.settings, request.controls, request.controls.grammar
        return SamplingParams(
            max_tokens=settings.max_new_tokens + 1,
            temperature=settings.temperature,
            top_p=max(settings.top_p, 1e-9),
            top_k=settings.top_k,
            min_p=settings.min_p,
            seed=request.seed,
            presence_penalty=controls.presence_penalty,
            frequency_penalty=controls.frequency_penalty,
            logit_bias=dict(controls.logit_bias) or None,
            logprobs=controls.top_logprobs,
            structured_outputs=grammar and StructuredOutputsParams(json=grammar.schema),
            stop_token_ids=sorted(self._model.end_tokens(self._tokenizer)),
            trace_decode_token_ids=response.trace,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            extra_args=spec and wanting(self._wanted(request)),
        )

    def _advance(
        self, response: _Response, read: int, reason: str, spec: SignalSpec | None
    ) -> Completion:
        shown = response.completion
        shown.ids, shown.logprobs = response.drawn[:read], response.logprobs[:read]
        shown.finish_reason = reason
        if reason:
            shown.text = decode(self._tokenizer, shown.ids)
        if spec and self._wanted(response.request) == "readings":
            shown.reading = Reading.of_columns(response.new_rows())
        elif spec and reason:
            shown.signals = self._signals(response, spec)
        return shown

    def _signals(self, response: _Response, spec: SignalSpec) -> dict[str, Tensor]:
        rows, prompt, ids = (
            response.new_rows(),
            response.request.prompt_ids,
            response.completion.ids,
        )
        own, shape = self.spec, Decoder(self._model).shape
        split = len(own.hidden_layers) * shape.width
        hidden = rows[:, :split].to(self._client.model_config.dtype)
        signals = Signals(
            own | spec,
            torch.tensor([len(rows)]),
            torch.tensor([len(prompt) + len(ids)]),
            hidden.reshape(1, len(rows), -1, shape.width),
            rows[:, split:-4].reshape(1, len(rows), len(own.attention_layers), shape.heads, 5),
            rows[None, :, -4:],
        )
        if not spec.attention_layers:
            signals.row_stats = None
        if spec.sources:
            signals.token_sources = Sources(prompt, spec.sources).rows(ids, True)[None]
        return signals.select(spec).unbind()[0]
