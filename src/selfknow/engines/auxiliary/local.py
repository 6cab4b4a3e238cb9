"""A chat model in this process. A decoder goes through our engine, a seq2seq through its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import Tensor
from transformers import AutoModelForSeq2SeqLM

from selfknow.chat.control_tokens import encode, encode_document, escape
from selfknow.chat.prompts import TaskSettings, answering_at_once
from selfknow.chat.replies import final_text
from selfknow.engines.auxiliary.weights import in_batches, load_auxiliary, padded
from selfknow.engines.engine import Request
from selfknow.engines.options import ModelOptions
from selfknow.engines.runner import Runner
from selfknow.engines.setup import open_model
from selfknow.errors import SelfKnowError
from selfknow.modeling.pretrained import auto_config
from selfknow.modeling.shipped import locate
from selfknow.modeling.verdicts import Verdicts, next_logits, share_of_yes, verdict_tokens


class LocalChat:
    concurrency = 1

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self._seq2seq = bool(getattr(model.config, "is_encoder_decoder", False))

    @classmethod
    def load(cls, name: str, device: str | None = None, dtype: str | None = None) -> LocalChat:
        source = locate(name)
        if getattr(auto_config(source, {}), "is_encoder_decoder", False):
            return cls(*load_auxiliary(AutoModelForSeq2SeqLM, name, device, dtype))
        return cls(*open_model(ModelOptions.build(model=source, device=device, dtype=dtype)))

    def reply(
        self, prompts: Sequence[str], max_new_tokens: int, prefill: str = ""
    ) -> list[str | SelfKnowError]:
        def write(batch: list[list[int]]) -> list[str]:
            return [final_text(prefill + text) for text in self._write(batch, max_new_tokens)]

        texts = [self._encode(prompt, prefill) for prompt in prompts]
        return in_batches(self.model, texts, write, room=max_new_tokens)

    def p_yes(self, prompts: Sequence[str]) -> list[float | SelfKnowError]:
        def weigh(batch: list[list[int]]) -> list[Any]:
            shares = share_of_yes(self._next_logits(batch), self._verdicts)
            failure = SelfKnowError(f"{self.model.name_or_path} gave NaN in {self.model.dtype}.")
            return [failure if math.isnan(p) else p for p in shares]

        return in_batches(self.model, [self._encode(prompt) for prompt in prompts], weigh, room=1)

    def _write(self, batch: list[list[int]], max_new_tokens: int) -> list[str]:
        if self._seq2seq:
            written = self._generate(batch, max_new_tokens).sequences
            return self.tokenizer.batch_decode(written, skip_special_tokens=True)
        requests = [Request("", ids, TaskSettings(max_new_tokens=max_new_tokens)) for ids in batch]
        return [done.text for done in Runner(self.model, self.tokenizer).complete(requests)]

    def _encode(self, prompt: str, prefill: str = "") -> list[int]:
        if self.tokenizer.chat_template:
            text = self._direct.render(self.tokenizer, [{"role": "user", "content": prompt}])
            return encode(self.tokenizer, text + prefill)
        lead = prefill or ("" if self._seq2seq else "Reply:")
        text = f"{prompt}\n{lead}" if lead else prompt
        return encode_document(self.tokenizer, escape(self.tokenizer, text))

    def _next_logits(self, batch: list[list[int]]) -> Tensor:
        if self._seq2seq:
            return self._generate(batch, 1, output_logits=True).logits[0]
        return next_logits(self.model, batch)

    def _generate(self, batch: list[list[int]], max_new_tokens: int, **outputs: bool) -> Any:
        pad = self.tokenizer.pad_token_id
        pad = self.tokenizer.eos_token_id or 0 if pad is None else pad
        return self.model.generate(
            **padded(batch, pad, self.model.device),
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
