"""The routes."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException

from selfknow.errors import SelfKnowError
from selfknow.serve import replies, scoring
from selfknow.serve.batcher import Batcher
from selfknow.serve.chat import Escalations, chat_steps, prepare_chat
from selfknow.serve.errors import ApiError, error_response
from selfknow.serve.guards import ConnectionGuard, check_access
from selfknow.serve.options import ServeOptions
from selfknow.serve.schemas import ChatRequest, ScoreBatch, ScoreRequest, read_object, validate

if TYPE_CHECKING:
    from selfknow.answering.answerer import Answerer

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; form-action 'none'; frame-ancestors 'none'"
)


def build_app(answerer: Answerer, options: ServeOptions, key: str | None) -> FastAPI:
    batcher = Batcher(answerer.runner.batch_size, options.max_queue)
    escalations = Escalations(answerer, options.max_queue)
    name = answerer.runner.model.selfknow.backbone.id
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "selfknow"}
    page = (files(__package__) / "page.html").read_text(encoding="utf-8")

    async def authorise(request: Request) -> None:
        check_access(request, key)

    api = APIRouter(prefix="/v1", dependencies=[Depends(authorise)])

    @api.get("/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @api.get("/models/{wanted:path}")
    async def model(wanted: str) -> dict[str, Any]:
        if wanted != name:
            raise ApiError(404, f"The only model here is {name}.", code="model_not_found")
        return card

    @api.post("/chat/completions")
    async def chat(request: Request) -> Response:
        asked = validate(ChatRequest, read_object(await request.body()))
        queued = await prepare_chat(answerer, asked, options)
        batcher.submit(queued)
        steps = chat_steps(answerer, queued, escalations)
        if not asked.stream:
            return JSONResponse(await replies.completion(name, queued, steps))
        return StreamingResponse(
            replies.event_stream(name, queued, steps, asked.stream_options.include_usage),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
        )

    @api.post("/score")
    async def score(request: Request) -> dict[str, Any]:
        given = read_object(await request.body())
        many = "records" in given
        one = None if many else validate(ScoreRequest, given)
        asked = ScoreBatch(records=[one]) if one else validate(ScoreBatch, given)
        found = await scoring.score(answerer, batcher, asked)
        fields = {field: values if many else values[0] for field, values in found.items()}
        return {"object": "score", "model": name, **fields}

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        batcher.start()
        try:
            yield
        finally:
            batcher.stop()
            escalations.stop()

    app = FastAPI(lifespan=lifespan, openapi_url=None)  # FastAPI's own pages load from a CDN
    app.include_router(api)
    app.add_middleware(ConnectionGuard)
    for kind in (ApiError, SelfKnowError, HTTPException, Exception):
        app.add_exception_handler(kind, error_response)

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.api_route("/", methods=["GET", "HEAD"])
    async def home() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app
