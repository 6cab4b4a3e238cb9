"""The feeling of knowing, J: whether the model can answer a question, asked before it does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from selfknow.chat.control_tokens import encode
from selfknow.chat.conversation import Conversation
from selfknow.chat.judgments import before_verdict, read_judgment
from selfknow.chat.prompts import TaskSettings, answering_at_once
from selfknow.errors import SelfKnowError
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.verdicts import Verdicts, next_logits, share_of_yes, verdict_tokens

FEELING_INSTRUCTION = "Can you answer this question correctly? Reply only Yes or No.\n\nQuestion: "
_YES, _NO = ("Yes", " Yes", "yes", " yes", "YES"), ("No", " No", "no", " no", "NO")


def feeling_settings(model: Any, tokenizer: Any) -> TaskSettings:
    """The prompt under which the next token is Yes or No."""
    if model.selfknow.fok is not None:
        return model.selfknow.fok.feeling
    return answering_at_once(TaskSettings(instruction=FEELING_INSTRUCTION), tokenizer)


def judging_settings(model: Any) -> TaskSettings | None:
    """The prompt that asks for a thought and then a verdict, if the model was trained on one."""
    return model.selfknow.fok and model.selfknow.fok.judging


def check_bare(conversation: Conversation) -> None:
    """The prompts for J mean nothing unless they are applied."""
    if not conversation.is_bare:
        raise SelfKnowError("The feeling of knowing is about one question, not a chat.")


def plain_feelings(model: Any, tokenizer: Any, prompts: Sequence[str]) -> list[float]:
    """J for prompts rendered by `feeling_settings`."""
    return _feelings(model, tokenizer, prompts, verdict_tokens(tokenizer, _YES, _NO))


def judged_feelings(
    model: Any, tokenizer: Any, prompts: Sequence[str], outputs: Sequence[str]
) -> list[float]:
    """J for prompts that ask for a judgment, given the model's greedy outputs."""
    texts = [up_to_verdict(*pair) for pair in zip(prompts, outputs, strict=True)]
    return _feelings(model, tokenizer, texts, written_verdicts(tokenizer))


def written_verdicts(tokenizer: Any) -> Verdicts:
    """The tokens of yes and no after a tag. Alone, SentencePiece would put a space before them."""
    return verdict_tokens(tokenizer, ["yes"], ["no"], after="\n")


def up_to_verdict(prompt: str, output: str) -> str:
    """The prompt, the output's thought unless the output is malformed, and the opening tag."""
    judgment = read_judgment(output, prompt)
    return prompt + before_verdict(judgment.thought or "" if judgment.valid else "", prompt)


def greedy_output(model: Any, tokenizer: Any, prompt: str, budget: int) -> str:
    written = greedy_ids(model, tokenizer, encode(tokenizer, prompt), budget)
    return tokenizer.decode(written, clean_up_tokenization_spaces=False)


def greedy_ids(model: Any, tokenizer: Any, prompt: list[int], budget: int) -> list[int]:
    """By the stock `generate`, since an export brings no engine of ours."""
    Decoder(model).check_fits(prompt)
    ids = torch.tensor([prompt], device=model.device)
    ends = sorted(model.end_tokens(tokenizer))
    written = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=budget,
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        eos_token_id=ends,
        pad_token_id=ends[0],
    )
    return written[0, ids.shape[1] :].tolist()


@torch.no_grad()
def _feelings(model: Any, tokenizer: Any, texts: Sequence[str], verdicts: Verdicts) -> list[float]:
    batch = [encode(tokenizer, text) for text in texts]
    for ids in batch:
        Decoder(model).check_fits(ids)
    logits = next_logits(model, batch)
    values = share_of_yes(logits, verdicts)
    if any(map(math.isnan, values)):
        raise SelfKnowError(f"The model gave NaN in {model.dtype}, so there is no J. Try float32.")
    return values
