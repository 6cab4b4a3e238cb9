"""The settings of `serve`."""

from dataclasses import dataclass
from typing import Literal

from selfknow.answering.options import DecideOptions, LoadOptions
from selfknow.engines.options import VllmOptions
from selfknow.jobs.options import option


@dataclass(kw_only=True)
class ServeOptions(DecideOptions, LoadOptions, VllmOptions):
    host: str = option("the address to listen on", "127.0.0.1")
    port: int = option("the port to listen on", 8000, least=0, most=65535)
    api_key: str | None = option("require this bearer token (default: $SELFKNOW_API_KEY, if set)")
    max_queue: int = option("requests that may wait; more get status 429", 256, least=1)
    on_abstain: Literal["keep", "hedge", "withhold"] = option(
        "what becomes of the text where the model abstains", "keep"
    )
    abstain_message: str = option(
        "what stands in place of a withheld text", "I am not sure enough to answer that."
    )
    cache_gb: float | None = option(
        "memory for the tokens at work (default: 2 on a CPU, and half of what is free on a GPU)",
        least=0,
    )
    chunk_tokens: int | None = option(
        "prompt tokens to read before others get a turn (default: 128 on a CPU, 2048 on a GPU)",
        least=1,
    )
    drain_seconds: float = option("how long requests may finish after SIGTERM", 25.0, least=0)
