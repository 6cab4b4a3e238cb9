"""Hedge an answer's doubtful sentences where they stand, and leave the rest as it is."""

from __future__ import annotations

import re
from dataclasses import replace

from selfknow.answering.answers import Answer
from selfknow.answering.hedging.rewriter import Hedger
from selfknow.chat.segments import BLOCK, MARKER
from selfknow.chat.sentences import Sentence


def is_hedged_in_parts(answer: Answer) -> bool:
    """One that is probably wrong, though no sentence is in doubt, is hedged as a whole."""
    sentences = [s for s in answer.sentences or () if s.p_correct is not None]
    return len(sentences) > 1 and (
        any(s.doubt for s in sentences) or (answer.p_correct or 0) >= 0.5
    )


def hedge_doubtful(hedger: Hedger, answer: Answer) -> Answer:
    """A list's marker stays in front. Code is never rewritten: its hedge has a line before it."""
    sentences = answer.sentences or ()
    claims = {s: _split(s.text) for s in sentences if s.doubt}
    prose = [s for s in claims if not BLOCK.match(s.text)]
    worded = hedger.hedge([[Sentence(claims[s][1], s.p_correct)] for s in prose])
    new = {s: claims[s][0] + words for s, words in zip(prose, worded, strict=True)}
    for block in claims.keys() - new.keys():
        new[block] = f"{hedger.by_template(Sentence('', block.p_correct)).rstrip()}\n{block.text}"
    return _rewritten(answer, [new.get(s, s.text) for s in sentences])


def hedge_whole(answer: Answer, text: str) -> Answer:
    """With `text` in place of its own. Offsets follow their sentences, where those remain."""
    sentences, at = [], 0
    for s in answer.sentences or ():
        if s.start is None:
            sentences.append(s)
        elif (found := text.find(s.text, at)) >= 0:
            sentences.append(replace(s, start=found, end=(at := found + len(s.text))))
        else:  # it was reworded, so nothing tells the parts apart any more
            sentences = [Sentence(text, None, 0, len(text), answer.p_correct)]
            break
    return replace(answer, text=text, sentences=answer.sentences and tuple(sentences))


def _rewritten(answer: Answer, texts: list[str]) -> Answer:
    whole, done, sentences = "", 0, []
    for sentence, text in zip(answer.sentences or (), texts, strict=True):
        whole += answer.text[done : sentence.start]
        sentences.append(replace(sentence, text=text, start=len(whole), end=len(whole + text)))
        whole, done = whole + text, sentence.end or 0
    return replace(answer, text=whole + answer.text[done:], sentences=tuple(sentences))


def _split(text: str) -> tuple[str, str]:
    marker = MARKER.match(text) or re.match(r"\| *", text)  # or a table's row
    return (marker[0], text[marker.end() :]) if marker else ("", text)
