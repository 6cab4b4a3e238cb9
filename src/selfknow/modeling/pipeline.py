"""The transformers pipeline that an export registers: a question in, a scored answer out."""

from __future__ import annotations

from typing import Any

import torch
from transformers import Pipeline

from selfknow.chat.control_tokens import encode
from selfknow.chat.conversation import Conversation
from selfknow.chat.prompts import CONVERSATION_TOKENS
from selfknow.chat.replies import final_text
from selfknow.errors import SelfKnowError
from selfknow.modeling.alignment import decode
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.feeling import greedy_ids

TASK = "selfknow"
_KEYWORDS = ("context", "choices", "task", "max_new_tokens")


class SelfKnowPipeline(Pipeline):
    """Answers greedily under the checkpoint's prompt, with the stock `generate`, one at a time."""

    model: Any
    _load_tokenizer: Any = True
    _load_processor: Any = False
    _load_image_processor: Any = False
    _load_feature_extractor: Any = False

    def _sanitize_parameters(self, **given: Any) -> tuple[dict[str, Any], ...]:
        if unknown := sorted(given.keys() - set(_KEYWORDS)):
            raise SelfKnowError(f"This pipeline takes {', '.join(_KEYWORDS)}, not {unknown[0]}.")
        return {}, given, {}

    def preprocess(self, input_: Any, **_: Any) -> dict[str, Any]:
        return {"question": getattr(input_, "messages", input_)}

    def _forward(self, input_tensors: dict[str, Any], **given: Any) -> Any:
        model, tokenizer = self.model, self.tokenizer
        question = input_tensors["question"]
        asked = Conversation.ask(question, given.get("choices"), given.get("context"))
        task = given.get("task") or ("choice" if asked.choices else model.selfknow.default_task)
        settings = model.task_settings(tokenizer, task)
        prompt = settings.render(tokenizer, settings.messages(asked))
        decoder, ids = Decoder(model), encode(tokenizer, prompt)
        decoder.check_fits([*ids, 0])
        budget = max(settings.max_new_tokens, 0 if asked.is_bare else CONVERSATION_TOKENS)
        budget = min(given.get("max_new_tokens", budget), decoder.context - len(ids))
        written = greedy_ids(model, tokenizer, ids, budget)
        if ended := written[-1] in model.end_tokens(tokenizer):
            written.pop()
        text, p = final_text(decode(tokenizer, written), prompt, settings.format_for(asked)), 0.0
        if text:
            mask = torch.tensor([[0] * len(ids) + [1] * len(written)])
            whole = torch.tensor([ids + written])
            p = model.score(whole, torch.ones_like(whole), mask, tokenizer=tokenizer).item()
        return {"text": text, "p_correct": p, "finish_reason": "stop" if ended else "length"}

    def postprocess(self, model_outputs: Any, **_: Any) -> dict[str, Any]:
        return dict(model_outputs)

    def get_iterator(self, inputs: Any, num_workers: int, batch_size: int, *rest: Any) -> Any:
        return super().get_iterator(inputs, num_workers, 1, *rest)
