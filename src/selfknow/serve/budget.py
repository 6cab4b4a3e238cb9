"""How many tokens the server may hold in its key-value caches, and read in one pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfknow.serve.errors import ApiError
from selfknow.serve.options import ServeOptions

if TYPE_CHECKING:
    from selfknow.engines.runner import Runner

_CPU_BYTES, _LONG_TEXT, _PROMPT = 2e9, 8192, 2048
_SLACK = 1.25  # a cache has spare positions, and is copied a layer at a time when it grows


@dataclass(frozen=True)
class Budget:
    tokens: int
    chunk_tokens: int
    token_bytes: float

    @classmethod
    def of(cls, runner: Runner, options: ServeOptions) -> Budget:
        import torch

        decoder, tasks = runner.decoder, runner.model.selfknow.tasks.values()
        longest = max([_LONG_TEXT, *(t.max_new_tokens + t.answer_tokens + _PROMPT for t in tasks)])
        each, device = _SLACK * decoder.cache_bytes(), decoder.device
        tokens = max(_CPU_BYTES / each, min(decoder.context, longest))
        if options.cache_gb is not None:
            tokens = options.cache_gb * 1e9 / each
        elif device.type == "cuda":
            tokens = torch.cuda.mem_get_info(device)[0] / 2 / each
        chunk = options.chunk_tokens or (128 if device.type == "cpu" else 2048)
        return cls(int(tokens), chunk, each)

    @property
    def batch_tokens(self) -> int:
        """Two full batches leave a tenth, for short requests."""
        return max(int(0.45 * self.tokens), 1)

    def reserve(self, rows: int, longest: int) -> int:
        """Rows past `batch_tokens` wait for those before them, so they take no more."""
        return min(rows * longest, max(self.batch_tokens, longest))

    def check(self, tokens: int) -> None:
        if tokens > self.tokens:
            raise ApiError(
                400,
                f"The prompt and max_tokens come to {tokens} tokens, and the server's --cache-gb "
                f"holds {self.tokens}. Shorten either.",
                code="context_length_exceeded",
            )

    def __str__(self) -> str:
        return f"{self.tokens * self.token_bytes / 1e9:.1f} GB, or {self.tokens:,} tokens"
