"""From a chat request's parameters to what the engine follows, checked against the model."""

from __future__ import annotations

from selfknow.engines.controls import Controls
from selfknow.engines.grammar import Grammar, vocabulary_of
from selfknow.engines.runner import Runner
from selfknow.serve.errors import ApiError
from selfknow.serve.schemas import ChatRequest

MAX_LOGPROBS = 100_000  # of a reply, in which each takes almost a kilobyte


def controls_of(request: ChatRequest, runner: Runner) -> Controls:
    size = min(runner.decoder.config.vocab_size, len(runner.tokenizer))
    for key in request.logit_bias:
        if not (key.isdecimal() and len(key) < 10 and int(key) < size):
            message = f"logit_bias takes this model's token ids, 0 to {size - 1}, not {key!r:.20}."
            raise ApiError(400, message, param="logit_bias")
    if request.logprobs:
        vocabulary_of(runner.model, runner.tokenizer)  # made now, and not on the event loop
    schema = request.response_format.enforced
    return Controls(
        stop=request.stop,
        presence_penalty=request.presence_penalty,
        frequency_penalty=request.frequency_penalty,
        logit_bias={int(key): bias for key, bias in request.logit_bias.items()},
        grammar=None if schema is None else Grammar(schema, runner.model, runner.tokenizer),
        tools=[tool.model_dump(exclude_none=True) for tool in request.offered],
        top_logprobs=request.top_logprobs if request.logprobs else None,
    )


def check_logprobs(request: ChatRequest, max_tokens: int) -> None:
    count = request.n * request.best_of * max_tokens * (1 + request.top_logprobs)
    if request.logprobs and count > MAX_LOGPROBS:
        message = (
            f"The reply could hold {count} log-probabilities, and the most is {MAX_LOGPROBS}. "
            "Lower n, max_tokens or top_logprobs."
        )
        raise ApiError(400, message, param="logprobs")
