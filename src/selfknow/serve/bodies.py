"""Read a request's body. What cannot be honoured is refused by name, never ignored."""

from __future__ import annotations

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import from_json

from selfknow.serve.errors import ApiError

# These make no difference to an answer. There is one model, whatever a client calls it.
_METADATA = {
    "metadata",
    "model",
    "name",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "user",
}
# A client may send back what a reply's message held.
_ECHOED = {
    "parsed",
    "parsed_arguments",
    "provider_specific_fields",
    "reasoning_content",
    "selfknow",
}
_IGNORED = {*_METADATA, *_ECHOED, "index"}
# Beside null, zero, false and empty values, these ask for what happens anyway.
_NEUTRAL: dict[str, list[Any]] = {
    "function_call": ["none", "auto"],
    "modalities": [["text"]],
    "repetition_penalty": [1],
    "verbosity": ["medium"],
}


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_what_asks_for_nothing(cls, given: Any) -> Any:
        known = {field.alias or name for name, field in cls.model_fields.items()}

        def matters(name: str, value: Any) -> bool:
            if name in known:
                return value is not None
            return bool(value) and name not in _IGNORED and value not in _NEUTRAL.get(name, [])

        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if matters(name, value)}


B = TypeVar("B", bound=Body)


def read_object(body: bytes) -> dict[str, Any]:
    """Whatever the Content-Type says, since `curl -d` calls everything a form."""
    try:
        given = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, f"The body is not valid JSON: {error}.") from error
    if not isinstance(given, dict):
        raise ApiError(400, "The body must be a JSON object.")
    return given


def validate(schema: type[B], given: dict[str, Any]) -> B:
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        param = ".".join(map(str, fault["loc"]))[:100] or None
        if fault["type"] == "extra_forbidden":
            message = f"The parameter {param!r} is not supported."
            raise ApiError(400, message, param=param, code="unsupported_parameter") from error
        reason = fault["msg"].removeprefix("Value error, ").partition(" or instance of")[0]
        raise ApiError(400, f"Invalid {param or 'request'}: {reason}.", param=param) from error
