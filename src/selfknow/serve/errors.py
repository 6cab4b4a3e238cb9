"""Failures, in the shape that OpenAI's clients read."""

from __future__ import annotations

from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from selfknow.errors import SelfKnowError

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ApiError(Exception):
    """A request that gets `status` in place of a result. `param` names the field at fault."""

    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(
            self.status, "server_error" if self.status >= 500 else "invalid_request_error"
        )
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": error}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, _HEADERS.get(self.status))


def queue_full() -> ApiError:
    return ApiError(429, "The queue is full. Try again shortly.", code="queue_full")


def server_error() -> ApiError:
    """The cause goes to the log only, since it may hold paths or another client's text."""
    return ApiError(500, "The server failed on this request. Its log has the cause.")


async def error_response(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, ApiError):
        return error.response()
    if isinstance(error, SelfKnowError):
        return ApiError(400, str(error)).response()
    if isinstance(error, HTTPException):  # from the router
        message = f"{error.detail}: {request.method} {request.scope['path']:.200}"
        return JSONResponse(
            ApiError(error.status_code, message).body(), error.status_code, error.headers
        )
    return server_error().response()
