"""The supported model families. Each is the wrapper over the stock class, and nothing more."""

from __future__ import annotations

from typing import Any

from transformers import GptOssForCausalLM, LlamaForCausalLM, Qwen2ForCausalLM, Qwen3ForCausalLM

from selfknow.modeling.wrapper import SelfKnowMixin


class SelfKnowQwen3ForCausalLM(SelfKnowMixin, Qwen3ForCausalLM):
    pass


class SelfKnowQwen2ForCausalLM(SelfKnowMixin, Qwen2ForCausalLM):
    pass


class SelfKnowLlamaForCausalLM(SelfKnowMixin, LlamaForCausalLM):
    pass


class SelfKnowGptOssForCausalLM(SelfKnowMixin, GptOssForCausalLM):
    @classmethod
    def _can_set_experts_implementation(cls) -> bool:
        # The stock check reads the class's source file, so a subclass would lose the fast experts.
        return GptOssForCausalLM._can_set_experts_implementation()


FAMILIES: dict[str, Any] = {
    "qwen3": SelfKnowQwen3ForCausalLM,
    "qwen2": SelfKnowQwen2ForCausalLM,
    "llama": SelfKnowLlamaForCausalLM,
    "gpt_oss": SelfKnowGptOssForCausalLM,
}
