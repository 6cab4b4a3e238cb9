"""Sample GRPO's rollouts in TRL's vLLM, which shares the trainer's device and gets its weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from selfknow.engines.engine import Completion, Request
from selfknow.engines.runner import Runner
from selfknow.heads.signals import SignalSpec
from selfknow.modeling.alignment import decode


def vllm_arguments(runner: Runner, memory: float, longest: int) -> dict[str, Any]:
    """For TRL's `GRPOConfig`. `longest` counts the tokens of a prompt and its completion."""
    return {
        "use_vllm": True,
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": memory,
        "vllm_max_model_length": min(longest, runner.decoder.context),
        "vllm_importance_sampling_correction": False,  # a forced verdict was never sampled
        "generation_kwargs": {"stop_token_ids": sorted(runner.model.end_tokens(runner.tokenizer))},
    }


class TrlEngine:
    """An `Engine` over a trainer's `vllm_generation`, which holds the settings of sampling.

    It takes no seeds, but requests with the same prompt and seed get the same response.
    """

    def __init__(self, generation: Any, runner: Runner) -> None:
        self._generation, self._tokenizer = generation, runner.tokenizer
        self._ends = runner.model.end_tokens(runner.tokenizer)

    def stream(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> Iterator[dict[int, Completion]]:
        keys = [(tuple(request.prompt_ids), request.seed) for request in requests]
        distinct = list(dict.fromkeys(keys))
        _, sampled, *_ = self._generation.generate([list(ids) for ids, _ in distinct], None, 1)
        written = dict(zip(distinct, sampled, strict=True))
        yield {
            i: self._completion(list(written[key][: request.settings.max_new_tokens]))
            for i, (key, request) in enumerate(zip(keys, requests, strict=True))
        }

    def _completion(self, ids: list[int]) -> Completion:
        ids, reason = (ids[:-1], "stop") if ids[-1] in self._ends else (ids, "length")
        return Completion(decode(self._tokenizer, ids), ids, reason)
