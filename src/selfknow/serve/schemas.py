"""The bodies that routes accept."""

from __future__ import annotations

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic_core import from_json

from selfknow.answering.options import AnswerOptions, DecideOptions
from selfknow.chat.conversation import message_text, read_messages
from selfknow.data.records import Record
from selfknow.serve.bodies import Body

MAX_SAMPLES = 128  # n times best_of
MAX_RECORDS = 1024


class FunctionCall(Body):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)

    @field_validator("arguments", mode="before")
    @classmethod
    def _parse(cls, given: Any) -> Any:
        """The API gives JSON as text, and chat templates take an object."""
        return from_json(given or "{}") if isinstance(given, str) else given


class ToolCall(Body):
    id: str | None = None
    type: Literal["function"] = "function"
    function: FunctionCall


class Function(Body):
    name: str
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)
    strict: bool | None = Field(None, exclude=True)  # the schema is shown, and not enforced


class Tool(Body):
    type: Literal["function"]
    function: Function


class JsonSchema(Body):
    description: str | None = None
    json_schema: dict[str, Any] = Field(alias="schema")
    strict: bool = True


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _check_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the field json_schema go together")
        return self

    @property
    def enforced(self) -> dict[str, Any] | None:
        if self.json_schema:
            return self.json_schema.json_schema
        return None if self.type == "text" else {"type": "object"}


class Message(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        self.tool_calls = self.tool_calls or None
        if self.content is None and not self.tool_calls:
            raise ValueError("it needs content")
        return self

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
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field([], max_length=16)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    logit_bias: dict[str, Annotated[float, Field(ge=-100, le=100)]] = Field({}, max_length=1024)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    response_format: ResponseFormat = ResponseFormat()
    tools: list[Tool] = Field([], max_length=128)
    tool_choice: Literal["auto", "none", ""] = "auto"
    parallel_tool_calls: bool = True
    thinking: bool | None = None
    best_of: int = Field(1, ge=1)
    sure_at: float | None = Field(None, ge=0, le=1)
    select: Literal["score", "vote"] | None = None
    threshold: float | None = Field(None, ge=0, le=1)
    stop_below: float | None = Field(None, ge=0, le=1)

    @field_validator("stop", mode="before")
    @classmethod
    def _take_one_stop(cls, given: Any) -> Any:
        return [given] * bool(given) if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.n * self.best_of > MAX_SAMPLES:
            raise ValueError(f"n times best_of must be at most {MAX_SAMPLES}")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens disagree")
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs")
        if self.response_format.type != "text" and (self.offered or self.thinking or self.stop):
            raise ValueError("response_format cannot be combined with tools, thinking or stop")
        return self

    @property
    def offered(self) -> list[Tool]:
        return [] if self.tool_choice == "none" else self.tools

    def record(self) -> Record:
        turns = read_messages(self.messages)
        return {"messages": turns, **self.asked()}

    def options(self, defaults: DecideOptions) -> AnswerOptions:
        """Decoding that the client left out stays the checkpoint's, which is the certified one."""
        budget = self.max_tokens or self.max_completion_tokens
        return AnswerOptions.build(
            max_new_tokens=budget,
            # Thinking counts, as at OpenAI. The tokens that close a thought have no logprobs.
            answer_tokens=0 if budget or self.logprobs else None,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            thinking=self.thinking,
            sentences=self.sentences,
            best_of=self.best_of,
            sure_at=self.sure_at,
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
        """Records call it `response`, and `SelfKnow.score` `answer`. Or it ends the chat."""
        if not isinstance(given, dict) or "response" in given:
            return given
        turns = given.get("messages")
        last = turns[-1] if isinstance(turns, list) and turns and "answer" not in given else None
        if isinstance(last, dict) and last.get("role") == "assistant":
            return {**given, "messages": given["messages"][:-1], "response": last.get("content")}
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
