"""How a model is loaded, prompted and decoded."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from selfknow.errors import SelfKnowError
from selfknow.jobs.options import DataOptions, Options, PathLike, option


@dataclass(kw_only=True)
class CheckpointOptions(Options):
    model: PathLike | None = option("a checkpoint folder or Hub id (default: the starter model)")
    revision: str | None = option("the model's Hub branch, tag or commit")


@dataclass(kw_only=True)
class ModelOptions(CheckpointOptions):
    dtype: Literal["auto", "float32", "bfloat16", "float16"] | None = option(
        "the backbone's precision (default: as stored; float32 on a CPU without bfloat16)"
    )
    device: str | None = option(
        "cpu, cuda, cuda:1, or auto to spread over GPUs (default: a GPU if there is one)"
    )
    attn_implementation: str | None = option(
        "sdpa, eager or flash_attention_2 (default: flash attention if installed)"
    )
    batch_size: int = option("the most rows in one pass of the backbone", 64, least=1)


@dataclass(kw_only=True)
class PromptOptions(Options):
    """These override the checkpoint's prompt and decoding, or the task's defaults."""

    system_prompt: str | None = option("replace the whole prompt by this system turn")
    thinking: bool | None = option("let the model think before it answers")
    max_new_tokens: int | None = option("the budget for a response", least=1)
    answer_tokens: int | None = option(
        "if the budget ends mid-thought, close the thought and allow this many more", least=0
    )
    temperature: float | None = option("0 is greedy", least=0)
    top_p: float | None = option("sample from this much of the mass", least=0)
    top_k: int | None = option("sample from this many tokens", least=0)
    tasks: Mapping[str, Mapping[str, Any]] | None = option("prompt and decoding, task by task")


@dataclass(kw_only=True)
class ClientOptions(Options):
    concurrency: int = option("requests in flight to a server", 16, least=1)


@dataclass(kw_only=True)
class VllmOptions(ModelOptions):
    engine: Literal["transformers", "vllm"] = option(
        "what runs the model; vLLM takes its own flags after `--`", "transformers"
    )
    vllm_args: str | Sequence[str] | None = option("those flags, as one text")

    @property
    def vllm_flags(self) -> list[str]:
        given = self.vllm_args or ()
        try:
            return shlex.split(given) if isinstance(given, str) else list(map(str, given))
        except ValueError as error:
            raise SelfKnowError(f"Cannot split vllm_args into words: {error}.") from error

    def __post_init__(self, *others: Any) -> None:
        super().__post_init__(*others)
        if self.vllm_flags and self.engine != "vllm":
            raise SelfKnowError("Flags for vLLM need --engine vllm.")


@dataclass(kw_only=True)
class EngineOptions(PromptOptions, VllmOptions, ClientOptions, DataOptions):
    endpoint: str | None = option(
        "generate on this OpenAI-compatible server, such as http://localhost:8000/v1"
    )
    endpoint_model: str | None = option(
        "the model's name on that server (default: the backbone's id)"
    )
