"""The settings of `serve`."""

from dataclasses import dataclass

from selfknow.answering.options import DecideOptions, LoadOptions
from selfknow.jobs.options import option


@dataclass(kw_only=True)
class ServeOptions(DecideOptions, LoadOptions):
    host: str = option("the address to listen on", "127.0.0.1")
    port: int = option("the port to listen on", 8000, least=0, most=65535)
    api_key: str | None = option("require this bearer token (default: $SELFKNOW_API_KEY, if set)")
    max_queue: int = option("requests that may wait; more get status 429", 256, least=1)
