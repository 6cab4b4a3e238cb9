"""Hold a response to a JSON schema, with llguidance."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer
from torch import Tensor

from selfknow.errors import SelfKnowError
from selfknow.modeling.decoder import Decoder

# With whitespace left free, a small model may write nothing else until its budget ends.
_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class SchemaError(SelfKnowError):
    def __init__(self, fault: str) -> None:
        super().__init__(f"The schema of response_format cannot be enforced: {fault:.300}")


class Grammar:
    """Its `schema` asks for our spacing, wherever llguidance enforces it."""

    def __init__(self, schema: Mapping[str, Any], model: Any, tokenizer: Any) -> None:
        vocabulary = vocabulary_of(model, tokenizer)
        self.schema = {**schema, "x-guidance": _SPACING}
        try:
            grammar = LLMatcher.grammar_from_json_schema(dict(schema), overrides=_SPACING)
            self._start = LLMatcher(vocabulary, grammar, log_level=0)
            fault = self._start.get_error()
        except ValueError as error:
            fault = str(error)
        if fault:
            raise SchemaError(fault)

    def start(self) -> Matcher:
        return Matcher(self._start.deep_copy())


class Matcher:
    """Where one response stands in its grammar."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def allowed(self) -> Tensor:
        """For each token, whether it may come next."""
        bias = bytearray(self._matcher.compute_logit_bias())
        if self._matcher.is_error():  # it would allow the end, and half an object would pass
            raise SchemaError(self._matcher.get_error())
        return torch.frombuffer(bias, dtype=torch.uint8) > 0

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)


def vocabulary_of(model: Any, tokenizer: Any) -> LLTokenizer:
    """It also knows each token's bytes."""
    size = max(Decoder(model).config.vocab_size, len(tokenizer))
    try:
        return _vocabulary(tokenizer, size, tuple(sorted(model.end_tokens(tokenizer))))
    except ValueError as error:
        message = f"This model's tokenizer allows no response_format or logprobs: {error}"
        raise SelfKnowError(message) from error


@lru_cache(maxsize=2)
def _vocabulary(tokenizer: Any, size: int, ends: tuple[int, ...]) -> LLTokenizer:
    return from_tokenizer(tokenizer, n_vocab=size, eos_token=list(ends))
