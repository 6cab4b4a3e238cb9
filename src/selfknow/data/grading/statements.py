"""Which part of a response states its answer, and which words it denies."""

import re

from selfknow.data.grading.words import Word
from selfknow.data.parsing import last_box

_RETRACTION = re.compile(
    r"\b(?:no,? wait|wait,? no|actually,? no|no,? actually|I take (?:that|it) back|scratch that"
    r"|on second thoughts?|sorry,? I meant?|correction(?=:))\b[,.:!]?"
    r"|(?<=[.?!] )(?:no|wait|actually),(?= (?:actually,? )?it(?:'s| is| was) )",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(r"\banswer\b[* ]{0,4}(?:(?:is|was|would be)\b[* ]{0,4}:?|[:=])", re.I)
_TAGGED = re.compile(r"<answer>([^<]*+)</answer>", re.IGNORECASE)
_DENIALS = {"not", "never", "neither", "nor", "unlike", "except"}
_BE = {"is", "was", "are", "were"}
_VERDICTS = {"wrong", "incorrect"}
_BETWEEN = _BE | {"it", "its", "be", "been", "in", "on", "at", "by", "from", "think", "believe"}
_BETWEEN |= {"actually", "really", "called", "named", "located", "written", "answer", "that", "to"}


def stated_answer(text: str) -> str:
    """The last box; else what follows the last retraction and a closing "the answer is"."""
    if (box := last_box(text)) is not None:
        return box
    if tagged := _TAGGED.findall(text):
        return tagged[-1].strip()
    text = _RETRACTION.split(text)[-1]
    *before, after = _LEAD_IN.split(text)
    # "Paris. This answer is based on…" goes on in lower case, and states nothing.
    named = not after.lstrip(" *\"'").removeprefix("the ")[:1].islower()
    if before and after.strip() and (named or len(before[0].split()) < 4):
        text = after
    return text.strip()


def is_denied(words: list[Word], start: int, end: int) -> bool:
    """Whether the text says that `words[start:end]` is not the answer."""
    i = start
    while i > 0 and start - i < 6 and not words[i].opens_clause:
        i -= 1
        word = words[i].text
        pair = (words[i - 1].text, word) if i else ()
        if pair in (("rather", "than"), ("instead", "of"), ("other", "than")):
            return True
        if word in _DENIALS and (not words[i].capital or words[i].opens_sentence):
            return True
        # "not Herman Melville" denies Melville, and "not France or Spain" denies Spain.
        if word not in _BETWEEN and word != "or" and not words[i].capital:
            break
    after = [word.text for word in words[end : end + 4]]
    if after[:1] == ["no"] and words[end].opens_sentence:  # "Lima? No, Cusco."
        return len(after) == 1 or words[end + 1].opens_clause
    if len(after) < 2 or words[end].opens_clause:
        return False
    if after[0] in _BE and after[1] in _VERDICTS:
        return True
    rest = after[2:] if after[0] in _BE | {"did", "does"} and after[1] == "not" else None
    if after[0] == "not":  # From "isn't" or "didn't".
        rest = after[1:]
    return rest is not None and not {"only", "just"} & set(rest[:1])
