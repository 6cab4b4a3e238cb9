"""vLLM for the commands that work through a file."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import Tensor

from selfknow.engines.engine import Completion, Request
from selfknow.engines.options import VllmOptions
from selfknow.engines.vllm.arguments import parse_arguments
from selfknow.heads.correctness import default_spec
from selfknow.heads.signals import SignalSpec
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.texts import Text
from selfknow.modeling.wrapper import SelfKnowMixin

if TYPE_CHECKING:
    from selfknow.engines.vllm.engine import VllmEngine


class OfflineEngine:
    """Starts vLLM when it is first needed, and stops it in `close`.

    The workers read fixed layers, so a call that wants others starts them again.

    Attributes:
        precision: The arguments that change the model's outputs by more than rounding.
    """

    def __init__(self, model: SelfKnowMixin, tokenizer: Any, options: VllmOptions) -> None:
        self._model, self._tokenizer, self._options = model, tokenizer, options
        self._engine: VllmEngine | None = None
        self._stop: Callable[[], object]
        self._spec = default_spec(Decoder(model).shape)
        self._spec |= model.correctness_head.spec if model.correctness_head else self._spec
        arguments = parse_arguments(model, options, self._spec)
        self.precision = "vllm", arguments.dtype, arguments.quantization
        if (arguments.max_model_len or 0) > 0:  # known now, so that rows are checked against it
            Decoder(model).limit_context(arguments.max_model_len - 1)
        Decoder(model).limit_context(Decoder(model).config.max_position_embeddings - 1)

    def stream(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> Iterator[dict[int, Completion]]:
        return self._started(spec).stream(requests, spec)

    def read(
        self, texts: Sequence[Text], spec: SignalSpec
    ) -> Iterator[dict[int, dict[str, Tensor]]]:
        return self._started(spec).read(texts, spec)

    def close(self) -> None:
        if self._engine is not None:
            self._engine = None
            self._stop()

    def _started(self, spec: SignalSpec | None) -> VllmEngine:
        wanted = replace(self._spec | (spec or self._spec), sources=None, sentences=False)
        if self._engine is None or self._engine.spec != wanted:
            from vllm import AsyncEngineArgs
            from vllm.v1.engine.async_llm import AsyncLLM

            from selfknow.engines.vllm.engine import VllmEngine

            arguments = parse_arguments(self._model, self._options, wanted)
            self.close()
            client = AsyncLLM.from_engine_args(AsyncEngineArgs.from_cli_args(arguments))
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="selfknow-vllm", daemon=True).start()
            self._engine = VllmEngine(client, loop, self._model, self._tokenizer, wanted)
            self._spec, self._stop = wanted, weakref.finalize(self, _stop, client, loop)
        return self._engine


def _stop(client: Any, loop: asyncio.AbstractEventLoop) -> None:
    client.shutdown()
    loop.call_soon_threadsafe(loop.stop)
