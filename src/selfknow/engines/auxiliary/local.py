"""A chat model in this process. One of our own families computes a shared prefix once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from selfknow.chat.control_tokens import encode, encode_document, escape
from selfknow.chat.conversation import Message
from selfknow.chat.prompts import TaskSettings, answering_at_once
from selfknow.chat.replies import final_text
from selfknow.engines.auxiliary.weights import in_batches, load_helper, padded
from selfknow.engines.engine import Request
from selfknow.engines.local import LocalEngine
from selfknow.engines.options import ModelOptions
from selfknow.engines.setup import open_model
from selfknow.errors import SelfKnowError
from selfknow.modeling.families import FAMILIES
from selfknow.modeling.pretrained import read_config
from selfknow.modeling.shipped import locate
from selfknow.modeling.verdicts import Verdicts, last_hidden, share_of_yes, verdict_tokens
from selfknow.modeling.wrapper import SelfKnowMixin


class LocalChat:
    concurrency = 1

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self._seq2seq = bool(getattr(model.config, "is_encoder_decoder", False))

    @classmethod
    def load(cls, name: str, device: str | None = None, dtype: str | None = None) -> LocalChat:
        source = locate(name)
        if read_config(source, {}).get("model_type") in FAMILIES:
            return cls(*open_model(ModelOptions.build(model=source, device=device, dtype=dtype)))
        try:
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise SelfKnowError(f"Cannot load {name}: {error}") from error
        seq2seq = getattr(config, "is_encoder_decoder", False)
        auto_class = AutoModelForSeq2SeqLM if seq2seq else AutoModelForCausalLM
        return cls(*load_helper(auto_class, name, device, dtype))

    def reply(
        self, prompts: Sequence[str], max_new_tokens: int, prefill: str = ""
    ) -> list[str | SelfKnowError]:
        def write(batch: list[list[int]]) -> list[str]:
            return [final_text(prefill + text) for text, _ in self._write(batch, max_new_tokens)]

        texts = [self._encode(prompt, prefill) for prompt in prompts]
        return in_batches(self.model, texts, write, room=max_new_tokens)

    def converse(
        self, conversations: Sequence[Sequence[Message]], max_new_tokens: int
    ) -> list[tuple[str, str] | SelfKnowError]:
        """Each conversation's next turn and its finish reason. This needs a chat template."""

        def write(batch: list[list[int]]) -> list[tuple[str, str]]:
            return [(final_text(text), end) for text, end in self._write(batch, max_new_tokens)]

        texts = [self._encode_turns(messages) for messages in conversations]
        return in_batches(self.model, texts, write, room=max_new_tokens)

    def p_yes(self, prompts: Sequence[str]) -> list[float | SelfKnowError]:
        def weigh(batch: list[list[int]]) -> list[Any]:
            shares = share_of_yes(self._next_logits(batch), self._verdicts)
            failure = SelfKnowError(f"{self.model.name_or_path} gave NaN in {self.model.dtype}.")
            return [failure if math.isnan(p) else p for p in shares]

        return in_batches(self.model, [self._encode(prompt) for prompt in prompts], weigh, room=1)

    def _write(self, batch: list[list[int]], max_new_tokens: int) -> list[tuple[str, str]]:
        """Each greedy response, and its finish reason."""
        if isinstance(self.model, SelfKnowMixin):
            settings = TaskSettings(max_new_tokens=max_new_tokens)
            engine = LocalEngine(self.model, self.tokenizer)
            done = engine.generate([Request("", ids, settings) for ids in batch])
            return [(completion.text, completion.finish_reason) for completion in done]
        written = self._generate(batch, max_new_tokens).sequences
        new = written[:, 1 if self._seq2seq else max(map(len, batch)) :].tolist()
        eos = self.model.generation_config.eos_token_id
        ends = set(eos) if isinstance(eos, list) else {eos}
        texts = self.tokenizer.batch_decode(new, skip_special_tokens=True)
        return [
            (text, "length" if ends.isdisjoint(ids) else "stop")
            for text, ids in zip(texts, new, strict=True)
        ]

    def _encode(self, prompt: str, prefill: str = "") -> list[int]:
        if self.tokenizer.chat_template:
            return self._encode_turns([{"role": "user", "content": prompt}], prefill)
        lead = prefill or ("" if self._seq2seq else "Reply:")
        text = f"{prompt}\n{lead}" if lead else prompt
        return encode_document(self.tokenizer, escape(self.tokenizer, text))

    def _encode_turns(self, messages: Sequence[Message], prefill: str = "") -> list[int]:
        """The tokens after which the answer itself comes: any thinking block is closed."""
        text = self._direct.render(self.tokenizer, messages)
        return encode(self.tokenizer, text + prefill)

    def _next_logits(self, batch: list[list[int]]) -> Tensor:
        if not isinstance(self.model, SelfKnowMixin):
            return self._generate(batch, 1, output_logits=True).logits[0]
        return self.model.lm_head(last_hidden(self.model, batch))

    def _generate(self, batch: list[list[int]], max_new_tokens: int, **outputs: bool) -> Any:
        pad = self.tokenizer.pad_token_id
        pad = self.tokenizer.eos_token_id or 0 if pad is None else pad
        return self.model.generate(
            **padded(batch, pad, self.model.device, left=not self._seq2seq),
            max_new_tokens=max_new_tokens,
            do_sample=False,
            num_beams=1,
            pad_token_id=pad,
            return_dict_in_generate=True,
            **outputs,
        )

    @cached_property
    def _direct(self) -> TaskSettings:
        return answering_at_once(TaskSettings(), self.tokenizer)

    @cached_property
    def _verdicts(self) -> Verdicts:
        yes, no = (
            [space + form for form in (word, word.title(), word.upper()) for space in ("", " ")]
            for word in ("yes", "no")
        )
        return verdict_tokens(self.tokenizer, yes, no, whole=True)
