"""The one backbone wrapper, mixed into each family's stock causal language model."""

from __future__ import annotations

import os
import re
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from selfknow.chat.control_tokens import refuse_escaped
from selfknow.chat.conversation import Context, Conversation, Question
from selfknow.chat.prompts import TaskSettings, default_settings
from selfknow.chat.replies import final_text
from selfknow.errors import SelfKnowError
from selfknow.heads.base import Head
from selfknow.heads.correctness import default_spec
from selfknow.heads.gnosis.released import PREFIXES
from selfknow.heads.sentences import SentenceHead
from selfknow.heads.signals import Signals, SignalSpec
from selfknow.modeling.alignment import decode, rows_of_sentences
from selfknow.modeling.collect import collect_signals
from selfknow.modeling.config import EXPORT_KEYS, Backbone, SelfKnowConfig
from selfknow.modeling.decoder import Decoder
from selfknow.modeling.feeling import (
    check_bare,
    feeling_settings,
    greedy_output,
    judged_feelings,
    judging_settings,
    plain_feelings,
)
from selfknow.modeling.fingerprint import first_difference, take_fingerprint
from selfknow.modeling.head_file import describe_head, write_head
from selfknow.modeling.padding import SpecialTokens
from selfknow.modeling.pretrained import open_pretrained
from selfknow.modeling.texts import Tokens, read_texts

if TYPE_CHECKING:
    _Stock: Any
else:
    _Stock = object


