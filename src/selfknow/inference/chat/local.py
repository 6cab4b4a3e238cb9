"""A chat model in this process. One of our own families computes a shared prefix once."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from selfknow.data.parsing import final_text
from selfknow.errors import SelfKnowError
from selfknow.inference import processes
from selfknow.inference.chat.weights import in_batches, load_helper, padded
from selfknow.inference.engine import Request
from selfknow.inference.local import LocalEngine
from selfknow.modeling.families import FAMILIES
from selfknow.modeling.loading import load_model, load_tokenizer
from selfknow.modeling.prefix import prefill_shared, run_decoder, shared_length
from selfknow.modeling.pretrained import read_config
from selfknow.modeling.prompts import Message, TaskSettings
from selfknow.modeling.wrapper import SelfKnowMixin

_DIRECT = TaskSettings(template_kwargs={"enable_thinking": False, "reasoning_effort": "low"})


class LocalChat:
    concurrency = 1

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self._seq2seq = bool(getattr(model.config, "is_encoder_decoder", False))

    @classmethod
    def load(cls, name: str, device: str | None = None) -> LocalChat:
        source = os.path.expanduser(name)
        if read_config(source, {}).get("model_type") in FAMILIES:
            tokenizer = load_tokenizer(source)
            return cls(
                load_model(source, device_map=device or processes.default_device()), tokenizer
            )
        try:
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise SelfKnowError(f"Cannot load {name}: {error}") from error
        seq2seq = getattr(config, "is_encoder_decoder", False)
        auto_class = AutoModelForSeq2SeqLM if seq2seq else AutoModelForCausalLM
        return cls(*load_helper(auto_class, name, device))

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
            logits = self._next_logits(batch)
            yes, no = (logits[:, ids].cpu().double().logsumexp(dim=1) for ids in self._verdicts)
            failure = SelfKnowError(f"{self.model.name_or_path} gave NaN in {self.model.dtype}.")
            return [failure if math.isnan(p) else p for p in (yes - no).sigmoid().tolist()]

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
        return self.tokenizer.encode(f"{prompt}\n{lead}" if lead else prompt, verbose=False)

    def _encode_turns(self, messages: Sequence[Message], prefill: str = "") -> list[int]:
        """The tokens after which the answer itself comes: any thinking block is closed."""
        text = _DIRECT.render(self.tokenizer, messages)
        if text.rstrip().endswith("<think>"):
            text += "\n</think>\n\n"
        elif text.endswith("<|start|>assistant"):  # gpt-oss
            text += "<|channel|>final<|message|>"
        return self.tokenizer.encode(text + prefill, add_special_tokens=False, verbose=False)

    def _next_logits(self, batch: list[list[int]]) -> Tensor:
        if not isinstance(self.model, SelfKnowMixin):
            return self._generate(batch, 1, output_logits=True).logits[0]
        decoder, shared, kv = self.model.model, shared_length(batch), None
        if shared:
            kv, _ = prefill_shared(decoder, batch[0][:shared], [0] * len(batch))
        # Causal attention never reaches padding on the right, so there is no mask.
        rest = [ids[shared:] for ids in batch]
        hidden = run_decoder(decoder, padded(rest, 0, decoder.device)["input_ids"], kv)
        return self.model.lm_head(hidden[range(len(rest)), [len(ids) - 1 for ids in rest]])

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
    def _verdicts(self) -> tuple[list[int], list[int]]:
        """The tokens that spell yes, and no. Where no one token does, those that start the word."""

        def tokens(word: str) -> set[int]:
            spellings = [
                self.tokenizer.encode(space + form, add_special_tokens=False)
                for form in (word, word.capitalize(), word.upper())
                for space in ("", " ")
            ]
            whole = {ids[0] for ids in spellings if len(ids) == 1}
            return whole or {ids[0] for ids in spellings}

        yes, no = tokens("yes"), tokens("no")
        if not yes - no or not no - yes:
            raise SelfKnowError(f"The tokens of {self.model.name_or_path} do not tell yes from no.")
        return sorted(yes - no), sorted(no - yes)
