"""The engine for vLLM or any other OpenAI-compatible server."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from selfknow.chat.control_tokens import encode, find_escaped
from selfknow.chat.thoughts import ANALYSIS, ASSISTANT, FINAL, NEXT_CHANNEL
from selfknow.engines.client import MISREAD, Client, Form, Reply, chat_forms
from selfknow.engines.engine import Completion, Request
from selfknow.errors import SelfKnowError
from selfknow.heads.signals import SignalSpec
from selfknow.modeling.alignment import decode

_BASE_SECONDS, _SECONDS_A_TOKEN = 120.0, 0.25  # a request's timeout
_END_TOKENS = ("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|end_of_text|>", "<|return|>")


class RemoteEngine:
    """Sends the prompt as text, as token ids or as messages: whichever the server reads as we do.

    A server gives no signals, so the head reads its responses in a later pass.
    """

    def __init__(
        self, endpoint: str, model_name: str, tokenizer: Any, *, concurrency: int = 16
    ) -> None:
        self.client, self.tokenizer = Client(endpoint, model_name, concurrency), tokenizer
        adds_bos = tokenizer.encode("")[:1] == [tokenizer.bos_token_id]
        self._added_bos: str = tokenizer.bos_token if adds_bos else ""
        self._spent: tuple[str, ...] = ()

    def stream(
        self, requests: Sequence[Request], spec: SignalSpec | None = None
    ) -> Iterator[dict[int, Completion]]:
        """The responses that came; and then, if any did not, an error."""

        def ask(asked: tuple[Request, list[Form]]) -> Reply:
            request, forms = asked
            if request.messages is None and request.prompt.startswith(self._spent):
                return Reply("", True, "", None, False)
            timeout = _BASE_SECONDS + _SECONDS_A_TOKEN * _whole_budget(request)
            try:
                return self.client.request(forms, timeout)
            except SelfKnowError as error:
                if request.messages is None and "HTTP 404" in str(error):
                    raise SelfKnowError(f"{error} A stored `prompt` needs /completions.") from error
                raise

        # Tokenizers are not safe to share between threads, so the replies are read here.
        replies = self.client.map(ask, [(request, self._forms(request)) for request in requests])
        came = {i: reply for i, reply in enumerate(replies) if isinstance(reply, Reply)}
        done = {i: self._completion(requests[i], reply) for i, reply in came.items()}
        # A chat reply cannot be continued, and has had the second stage's budget already.
        cut_off = [i for i, reply in came.items() if reply.from_chat and reply.cut_off]
        self._spent = tuple(requests[i].prompt + done[i].text for i in cut_off)
        yield done
        if errors := [reply for reply in replies if isinstance(reply, SelfKnowError)]:
            count = f"{len(errors)} of {len(requests)} requests failed"
            raise SelfKnowError(f"{count}. {errors[0]}") from errors[0]

    def _forms(self, request: Request) -> list[Form]:
        settings = request.settings
        sampling: dict[str, Any] = {
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "seed": request.seed,
        }
        # Whatever is left out, vLLM takes from the model's generation_config.json.
        filters = {
            "top_k": settings.top_k or -1,
            "min_p": settings.min_p,
            "repetition_penalty": 1.0,
        }
        text = request.prompt
        if request.prompt_ids[0] == self.tokenizer.bos_token_id:  # added, if there is no template
            text = self._added_bos + text.removeprefix(self._added_bos)
        verbatim = filters | {
            "add_special_tokens": False,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            "return_token_ids": True,
        }
        fields = sampling | {"max_tokens": settings.max_new_tokens}
        ids = fields | {"prompt": request.prompt_ids}
        as_ids = [Form(own, len(request.prompt_ids)) for own in (ids | verbatim, ids)]
        if find_escaped(self.tokenizer, request.prompt):  # which only token ids can spell
            return as_ids
        # Tokens that were written one by one may merge when their text is read whole.
        count = len(encode(self.tokenizer, text))
        forms = [Form(fields | {"prompt": text} | verbatim, count)]
        forms += [form._replace(cues=(MISREAD,)) for form in as_ids]  # some servers crash on ids
        if request.messages is not None:
            chat = {"messages": list(request.messages), "max_tokens": _whole_budget(request)}
            extras = filters | {"chat_template_kwargs": settings.template_kwargs}
            forms += [f._replace(prompt_tokens=count) for f in chat_forms(sampling | chat, extras)]
        # A server that takes no add_special_tokens adds the BOS itself.
        bare = request.prompt.removeprefix(self._added_bos)
        return [*forms, Form(fields | {"prompt": bare}, count)]

    def _completion(self, request: Request, reply: Reply) -> Completion:
        text = _with_reasoning(request.prompt, reply) if reply.from_chat else reply.text
        for end in (self.tokenizer.eos_token or "", *_END_TOKENS):
            text = text.removesuffix(end)
        finish_reason = "length" if reply.cut_off else "stop"
        ids = reply.token_ids
        if ids and all(type(i) is int and 0 <= i < len(self.tokenizer) for i in ids):
            for written in (ids, ids[:-1]):  # vLLM lists the end token that the text leaves out
                if decode(self.tokenizer, written) == text:
                    return Completion(text, written, finish_reason)
        ids = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return Completion(text, ids, finish_reason)


def _whole_budget(request: Request) -> int:
    return request.settings.max_new_tokens + request.settings.answer_tokens


def _with_reasoning(prompt: str, reply: Reply) -> str:
    """A chat reply as the model wrote it, before the server split its reasoning off."""
    answered = bool(reply.text) or not reply.cut_off
    if prompt.endswith(ASSISTANT) and "<|channel|>" not in reply.text:  # gpt-oss
        turns = [ANALYSIS + reply.reasoning] if reply.reasoning else []
        return NEXT_CHANNEL.join(turns + [FINAL + reply.text] * answered)
    if not reply.reasoning:
        return reply.text
    opening = "" if prompt.rstrip().endswith("<think>") else "<think>\n"
    closing = "\n</think>\n\n" + reply.text.lstrip("\n") if answered else ""
    return opening + reply.reasoning.strip("\n") + closing