class SelfKnowMixin(_Stock):
    """Adds `signals`, `score`, `p_answerable` and `build_prompt`. All else stays stock.

    Attributes:
        selfknow: The checkpoint's config block.
        weights_source: Where the backbone's weights were loaded from, and `adapter_folders` where
            its adapters were.
        correctness_head: None on a plain backbone.
    """

    stock_class: Any

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._start_plain()

    @classmethod
    def adopt(cls, model: Any) -> Any:
        """Turn a model of the stock class into one of this class, in place."""
        model.__class__ = cls
        model._start_plain()
        return model

    def _start_plain(self) -> None:
        self.selfknow = SelfKnowConfig()
        self.weights_source = Backbone()
        self.adapter_folders: list[Path] = []
        self.correctness_head: Head | None = None

    @torch.no_grad()
    def score(
        self,
        input_ids: Tokens,
        attention_mask: Tokens | None = None,
        response_mask: Tokens | None = None,
        token_type_ids: Tokens | None = None,
        tokenizer: Any = None,
    ) -> Tensor:
        """The probability that each row's response is right: float32, [batch].

        Args:
            input_ids: [batch, tokens], prompt and response, padded on either side. Lists of any
                lengths will do, as will one text, or what a tokenizer or `generate` returns.
            attention_mask: 0 on padding. Without it, padding is recognised by its token.
            response_mask: 1 on the response. By default, the last assistant turn.
            token_type_ids: Unused. Some tokenizers give them.
            tokenizer: Lets a head that scores sentences find them, as it does in `ask`. Without
                it, the score of a response with several takes no account of theirs.

        A row for which the backbone's arithmetic overflowed gives NaN.
        """
        spec = self.require_head().spec
        signals = self._signals(input_ids, attention_mask, response_mask, spec, tokenizer)
        return self.score_signals(signals)

    def signals(
        self,
        input_ids: Tokens,
        attention_mask: Tokens | None = None,
        response_mask: Tokens | None = None,
        layers: Sequence[int] | None = None,
        grid: int | None = None,
    ) -> Signals:
        """Hidden states, token confidence, attention row statistics and, given `grid`, maps.

        `layers` count from 0, or from the end if negative. By default they are the head's.
        Those without softmax attention give hidden states alone.
        """
        shape = Decoder(self).shape
        spec = default_spec(shape)
        if layers is not None:
            if not all(-shape.depth <= layer < shape.depth for layer in layers):
                raise SelfKnowError(
                    f"The model has {shape.depth} layers, so it lacks some of {layers}."
                )
            chosen = tuple(layer % shape.depth for layer in layers)
            attention = tuple(layer for layer in chosen if layer in shape.attention_layers)
            spec = SignalSpec(chosen, attention, confidence=True)
        elif (head := self.correctness_head) is not None:
            spec = replace(
                spec,
                hidden_layers=head.spec.hidden_layers or spec.hidden_layers,
                attention_layers=(
                    head.spec.attention_layers or head.spec.map_layers or spec.attention_layers
                ),
                last_hidden=head.spec.last_hidden,
                sources=head.spec.sources,
                sentences=head.spec.sentences,
            )
        if grid is not None:
            spec = replace(spec, map_layers=spec.attention_layers, grid=grid)
        return self._signals(input_ids, attention_mask, response_mask, spec)

    @torch.no_grad()
    def score_signals(self, signals: Signals) -> Tensor:
        """`score`, for signals that are already at hand."""
        return self.score_parts(signals)[:, 0]

    @torch.no_grad()
    def score_parts(self, signals: Signals) -> Tensor:
        """[batch, 1 + sentences]: `p_correct` of the whole, then of each sentence, then NaN."""
        head, by_sentence = self.require_head(), self.sentence_head
        signals = signals.select(head.spec).to(head.device)
        with torch.autocast(head.device.type, enabled=False):
            p = self.selfknow.calibrator(head(signals))
            if by_sentence is None or signals.sentences is None:
                return self.selfknow.adapted(p[:, None])
            return self.selfknow.adapted(by_sentence.score(signals, p))

    @property
    def sentence_head(self) -> SentenceHead | None:
        return getattr(self.correctness_head, "sentences", None)

    def require_sentence_head(self) -> None:
        self.require_head()
        if self.sentence_head is None:
            raise SelfKnowError(
                "This head was not trained on sentences, so it cannot score them. Train one on "
                "responses whose wrong parts are marked in `spans`."
            )

    def p_answerable(
        self,
        tokenizer: Any,
        question: Question,
        choices: Sequence[str] | None = None,
        context: Context = None,
    ) -> float:
        """J: the model's own judgment, from 0 to 1, of whether it can answer the question.

        It means little until `selfknow fok` has trained it.
        """
        judging = judging_settings(self)
        settings = judging or feeling_settings(self, tokenizer)
        check_bare(conversation := Conversation.ask(question, choices, context))
        prompt = settings.render(tokenizer, settings.messages(conversation))
        if judging is None:
            return plain_feelings(self, tokenizer, [prompt])[0]
        output = greedy_output(self, tokenizer, prompt, judging.max_new_tokens)
        return judged_feelings(self, tokenizer, [prompt], [output])[0]

    def build_prompt(
        self,
        tokenizer: Any,
        question: Question,
        task: str | None = None,
        choices: Sequence[str] | None = None,
        context: Context = None,
    ) -> str:
        """The templated prompt that the head was calibrated on.

        `context` is a passage, or a list of them. Text that spells a control token is refused.
        """
        conversation = Conversation.ask(question, choices, context)
        task = task or ("choice" if conversation.choices else self.selfknow.default_task)
        settings = self.task_settings(tokenizer, task)
        prompt = settings.render(tokenizer, settings.messages(conversation))
        return refuse_escaped(tokenizer, prompt)

    def task_settings(self, tokenizer: Any, task: str) -> TaskSettings:
        return self.selfknow.tasks.get(task) or default_settings(task, tokenizer)

    def end_tokens(self, tokenizer: Any = None) -> set[int]:
        """The token ids that close a response."""
        ends = set(self.selfknow.turns.end)
        for source in (self.config, Decoder(self).config, self.generation_config, tokenizer):
            ids = getattr(source, "eos_token_id", None)
            ends.update([ids] if isinstance(ids, int) else ids or ())
        return ends

    def require_head(self) -> Head:
        if self.correctness_head is None:
            name, tuned = self.name_or_path or "This model", self.selfknow.tuned
            lack = f"{'The fine-tuned model' if tuned else name} has no correctness head"
            if tuned and tuned.stale_head:
                lack += ": the one from before its fine-tuning is stale"
            own = "MODEL" if tuned else shlex.quote(self.name_or_path or "MODEL")
            raise SelfKnowError(
                f"{lack}. Train one with `selfknow train --model {own} --out my-head`, which needs "
                "no data of yours."
            )
        return self.correctness_head

    def set_head(self, head: Head | None) -> None:
        """Carry `head`, on the device of the embeddings, where signals are gathered."""
        if head is not None:
            device = Decoder(self).device
            head = head.to("cpu" if device.type == "meta" else device)
            head.eval().requires_grad_(False)  # fine-tuning the backbone must leave it alone
        self.correctness_head = head
        self.selfknow.head = None if head is None else describe_head(head)

    def train(self, mode: bool = True) -> Any:
        """The head stays in evaluation mode: it is trained apart, and dropout would move scores."""
        super().train(mode)
        if self.correctness_head is not None:
            self.correctness_head.eval()
        return self

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, **kwargs: Any) -> Any:
        """As the stock method. `backbone=` says where a light checkpoint's backbone has moved."""
        source = os.fspath(pretrained_model_name_or_path)
        # A family that names its own flash kernels needs what flash-attn 2 lacks, such as sinks.
        flash = cls._supports_flash_attn and not cls._compatible_flash_implementations
        return open_pretrained(cls._load_stock, source, kwargs, flash)

    @classmethod
    def _load_stock(cls, source: str, **kwargs: Any) -> Any:
        """Under the stock class's name and module, by which transformers converts weights."""
        stock = cls.stock_class
        ignored = [*(stock._keys_to_ignore_on_load_unexpected or ())]
        ignored += [f"^{re.escape(prefix)}" for prefix in PREFIXES]
        members = {"__module__": stock.__module__, "_keys_to_ignore_on_load_unexpected": ignored}
        if (config := kwargs.get("config")) and type(config) is not stock.config_class:
            kwargs["config"] = config.get_text_config()  # as the Auto class does
        loader: Any = type(stock.__name__, (stock,), members)
        model, info = loader.from_pretrained(source, **kwargs)
        return cls.adopt(model), info

    def save_pretrained(self, save_directory: Any, **kwargs: Any) -> None:
        """Write the backbone as the stock method does, and the head too, if it still fits."""
        known, fingerprint = self.selfknow.backbone, take_fingerprint(self)
        backbone = Backbone(
            known.id, known.revision, known.fingerprint or fingerprint, True, merged=known.changes
        )
        block = replace(self.selfknow, backbone=backbone)
        if first_difference(known.fingerprint, fingerprint):
            if block.head:
                warnings.warn(
                    "The backbone's weights have changed since its head was trained, so it is "
                    "saved without the head. Train a new one with `selfknow train`.",
                    stacklevel=2,
                )
            block = block.without_head(replace(backbone, fingerprint=fingerprint))
        self.config.selfknow = block.to_dict()
        for key in EXPORT_KEYS:
            self.config.__dict__.pop(key, None)
        state = kwargs.pop("state_dict", None) or self.state_dict()
        state = {name: t for name, t in state.items() if not name.startswith("correctness_head.")}
        # transformers 5.23 loses MXFP4's dequantised experts when it restores the stored layout.
        kwargs.setdefault("save_original_format", False)
        super().save_pretrained(save_directory, state_dict=state, **kwargs)
        if block.head and kwargs.get("is_main_process", True):
            write_head(self.require_head(), block, Path(save_directory))

    def _signals(
        self,
        input_ids: Tokens,
        attention_mask: Tokens | None,
        response_mask: Tokens | None,
        spec: SignalSpec,
        tokenizer: Any = None,
    ) -> Signals:
        special = SpecialTokens.of(self)
        texts = read_texts(
            input_ids, attention_mask, response_mask, special, locate=spec.reads_response
        )
        signals = collect_signals(self, texts, spec)
        if spec.sentences and tokenizer is not None:
            found = []
            for ids, start, end in texts:
                prompt, response = decode(tokenizer, ids[:start]), decode(tokenizer, ids[start:end])
                found.append(
                    rows_of_sentences(tokenizer, ids[start:end], final_text(response, prompt))
                )
            signals.sentences = pad_sequence(found, batch_first=True)
        return signals
