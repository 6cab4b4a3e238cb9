"""Rewrite sentences so that their words convey their confidence: by template, or by a model."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from functools import lru_cache

from selfknow.answering.hedging.phrases import PhraseMap, without_that
from selfknow.answering.options import HedgeOptions
from selfknow.chat.sentences import Sentence, write_sentences
from selfknow.engines.auxiliary import Chat, open_chat
from selfknow.errors import SelfKnowError

log = logging.getLogger("selfknow")
UNKNOWN = "I cannot say how sure I am"
_CLAUSE = re.compile(r"(?:[Tt]he answer is|[Ii]t (?:is|was)|[Tt]here (?:is|are|was|were)) ")
_MOST_PHRASES, _END = 12, "####"
_REWRITE = """\
Rewrite the answer as plain prose in which words, not numbers, say how confident each sentence is. \
Replace any hedge with a phrase listed for that sentence's confidence. Keep every claim, add none, \
drop gibberish, and do not repeat yourself."""
_POLISH = """\
Polish the answer so that it reads well and does not repeat itself. Swap a hedging phrase only for \
another of the same list. Keep every claim, and add none."""
_PROMPT = f"""\
{{task}} Reply with the text alone, and end it with {_END}.{{style}}

Phrases:
{{phrases}}

Answer: {{answer}}"""


class Hedger:
    def __init__(self, options: HedgeOptions, device: str | None = None) -> None:
        self._options, self._map = options, PhraseMap(options.hedge_map)
        self._chat = None
        if options.hedge_model is not None:
            self._chat = _helper(options.hedge_model, options.hedge_endpoint, device)
        elif options.hedge_endpoint or options.hedge_style or options.hedge_mode:
            raise SelfKnowError(
                "--hedge-endpoint, --hedge-style and --hedge-mode need --hedge-model, the language "
                "model that rewrites."
            )

    def hedge(self, answers: Sequence[Sequence[Sentence]]) -> list[str]:
        """Each answer in words. Where a rewriting model fails, the template stands in."""
        plain = [[self.by_template(s, i) for i, s in enumerate(answer)] for answer in answers]
        if self._chat is None:
            return list(map(" ".join, plain))
        if self._options.hedge_mode in (None, "whole"):
            shown = list(map(write_sentences, answers))
            return self._rewrite(_REWRITE, answers, shown, list(map(" ".join, plain)))
        alone = [[sentence] for answer in answers for sentence in answer]
        shown, fallbacks = list(map(write_sentences, alone)), [t for own in plain for t in own]
        each = iter(self._rewrite(_REWRITE, alone, shown, fallbacks))
        joined = [" ".join(next(each) for _ in answer) for answer in answers]
        polish = self._options.hedge_mode == "polish"
        return self._rewrite(_POLISH, answers, joined, joined) if polish else joined

    def by_template(self, sentence: Sentence, place: int = 0) -> str:
        """A phrase, and then the claim word for word. `place` varies the phrase within its bin."""
        if sentence.confidence is None:
            return f"{UNKNOWN}: {sentence.text}"
        phrases, claim = self._map.phrases(sentence.confidence), self._map.unhedged(sentence.text)
        phrase = phrases[place % len(phrases)]
        phrase = phrase[0].upper() + phrase[1:]
        if phrase.endswith(" that") and _CLAUSE.match(claim):
            return f"{phrase} {claim[0].lower()}{claim[1:]}"
        return f"{without_that(phrase)}: {claim}"  # anything may follow a colon, even a bare name

    def _rewrite(
        self,
        task: str,
        answers: Sequence[Sequence[Sentence]],
        shown: Sequence[str],
        fallbacks: Sequence[str],
    ) -> list[str]:
        assert self._chat is not None
        style = self._options.hedge_style and f"\nAudience and tone: {self._options.hedge_style}"
        prompts = {
            i: _PROMPT.format(task=task, style=style or "", phrases=self._list(answer), answer=text)
            for i, (answer, text) in enumerate(zip(answers, shown, strict=True))
            if answer
        }
        budget = 128 + max(map(len, shown), default=0) // 2
        texts = list(fallbacks)
        for i, reply in zip(prompts, self._chat.reply([*prompts.values()], budget), strict=True):
            text, ended, _ = reply.partition(_END) if isinstance(reply, str) else ("", "", "")
            if ended and text.strip() and "<confidence>" not in text:
                texts[i] = text.strip()
            else:
                log.warning("The template stands in for a rewrite that failed: %.200s", reply)
        return texts

    def _list(self, answer: Sequence[Sentence]) -> str:
        lines = {}
        for confidence in (sentence.confidence for sentence in answer):
            if confidence is None:
                lines["unknown"] = [UNKNOWN]
            else:
                lines[f"{confidence:.2f}"] = self._map.phrases(confidence)[:_MOST_PHRASES]
        return "\n".join(f"{value}: {' | '.join(phrases)}" for value, phrases in lines.items())


@lru_cache(maxsize=1)  # each call of `ask` makes a hedger
def _helper(model: str, endpoint: str | None, device: str | None) -> Chat:
    return open_chat(model, endpoint, device=device)
