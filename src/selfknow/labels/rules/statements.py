"""Which part of a response states its answer, and which words it denies."""

import re

from selfknow.chat.replies import split_at_box
from selfknow.labels.rules.words import Word

_RETRACTION = re.compile(
    r"\b(?:no,? wait|wait,? no|actually,? no|no,? actually|I take (?:that|it) back|scratch that"
    r"|on second thoughts?|sorry,? I meant?|correction(?=:))\b[,.:!]?"
    r"|(?<=[.?!] )(?:no|wait|actually),(?= (?:actually,? )?it(?:'s| is| was) )",
    re.IGNORECASE,
)
# An answer that is named only to be set aside, up to the end of its clause.
_DECOY = re.compile(
    r"""\b(?i:(?:(?:common|popular|frequent|typical)(?:\ but)?\ (?:wrong|incorrect)|tempting)
      \ (?:answer|guess|choice|option)s?|a\ wrong\ answer)
      (?:\ (?:is|are|was|would\ be)\b|:)(?:(?!\bbut\b|,\ [a-z]|\.\s)[^;()\n]){0,120}+
    | \b(?i:(?:many|most|some|people|you\ might)\ (?:\w++\ ){0,2}(?:think|believe|assume|say|guess))
      \b[^.;\n]{0,120}?(?:\bbut|[.;]\ [Hh]owever,)
      (?=\ (?:in\ fact|actually|(?:it's|(?:it|the\ \w++(?:\ \w++)?)\ (?:is|was))
        \ (?:actually|really|in\ fact|(?:the\ )?\**[A-Z\d])))""",
    re.VERBOSE,
)
_INTERJECTION = re.compile(r"(?:(?<=\bnot)|(?<=n't)), (?:in fact|actually|however|of course),")
# Each of those three holds one of these words, which are far quicker to look for.
_MAY_SET_ASIDE = re.compile(
    "no|n't|wait|back|scratch|thought|sorry|correct|actually|wrong|tempting|many|most|some|people"
    "|might"
)
LEAD_IN = re.compile(r"\banswer\b[* ]{0,4}(?:(?:is|was|would be)\b[* ]{0,4}:?|[:=])", re.I)
# A statement of the answer that opens its own sentence. "If so, the answer is 20" is a remark.
_OWN_STATEMENT = re.compile(
    r"""(?:^|(?<=[.!?。])|(?<=[.!?]\$))[\ \t>*\#$]{0,8}+(?:\\[)\]]\ )?
    (?:(?:so|thus|therefore|hence|then|finally|but|actually|no),?\ ){0,2}\**+
    (?:(?:(?:the|my|our)\ )?(?:(?:(?:final|correct|right|best)\ )?answer
        |(?:final|correct|right|best)\ (?:option|choice))
      (?:\ (?:to|for)\ th(?:e|is)\ (?:question|problem))?[*\ ]{0,4}+
      (?:(?:is|(?:would|must|should)\ be)\b(?!\ (?:not|based)\b)[*\ ]{0,4}:?|[:=]|$)
      | (?:所以)?答案(?:是|为)?[:：]?)
    | ^\#{4}\ ?(?=\n?[-$\d]) | <answer>""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_AFTER_BOX = 4000  # Characters at the end of a response in which one is looked for.
_NAMED = re.compile(r"[\s*\"']*+(?:the )?[A-Z\d]")
_TAGGED = re.compile(r"<answer>([^<]*+)</answer>", re.IGNORECASE)
_DENIALS = {"not", "never", "neither", "nor", "unlike", "except"}
_DENYING_PAIRS = {("rather", "than"), ("other", "than"), ("instead", "of"), ("no", "longer")}
_DENYING_PAIRS |= {("不", "是"), ("并", "非")}
_DENYING_ENDINGS = ("ではな", "ではあり", "じゃな", "じゃあり")
_BE = {"is", "was", "are", "were"}
_VERDICTS = {"wrong", "incorrect"}
_COMMON_ERRORS = ("common mistake", "common misconception", "common guess but")
_QUALIFIES = {"only", "just", "in", "on", "at", "far", "very", "too", "to", "as", "always"}
_BETWEEN = _BE | {"it", "its", "be", "been", "in", "on", "at", "by", "from", "think", "believe"}
_BETWEEN |= {
    "actually",
    "really",
    "say",
    "sure",
    "called",
    "named",
    "located",
    "written",
    "answer",
    "that",
    "to",
}


def own_claims(text: str) -> str:
    """What follows the last "no, wait" or the like, less answers that it puts down to others."""
    if not _MAY_SET_ASIDE.search(text.lower()):
        return text
    return _INTERJECTION.sub("", _DECOY.sub("", _RETRACTION.split(text)[-1]))


def stated_after_box(rest: str) -> str:
    """What the text after the last box states to be the answer, in a sentence of its own; else "".

    If that is an answer of the task's kind, the box was only around a step.
    """
    *before, after = _OWN_STATEMENT.split(own_claims(rest[-_AFTER_BOX:]))
    return after.replace("</answer>", "").strip() if before else ""


def stated_answer(text: str) -> str:
    """The last box; else what follows the last retraction and a closing "the answer is".

    A box is only a step if a name or a number is stated as the answer after it.
    """
    box, rest = split_at_box(text)
    if box is not None:
        after = stated_after_box(rest)
        return after if _NAMED.match(after) else box
    if tagged := _TAGGED.findall(text):
        return tagged[-1].strip()
    text = own_claims(text)
    *before, after = LEAD_IN.split(text)
    # "Paris. This answer is based on…" goes on in lower case, and states nothing.
    named = not after.lstrip(" *\"'").removeprefix("the ")[:1].islower()
    opens = bool(before) and len(before[0].split()) < 4 and "." not in before[0]
    if before and after.strip() and (named or opens):
        text = after
    return text.strip()


def is_denied(words: list[Word], start: int, end: int) -> bool:
    """Whether the text says that `words[start:end]` is not the answer."""
    i = start
    while i > 0 and start - i < 6 and not words[i].opens_clause:
        i -= 1
        word = words[i].text
        pair = (words[i - 1].text, word) if i else ()
        if pair in _DENYING_PAIRS:
            return True
        if word in _DENIALS and (not words[i].capital or words[i].opens_sentence):
            return True
        if word == "it" and i and words[i - 1].capital and words[i - 1].text not in _DENIALS:
            break  # "It's not Cusco it's Lima"
        # "not Herman Melville" denies Melville, and "not France or Spain" denies Spain.
        of_what = "of" in (word, words[i + 1].text) and start - i <= 2  # "not the city of Lima"
        if word not in _BETWEEN and word != "or" and not words[i].capital and not of_what:
            break
    after = [word.text for word in words[end : end + 4]]
    if "".join(after).startswith(_DENYING_ENDINGS):
        return True
    if after[:1] == ["no"] and words[end].opens_sentence:  # "Lima? No, Cusco."
        return len(after) == 1 or words[end + 1].opens_clause
    if len(after) < 2 or words[end].opens_clause:
        return False
    if after[0] in _BE and after[1] in _VERDICTS:
        return True
    if after[0] in _BE and " ".join(after[1:]).startswith(_COMMON_ERRORS):
        return True
    rest = after[2:] if after[0] in _BE | {"did", "does"} and after[1] == "not" else None
    if after[0] == "not":  # From "isn't" or "didn't".
        rest = after[1:]
    return rest is not None and _QUALIFIES.isdisjoint(rest[:1])
