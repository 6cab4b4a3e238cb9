"""The routes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry
from starlette.exceptions import HTTPException

from selfknow.errors import SelfKnowError
from selfknow.serve.bodies import read_object, validate
from selfknow.serve.chat import Chat
from selfknow.serve.errors import ApiError, error_response
from selfknow.serve.guards import ConnectionGuard, check_access
from selfknow.serve.metrics import Metrics
from selfknow.serve.options import ServeOptions
from selfknow.serve.queueing import QueuedRequest, Scheduler
from selfknow.serve.replies import Reply
from selfknow.serve.schemas import ChatRequest, ScoreBatch, ScoreRequest
from selfknow.serve.scoring import prepare_score, scores

if TYPE_CHECKING:
    from selfknow.answering.answerer import Answerer

_LARGE = 1 << 15  # bytes to tokenise
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; form-action 'none'; frame-ancestors 'none'"
)


def build_app(
    answerer: Answerer,
    options: ServeOptions,
    key: str | None,
    scheduler: Scheduler,
    registry: CollectorRegistry | None = None,
) -> FastAPI:
    metrics = Metrics(scheduler, registry)
    chats, one_at_a_time = Chat(answerer, options, metrics), asyncio.Lock()
    name = answerer.runner.model.selfknow.backbone.id
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "selfknow"}
    card["sentences"] = answerer.runner.model.sentence_head is not None
    page = (files(__package__) / "page.html").read_text(encoding="utf-8")

    async def authorise(request: Request) -> None:
        check_access(request, key)

    async def admit(prepare: Callable[[], Awaitable[QueuedRequest[Any]]], size: int) -> Any:
        """Tokenising takes time and memory too, so large requests line up for it."""
        async with one_at_a_time if size > _LARGE else nullcontext():
            scheduler.check_room(size > _LARGE)
            scheduler.submit(queued := await prepare())
        return queued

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
        asked = validate(ChatRequest, read_object(body := await request.body()))
        queued = await admit(lambda: chats.prepare(asked), len(body) * asked.n * asked.best_of)
        reply, steps = Reply(answerer.runner, asked, queued), chats.steps(queued)
        if not asked.stream:
            return JSONResponse(await reply.completion(steps))
        return StreamingResponse(
            reply.event_stream(steps),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
        )

    @api.post("/score")
    async def score(request: Request) -> dict[str, Any]:
        given = read_object(body := await request.body())
        many = "records" in given
        one = None if many else validate(ScoreRequest, given)
        asked = ScoreBatch(records=[one]) if one else validate(ScoreBatch, given)
        found = await scores(await admit(lambda: prepare_score(answerer, asked), len(body)))
        for p_correct in found["p_correct"]:
            metrics.note_score("score", p_correct)
        fields = {field: values if many else values[0] for field, values in found.items()}
        return {"object": "score", "model": name, **fields}

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        scheduler.start()
        try:
            yield
        finally:
            scheduler.stop()
            chats.escalations.stop()

    app = FastAPI(lifespan=lifespan, openapi_url=None)  # FastAPI's own pages load from a CDN
    app.include_router(api)
    app.add_middleware(ConnectionGuard)
    for kind in (ApiError, SelfKnowError, HTTPException, Exception):
        app.add_exception_handler(kind, error_response)

    @app.get("/metrics", dependencies=[Depends(authorise)])
    async def scrape() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.api_route("/", methods=["GET", "HEAD"])
    async def home() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app
