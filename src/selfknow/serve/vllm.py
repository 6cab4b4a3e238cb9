"""`serve --engine vllm`: vLLM's own server, with our routes in front of its."""

from __future__ import annotations

import asyncio
import json
import os
from contextlib import AsyncExitStack
from dataclasses import asdict
from importlib.metadata import entry_points
from typing import Any

from fastapi import FastAPI, Request
from prometheus_client import REGISTRY
from starlette._utils import get_route_path
from starlette.types import ASGIApp, Receive, Scope, Send

from selfknow.answering.answerer import Answerer, escalator_of
from selfknow.engines.setup import open_mapped_runner
from selfknow.engines.vllm.arguments import parse_arguments
from selfknow.errors import SelfKnowError
from selfknow.modeling.shipped import locate
from selfknow.modeling.texts import Text
from selfknow.serve.app import build_app
from selfknow.serve.chat import check_protects
from selfknow.serve.errors import ApiError
from selfknow.serve.guards import check_access
from selfknow.serve.options import ServeOptions
from selfknow.serve.threads import Threads

_OPTIONS = "SELFKNOW_SERVE_OPTIONS"  # how they reach each of vLLM's API processes
_GROUP = "vllm.endpoint_plugins"
_OURS = ("/", "/v1/chat/completions", "/v1/score")
_WRITE_NOTHING = ("/tokenize", "/detokenize")


def serve_with_vllm(options: ServeOptions) -> None:
    if os.environ.get("VLLM_API_KEY"):
        raise SelfKnowError("Give $VLLM_API_KEY as $SELFKNOW_API_KEY, which guards every route.")
    model = open_mapped_runner(options).model
    head, source = model.require_head(), locate(options.model, options.revision)
    check_protects(model.selfknow, options)
    flags = ["--host", options.host, "--port", str(options.port)]
    flags += ["--served-model-name", model.selfknow.backbone.id]
    flags += ["--shutdown-timeout", str(round(options.drain_seconds))]
    checkpoint = {"source": source, "revision": options.revision}
    arguments = parse_arguments(model, options, head.spec, checkpoint, flags)

    os.environ[_OPTIONS] = json.dumps(asdict(options))
    # Naming one plugin shuts out all that are not named, which would otherwise load.
    groups = [g for g in entry_points().groups if g.startswith("vllm.") and g != _GROUP]
    others = ",".join(each.name for group in groups for each in entry_points(group=group))
    os.environ["VLLM_PLUGINS"] = f"{os.environ.get('VLLM_PLUGINS', others)},{Plugin.name}"
    if Plugin.name not in entry_points(group=_GROUP).names:
        raise SelfKnowError("vLLM finds its plugins among installed packages: install selfknow.")

    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.entrypoints.common.startup import cli_env_setup

    cli_env_setup()
    ServeSubcommand().validate(arguments)
    ServeSubcommand.cmd(arguments)


class Plugin:
    """An endpoint plugin. It does nothing in a vLLM that `serve_with_vllm` did not start."""

    name, required_tasks = "selfknow", None  # whatever vLLM serves, it must stand in front

    def __init__(self) -> None:
        self._running = AsyncExitStack()

    def attach_router(self, app: FastAPI) -> None:
        if _OPTIONS in os.environ:
            self.options = ServeOptions(**json.loads(os.environ[_OPTIONS]))
            app.add_middleware(_Front, self)

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        if _OPTIONS not in os.environ:
            return
        from selfknow.engines.vllm.engine import VllmEngine

        options, loop = self.options, asyncio.get_running_loop()
        runner = open_mapped_runner(options)
        model, spec = runner.model, runner.model.require_head().spec
        runner.engine = engine = VllmEngine(
            engine_client, loop, model, runner.tokenizer, spec, True
        )
        runner.batch_size = 1 << 20  # vLLM does the batching
        config = engine_client.vllm_config
        at_work = config.scheduler_config.max_num_seqs * config.parallel_config.data_parallel_size
        answerer = Answerer(runner, escalator_of(options))
        threads = Threads(at_work + options.max_queue)
        self.app = build_app(answerer, options, options.api_key, threads, REGISTRY)
        # The workers check their caches and compile their kernels on the first request.
        await asyncio.to_thread(list, engine.read([Text([1, 2, 3], 2, 3)], spec))
        await self._running.enter_async_context(self.app.router.lifespan_context(self.app))

    async def stop(self, state: Any) -> None:
        await self._running.aclose()


class _Front:
    """vLLM guards only some of its routes with a key, and its own give text with no decision."""

    def __init__(self, app: ASGIApp, plugin: Plugin) -> None:
        self._theirs, self._plugin = app, plugin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._theirs(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        path, options = get_route_path(scope), self._plugin.options
        if path in _OURS or (path + "/").startswith("/v1/models/"):
            return await self._plugin.app(scope, receive, send)
        try:
            if path != "/health":
                check_access(Request(scope), options.api_key)
            writes = scope["method"] == "POST" and path not in _WRITE_NOTHING
            if writes and options.on_abstain != "keep":
                reason = f"--on-abstain {options.on_abstain} shuts this route, which has no score."
                raise ApiError(403, f"{reason} Use /v1/chat/completions.")
        except ApiError as error:
            return await error.response()(scope, receive, send)
        await self._theirs(scope, receive, send)
