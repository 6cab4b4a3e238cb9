"""Take a port, load the model, and serve until interrupted."""

from __future__ import annotations

import ipaddress
import logging
import os
import socket
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import uvicorn

from selfknow.errors import SelfKnowError
from selfknow.serve.budget import Budget
from selfknow.serve.options import ServeOptions

if TYPE_CHECKING:
    from selfknow.answering.answerer import Answerer

log = logging.getLogger("selfknow")


def serve(options: ServeOptions) -> None:
    """Run `selfknow serve`. The port comes first, so that a busy one is known at once."""
    key = api_key(options)
    with listen(options.host, options.port) as listener:
        if key is None and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            log.warning(
                "Anyone who can reach %s can use the model. Set --api-key or $SELFKNOW_API_KEY.",
                url_of(listener),
            )
        if options.engine == "vllm":
            from selfknow.serve.vllm import serve_with_vllm

            log.info("Starting vLLM at %s.", url_of(listener))
            options = replace(options, port=listener.getsockname()[1], api_key=key)
            listener.close()  # vLLM opens its own
            return serve_with_vllm(options)
        from selfknow.answering.answerer import open_answerer  # loads torch

        server = build_server(open_answerer(options), options)
        log.info("Serving at %s. Press Ctrl-C to stop.", url_of(listener))
        with suppress(KeyboardInterrupt):  # the ordinary way to stop
            server.run([listener])


def build_server(answerer: Answerer, options: ServeOptions) -> uvicorn.Server:
    from selfknow.serve.app import build_app  # loads torch
    from selfknow.serve.batcher import Batcher

    runner, budget = answerer.runner, Budget.of(answerer.runner, options)
    log.info("The caches may take %s.", budget)
    runner.take_turns(budget.chunk_tokens, budget.batch_tokens)
    batcher = Batcher(runner.batch_size, options.max_queue, budget)
    app = build_app(answerer, options, api_key(options), batcher)
    drain: Any = options.drain_seconds  # uvicorn takes a fraction too
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=drain))


def api_key(options: ServeOptions) -> str | None:
    """An empty `--api-key` is refused, since an unset shell variable would open the server."""
    key = options.api_key
    if key is None:
        key = os.environ.get("SELFKNOW_API_KEY") or None
    if key is None:
        return None
    key = key.strip()
    if not (key and key.isascii() and key.isprintable()):
        raise SelfKnowError("The API key must be printable ASCII, and not empty.")
    return key


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # a TypeError is a name that cannot be encoded
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise SelfKnowError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another --port or --host."
        ) from error
    # asyncio does this only for sockets that it makes. Without it, each reply waits for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
