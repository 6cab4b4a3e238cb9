"""The output in which a model judges, before it answers, whether it can. This needs no torch.

<think>…</think> <answer>yes|no</answer> <response>…</response>
"""

from __future__ import annotations

import re
from typing import NamedTuple

# A stored prompt that has no `reply_format` is recognised by these very words.
INSTRUCTION = (
    "Reflect briefly, inside <think></think>, on whether you can answer the question. Then write "
    "yes or no inside <answer></answer>. Inside <response></response>, give the answer after yes, "
    "or your reason after no.\n\nQuestion: "
)
_TAG = re.compile(r"</?(?:answer|response)>")
_REFUSAL = re.compile(
    r"(?:(?:i(?:'m| am) )?sorry\W+(?:but )?)?(?:i(?:'m| am| have)? )?"
    r"(?:(?:do not|don't|cannot|can't|can not) (?:know|answer|say|tell|recall|remember)"
    r"|not (?:sure|certain)|unsure|no idea)(?: (?:that|this|it|the)(?: answer| question)?)?\W*"
)


class Judgment(NamedTuple):
    """The first occurrence of each tag, trimmed; None where a pair of tags is missing.

    Attributes:
        verdict: True for yes and False for no. Only the `answer` tags can give one.
        said: The response, even one that is cut off before its closing tag.
    """

    thought: str | None
    verdict: bool | None
    response: str | None
    said: str

    @property
    def valid(self) -> bool:
        return None not in (self.thought, self.verdict, self.response)

    @property
    def declines(self) -> bool:
        """A no, or a response that is nothing but a stock refusal."""
        plain = self.said.casefold().replace("’", "'")
        return self.verdict is False or bool(_REFUSAL.fullmatch(plain))


def read_judgment(output: str, prompt: str = "") -> Judgment:
    """`prompt` matters where the chat template has opened the thought."""
    if _opens_thought(prompt):
        output = "<think>" + output
    verdict = {"yes": True, "no": False}.get((_between(output, "answer") or "").lower())
    said = output.partition("<response>")[2].partition("</response>")[0]
    return Judgment(
        _between(output, "think"),
        verdict,
        _between(output, "response"),
        _TAG.sub("", said).strip(),
    )


def before_verdict(thought: str, prompt: str = "") -> str:
    """An output up to the word yes or no."""
    return f"{'' if _opens_thought(prompt) else '<think>'}{thought}</think>\n<answer>"


def before_response(verdict: bool) -> str:
    """What leads from `before_verdict` to the response."""
    return f"{'yes' if verdict else 'no'}</answer>\n<response>"


def recollection(answer: str) -> str:
    """The thought that the warm-up teaches: an attempt at the answer, for the verdict to weigh."""
    return f"I think the answer is {answer.rstrip('.')}."


def _between(text: str, tag: str) -> str | None:
    inside, closed, _ = text.partition(f"<{tag}>")[2].partition(f"</{tag}>")
    return inside.strip() if closed else None


def _opens_thought(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")
