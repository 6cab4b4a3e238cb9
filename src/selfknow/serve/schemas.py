"""The bodies that routes accept. What cannot be honoured is refused by name, never ignored."""

from __future__ import annotations

import secrets
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json

from selfknow.answering.options import AnswerOptions, DecideOptions
from selfknow.chat.conversation import message_text, read_messages
from selfknow.data.records import Record
from selfknow.serve.errors import ApiError

MAX_SAMPLES = 128  # n times best_of
MAX_RECORDS = 1024

# These make no difference to an answer. There is one model, whatever a client calls it.
_METADATA = {
    "metadata",
    "model",
    "name",
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "user",
}
# Beside null, zero, false and empty values, these ask for what happens anyway.
_NEUTRAL: dict[str, list[Any]] = {
    "function_call": ["none", "auto"],
    "modalities": [["text"]],
    "repetition_penalty": [1],
    "response_format": [{"type": "text"}],
    "tool_choice": ["none", "auto"],
    "verbosity": ["medium"],
}


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_what_asks_for_nothing(cls, given: Any) -> Any:
        def matters(name: str, value: Any) -> bool:
            if name in cls.model_fields:
                return value is not None
            return bool(value) and name not in _METADATA and value not in _NEUTRAL.get(name, [])

        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if matters(name, value)}


class Message(Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: str

    @model_validator(mode="before")
    @classmethod
    def _join_parts(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(parts := given.get("content"), list):
            return given
        for part in parts:
            if not isinstance(part, dict):
                raise ValueError("each part of the content must be an object")
            if part.get("type") != "text":
                raise ValueError(f"content of type {part.get('type')!r:.40} is not supported")
            if not isinstance(part.get("text"), str):
                raise ValueError("a part of type 'text' must hold text")
        return {**given, "content": message_text(given)}


class QuestionFields(Body):
    task: str | None = None
    choices: list[str] | None = None
    context: str | list[str] | None = None
    sentences: bool = False

    def asked(self) -> Record:
        return {"task": self.task, "choices": self.choices, "context": self.context}


class StreamOptions(Body):
    include_usage: bool = False


class ChatRequest(QuestionFields):
    messages: list[Message] = Field(min_length=1)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1)
    seed: int | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=0, lt=2**31)
    thinking: bool | None = None
    best_of: int = Field(1, ge=1)
    select: Literal["score", "vote"] | None = None
    threshold: float | None = Field(None, ge=0, le=1)
    stop_below: float | None = Field(None, ge=0, le=1)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.n * self.best_of > MAX_SAMPLES:
            raise ValueError(f"n times best_of must be at most {MAX_SAMPLES}")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens disagree")
        return self

    def record(self) -> Record:
        turns = read_messages(self.messages)
        return {"messages": turns, **self.asked()}

    def options(self, defaults: DecideOptions) -> AnswerOptions:
        """Decoding that the client left out stays the checkpoint's, which is the certified one."""
        budget = self.max_tokens or self.max_completion_tokens
        return AnswerOptions.build(
            max_new_tokens=budget,
            answer_tokens=0 if budget else None,  # thinking counts, as at OpenAI
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            thinking=self.thinking,
            sentences=self.sentences,
            best_of=self.best_of,
            select=self.select,
            threshold=defaults.threshold if self.threshold is None else self.threshold,
            stop_below=defaults.stop_below if self.stop_below is None else self.stop_below,
            seed=secrets.randbits(63) if self.seed is None else self.seed % 2**64,
        )


class ScoreRequest(QuestionFields):
    question: str | None = None
    messages: list[Message] | None = Field(None, min_length=1)
    response: str

    @model_validator(mode="before")
    @classmethod
    def _take_either_name(cls, given: Any) -> Any:
        """Records call it `response`, and `SelfKnow.score` calls it `answer`."""
        if not isinstance(given, dict) or "response" in given:
            return given
        return {"response" if name == "answer" else name: value for name, value in given.items()}

    @model_validator(mode="after")
    def _check_asked_once(self) -> Self:
        if (self.question is None) == (self.messages is None):
            raise ValueError("give either question or messages")
        return self

    def record(self) -> Record:
        record: Record = {"response": self.response, **self.asked()}
        if self.messages is None:
            return {"question": self.question, **record}
        return {"messages": read_messages(self.messages), **record}


class ScoreBatch(Body):
    records: list[ScoreRequest] = Field(min_length=1, max_length=MAX_RECORDS)
    sentences: bool = False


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
