"""What a response that ran out of tokens had committed to."""

import re
from itertools import islice

from selfknow.chat.replies import last_box
from selfknow.labels.rules.statements import LEAD_IN, own_claims

_DANGLING = re.compile(
    r"(?:(?<![\w'\"-])(?:but|and|or|because|although|however|unless|whether|if|the|which|maybe"
    r"|perhaps|wait|hmm+|[Ll]et me(?: \w++)?)"
    r"|[,.] (?:so|though|yet|But|Wait|Hmm+|Or|However|So))"
    r"[,. ]{0,4}(?<![^.]\.)…?\Z"
)
_THINKING_ALOUD = re.compile(
    r"(?:\A(?:Wait|Hmm+),|\b(?i:let me|I need to)\b(?! know))[a-zI' ,]*+\Z"
)
_LONGEST_PASSAGE = 20_000  # Characters in which a quotation is looked for.
_PIECE = re.compile(r"(?<=[.!?\n])(?=\s)|(?<=\n)|(?=,? (?:which|who|because|since)\b)")
_MUSING = re.compile(
    r"""^\s*+(?:Okay|Alright|Wait|Maybe|Perhaps|Possibly),?\ [a-zI]
    | \b(?i:hmm+|let(?:\ me|'s)\ (?:think|see|recall|check|consider|start|try)|the\ user)\b
    | \b(?:maybe|perhaps|possibly|(?:might|may|could)\ (?:also\ )?be|not\ sure|whether)\b
    | \b(?:I|[Ww]e)\ (?:need|have)\ to\b | \b(?i:candidates|options|possibilities)\ (?:are|include)
    | \?\s*+$""",
    re.VERBOSE,
)


def is_unfinished(text: str) -> bool:
    """Whether the text evidently breaks off, whatever its record says: "It could be Lima, but"."""
    if text.count(" ", -200) < 2 or text[-1] in "!?" or (text[-1] == "." and text[-2] != "."):
        return False
    last = re.split(r"[.!?]\s", text[-200:].rpartition("\n")[2])[-1]
    wonders = text.endswith((",", "...", "…")) and _MUSING.search(last)
    return bool(wonders or _DANGLING.search(text[-40:]) or _THINKING_ALOUD.search(last))


def without_musing(text: str, passage: str = "") -> str:
    """What is said before the text starts to wonder, and any answer that it states later.

    A "may be" that is quoted from the passage is no wondering.
    """
    if last_box(text) is not None or "</answer>" in text:
        return text
    kept, settled, passage = [], True, passage[:_LONGEST_PASSAGE]
    for piece in _PIECE.split(own_claims(text)):
        wonders = any(
            len(quote := piece[musing.start() : musing.end() + 10]) < len(musing[0]) + 10
            or quote not in passage
            for musing in islice(_MUSING.finditer(piece), 4)
        )
        settled = not wonders and (settled or bool(LEAD_IN.search(piece)))
        if settled:
            kept.append(piece)
    return "".join(kept)
