"""Keep users' text from becoming control tokens, such as `<|im_end|>`. This needs no torch.

`escape` puts an invisible word joiner after the first character of each control token that a text
spells. No tokenizer then takes it for one, wherever the text is stored or sent, and `encode` gives
the model the characters that the user wrote, without the joiner.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from selfknow.errors import SelfKnowError

JOINER = "\u2060"
THINK_TAGS = ("<think>", "</think>")
# For a server's model, whose tokenizer we do not have.
_COMMON = re.compile(
    r"<[|｜][^<>\s]{1,40}>|<[^<>\s]{1,40}[|｜]>|</?(?:s|think|tool_call|tool_response)>"
    r"|<(?:[be]os|(?:start|end)_of_turn)>|\[/?(?:INST|SYSTEM_PROMPT|THINK)\]"
)


def escape(tokenizer: Any, value: Any, keep: Collection[str] = ()) -> Any:
    """A text, or every text in lists and mappings, with all control tokens but `keep` escaped.

    With no tokenizer, they are those that open models commonly have.
    """
    if isinstance(value, str):
        pattern = _COMMON if tokenizer is None else _controls(tokenizer).pattern
        return pattern.sub(lambda found: found[0] if found[0] in keep else _joined(found[0]), value)
    if isinstance(value, Mapping):
        return {
            escape(tokenizer, key): escape(tokenizer, item, keep) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [escape(tokenizer, item, keep) for item in value]
    return value


def escape_message(tokenizer: Any, message: Mapping[str, Any]) -> dict[str, Any]:
    """A system turn may name the thinking tags, and a template finds earlier thoughts by them."""
    own = message.get("role") in ("system", "assistant")
    return escape(tokenizer, message, THINK_TAGS if own else ())


def encode(tokenizer: Any, text: str) -> list[int]:
    """The tokens of a text in which all of users' is escaped. None is added."""
    try:
        if find_escaped(tokenizer, text):
            return _controls(tokenizer).encode(tokenizer, text)
        return tokenizer.encode(text, add_special_tokens=False, verbose=False)
    except TypeError as error:  # how tokenizers refuse a lone surrogate
        raise SelfKnowError("The text is not valid Unicode.") from error


def encode_document(tokenizer: Any, text: str) -> list[int]:
    """`encode`, within the tokens that the tokenizer adds by default, but with no second BOS."""
    marked = tokenizer("a", return_special_tokens_mask=True)
    ids, added = marked["input_ids"], marked["special_tokens_mask"]
    before, after = ids[: added.index(0)], ids[len(ids) - added[::-1].index(0) :]
    own = encode(tokenizer, text)
    return (own if own[: len(before)] == before else before + own) + after


def find_escaped(tokenizer: Any, text: str) -> str | None:
    """The first control token that is escaped in `text`, as the user spelt it."""
    found = JOINER in text and _controls(tokenizer).escaped.search(text)
    return found[0].replace(JOINER, "") if found else None


def refuse_escaped(tokenizer: Any, prompt: str) -> str:
    """For a prompt that the caller will tokenise, where nothing would take the joiner out."""
    if token := find_escaped(tokenizer, prompt):
        raise SelfKnowError(
            f"The text holds {token}, which in a prompt string would become "
            "a control token. Remove it, or use `ask` and `score` of `selfknow.load`, which keep "
            "it as text."
        )
    return prompt


def _joined(token: str) -> str:
    return token[0] + JOINER + token[1:]


def _any_of(texts: Collection[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


class _Controls:
    """Special tokens, and other added ones that are markup: Qwen3's `<think>` is not special."""

    def __init__(self, tokenizer: Any) -> None:
        self.template = str(tokenizer.chat_template)
        self._ids = {
            text: id_
            for id_, token in tokenizer.added_tokens_decoder.items()
            if len(text := token.content) > 1
            and (
                token.special
                or _COMMON.fullmatch(text)
                or (text[0] in "<[" and text in self.template)
            )
        }
        self.pattern = _any_of(self._ids)
        self._renamed: tuple[Any, dict[int, int]] | None = None

    @cached_property
    def escaped(self) -> re.Pattern[str]:
        return _any_of(list(map(_joined, self._ids)))

    def encode(self, tokenizer: Any, text: str) -> list[int]:
        """By a copy of the tokenizer in which real control tokens go by their escaped spellings.

        Encoding the text between them piece by piece would put spaces before SentencePiece's.
        """
        if self._renamed is None:
            self._renamed = self._rename(tokenizer)
        copy, real = self._renamed
        pieces = re.split(f"({self.escaped.pattern})", text)
        swapped = "".join(
            piece.replace(JOINER, "") if i % 2 else escape(tokenizer, piece)
            for i, piece in enumerate(pieces)
        )
        ids = []
        for id_ in copy.encode(swapped, add_special_tokens=False).ids:
            if id_ in real:
                ids.append(real[id_])
            elif (word := copy.id_to_token(id_)) in self._ids and word != tokenizer.unk_token:
                # T5's vocabulary holds them as words too.
                ids += [token.id for letter in word for token in copy.model.tokenize(letter)]
            else:
                ids.append(id_)
        return ids

    def _rename(self, tokenizer: Any) -> tuple[Any, dict[int, int]]:
        """The copy, and the real id of each of its added tokens."""
        if not tokenizer.is_fast:
            raise SelfKnowError(
                f"The text spells a control token, and {tokenizer.name_or_path} needs a "
                "tokenizer.json to keep it as text."
            )
        stored = json.loads(tokenizer.backend_tokenizer.to_str())
        for token in stored["added_tokens"]:
            if token["content"] in self._ids:
                token["content"] = _joined(token["content"])
        stored |= {"padding": None, "truncation": None}
        copy = type(tokenizer.backend_tokenizer).from_str(json.dumps(stored))
        return copy, {copy.token_to_id(t["content"]): t["id"] for t in stored["added_tokens"]}


_KNOWN: WeakKeyDictionary[Any, _Controls] = WeakKeyDictionary()


def _controls(tokenizer: Any) -> _Controls:
    known = _KNOWN.get(tokenizer)
    if known is None or known.template != str(tokenizer.chat_template):
        known = _KNOWN[tokenizer] = _Controls(tokenizer)
    return known
