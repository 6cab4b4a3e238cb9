"""What stands between a connection and a route: the key, the body's size, and its ending."""

from __future__ import annotations

import asyncio
import secrets

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from selfknow.serve.errors import ApiError
from selfknow.serve.replies import stream_failure

MAX_BODY_BYTES = 2**21
# A client that is cut off while it sends sees a reset, and never the reason, so read on a while.
_MAX_DISCARDED_BYTES = 2**26


def check_access(request: Request, key: str | None) -> None:
    if key is None:
        # Loopback alone does not keep out a web page that the user has open.
        if request.method == "POST" and request.headers.get("sec-fetch-site") == "cross-site":
            raise ApiError(403, "A page of another site may call this server only with an API key.")
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    matches = secrets.compare_digest(given.strip().encode(), key.encode())
    if scheme.lower() != "bearer" or not matches:
        message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
        raise ApiError(401, message, code="invalid_api_key")


class ConnectionGuard:
    """Read a body of bounded size, then run the route in a task that ends if the client leaves."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        try:
            body = await _read_body(receive)
        except ApiError as error:
            return await error.response()(scope, receive, send)

        replay: asyncio.Queue[Message] = asyncio.Queue()
        replay.put_nowait({"type": "http.request", "body": body})
        last_sent: Message = {}

        async def noting(message: Message) -> None:
            nonlocal last_sent
            last_sent = message
            await send(message)

        route = asyncio.ensure_future(self.app(scope, replay.get, noting))
        hang_up = asyncio.ensure_future(receive())  # nothing else can follow the body
        try:
            await asyncio.wait([route, hang_up], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:  # the server is stopping, and has waited long enough
            route.cancel()
            stopping = ApiError(503, "The server is shutting down.", code="shutting_down")
            if not last_sent:
                await stopping.response()(scope, receive, send)
            elif last_sent.get("more_body") or "status" in last_sent:
                await send(
                    {"type": "http.response.body", "body": stream_failure(stopping).encode()}
                )
            return
        finally:
            route.cancel()
            hang_up.cancel()
        if route.done():
            route.result()


async def _read_body(receive: Receive) -> bytes:
    """Count the bytes as they come, since a chunked body declares no length."""
    body, size, more = bytearray(), 0, True
    while more and size <= _MAX_DISCARDED_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ApiError(400, "The body ended early.")
        part, more = message.get("body", b""), message.get("more_body", False)
        size += len(part)
        if size <= MAX_BODY_BYTES:
            body += part
    if size > MAX_BODY_BYTES:
        raise ApiError(413, f"The body is over {MAX_BODY_BYTES} bytes.", code="request_too_large")
    return bytes(body)
