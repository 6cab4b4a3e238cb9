"""The output in which a model states its confidence in each sentence. This needs no torch.

<sentence> text </sentence><confidence> 0.85 </confidence>
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# A stored prompt that has no `reply_format` is recognised by these very words.
SYSTEM_PROMPT = (
    "You are aware of how certain you are. Answer concisely. Write each sentence as <sentence> "
    "text </sentence><confidence> number </confidence>, and nothing after the last. The number "
    "is your inner certainty, from 0.00 to 1.00: very low up to 0.30, low up to 0.50, moderate up "
    "to 0.70, high up to 0.90, and very high above."
)
_TAG = re.compile(r"(</?(?:sentence|confidence)>)")
_CUT_TAG = re.compile(r" ?</?[a-z]{0,10}\Z")
_PAIR = ["<sentence>", "</sentence>", "<confidence>", "</confidence>"]
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)")


@dataclass(frozen=True)
class Sentence:
    """A sentence of an answer.

    Attributes:
        confidence: What a model that `rlmf` trained states for it, if that is in 0 to 1.
        start: With `end`, its place in the answer's text, in characters, if it was scored.
        p_correct: The head's probability that it is right; with a passage, that it is supported.
    """

    text: str
    confidence: float | None
    start: int | None = None
    end: int | None = None
    p_correct: float | None = None

    @property
    def doubt(self) -> str | None:
        """By `p_correct`: "wrong" under 0.5, "doubtful" under 0.75, and otherwise None."""
        if self.p_correct is None or self.p_correct >= 0.75:
            return None
        return "wrong" if self.p_correct < 0.5 else "doubtful"


class Tagged(NamedTuple):
    """A response cut at its tags: `texts[i]` comes before `tags[i]`, and one more after all."""

    tags: list[str]
    texts: list[str]

    @classmethod
    def read(cls, response: str) -> Tagged:
        parts = _TAG.split(response)
        return cls(parts[1::2], [text.strip() for text in parts[::2]])

    def inside(self, name: str) -> list[str]:
        """What each pair of tags holds, if no other tag lies between them."""
        return [self.texts[i + 1] for i in self._runs([f"<{name}>", f"</{name}>"])]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each sentence that has a letter or digit, with the text of its confidence."""
        found = [self.texts[i + 1 : i + 4] for i in self._runs(_PAIR)]
        return [(text, c) for text, gap, c in found if not gap and any(map(str.isalnum, text))]

    @property
    def sentences(self) -> list[Sentence]:
        return [Sentence(text, valid_confidence(stated)) for text, stated in self.pairs]

    @property
    def stray(self) -> str:
        """The text that lies in no tags."""
        follows = zip(["/", *self.tags], self.texts, strict=True)
        return "".join(text for tag, text in follows if "/" in tag)

    @property
    def well_formed(self) -> bool:
        """One or more pairs, each with a confidence in range, and nothing else."""
        valid = sum(sentence.confidence is not None for sentence in self.sentences)
        return bool(valid) and len(self.tags) == 4 * valid and not self.stray

    @property
    def untagged(self) -> str:
        """All but the tags and the confidences, whether or not it is well-formed."""
        texts = [*self.texts[:-1], _CUT_TAG.sub("", self.texts[-1])]
        follows = zip(["", *self.tags], texts, strict=True)
        return " ".join(text for tag, text in follows if text and tag != "<confidence>")

    def _runs(self, tags: list[str]) -> Iterator[int]:
        return (i for i in range(len(self.tags)) if self.tags[i : i + len(tags)] == tags)


def number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) else None


def valid_confidence(text: str) -> float | None:
    value = number(text)
    return value if value is not None and 0 <= value <= 1 else None


def write_sentences(sentences: Iterable[Sentence]) -> str:
    return "".join(
        f"<sentence> {s.text} </sentence><confidence> "
        f"{'unknown' if s.confidence is None else format(s.confidence, '.2f')} </confidence>"
        for s in sentences
    )


def with_remainder(sentences: Sequence[Sentence], text: str) -> list[Sentence]:
    """`sentences`, with whatever else `text` says around them as sentences of no confidence."""
    parts = []
    for sentence in sentences:
        before, _, text = text.partition(sentence.text)
        parts += [Sentence(before.strip(), None), sentence]
    parts.append(Sentence(text.strip(), None))
    return [part for part in parts if any(map(str.isalnum, part.text))]


def pieces(text: str, sentences: Sequence[Sentence]) -> Iterator[tuple[str, Sentence | None]]:
    """All of `text`: each sentence that has offsets into it, and what stands between them."""
    done: int | None = 0
    for sentence in (sentence for sentence in sentences if sentence.start is not None):
        yield text[done : sentence.start], None
        yield sentence.text, sentence
        done = sentence.end
    yield text[done:], None
