"""What a response that ran out of tokens had committed to."""

import re

from selfknow.data.grading.statements import LEAD_IN, own_claims
from selfknow.data.parsing import last_box

_NEXT_QUESTION = re.compile(r"\n(?:Q|Question):")
_PIECE = re.compile(r"(?<=[.!?\n])(?=\s)|(?<=\n)|(?=,? (?:which|who|because|since)\b)")
_MUSING = re.compile(
    r"""^\s*+(?:Okay|Alright|Wait|Maybe|Perhaps|Possibly),?\ [a-zI]
    | \b(?i:hmm+|let(?:\ me|'s)\ (?:think|see|recall|check|consider|start|try)|the\ user)\b
    | \b(?:maybe|perhaps|possibly|(?:might|may|could)\ (?:also\ )?be|not\ sure|whether)\b
    | \b(?:I|[Ww]e)\ (?:need|have)\ to\b | \b(?i:candidates|options|possibilities)\ (?:are|include)
    | \?\s*+$""",
    re.VERBOSE,
)


def before_next_question(text: str) -> str:
    """Drop the further questions that a model sets itself when it fails to stop."""
    return _NEXT_QUESTION.split(text, maxsplit=1)[0]


def without_musing(text: str) -> str:
    """What is said before the text starts to wonder, and any answer that it states later."""
    if last_box(text) is not None or "</answer>" in text:
        return text
    kept, settled = [], True
    for piece in _PIECE.split(own_claims(text)):
        settled = not _MUSING.search(piece) and (settled or bool(LEAD_IN.search(piece)))
        if settled:
            kept.append(piece)
    return "".join(kept)
