"""Drop the further questions that a model sets itself when it fails to stop."""

import re

from selfknow.data.grading.aliases import content, phrase
from selfknow.data.grading.statements import LEAD_IN

_NAMES = r"(?:(?:Next|New|Another|Follow-up)\ )?(?:[Qq]uestion|QUESTION|Q|Problem|Exercise)"
_NUMBERED = r"(?:\ ?\#?\d{1,3})?"
_NEXT_QUESTION = re.compile(
    rf"""^[\ \t>*\#]{{0,8}}(?:(?:{_NAMES}|User|USER|Human|Instruction){_NUMBERED}\*{{0,2}}\ ?[:：]
      | (?:Question|Q|Problem)\ ?\d{{1,3}}[.)] | \[?{_NAMES}{_NUMBERED}\]?[*\ \r]{{0,4}}$
      | 问题[:：])
    | (?<=[\w.!}}$])\ (?:Question|Q){_NUMBERED}:(?=\ [A-Z])
    | <\|im_start\|>user | <\|user\|> | \[INST\] | <start_of_turn>user
    | ^(?P<passage>(?:Context|Passage):)(?=(?s:.){{1,4000}}?\n(?:Question|Q):)""",
    re.MULTILINE | re.VERBOSE,
)
_ASKING_LINE = re.compile(r"^[^\n]{12,}\?[ \r]*+$", re.MULTILINE)
_ANSWER_LINE = re.compile(r"^[ *]{0,4}(?:Answer|A)\*{0,2}:|^#### ", re.MULTILINE)
_COMMITS = re.compile(rf"\\boxed|^#### |^A: |{LEAD_IN.pattern}\s*+\S", re.IGNORECASE | re.MULTILINE)
_PREAMBLE = re.compile(
    r"[\s*#]*+(?:(?:sure|okay|ok|certainly|of course)\W*+\Z"
    r"|(?:(?:sure|okay|ok|certainly|of course)\W++)?"
    r"(?:let's|let me|let us|here is|here's|to (?:solve|answer|find)|I'll|I will|we need)\b"
    r"[^\n.]*+\.?\s*+\Z)",
    re.IGNORECASE,
)
_OPTION = re.compile(r"^ *\(?[A-Z][.)] .*$", re.MULTILINE)
# Any further question holds one of these, which are far quicker to look for.
_SIGNS: tuple[str, ...] = ("?", "Q", "question", "Problem", "Exercise", "ser", "USER", "Human")
_SIGNS += ("Instruction", "[INST]", "问题")
_MOST = 8  # Questions that are looked at before any answer.
_SHORT = 200  # Characters in a first line that is taken for an answer.


def before_next_question(text: str, question: str = "") -> str:
    """The text up to the first question that follows an answer.

    A response may first restate `question`, or work through questions of its own.
    """
    if not any(sign in text for sign in _SIGNS):
        return text
    start = 0
    for _, marker in zip(range(_MOST), _NEXT_QUESTION.finditer(text), strict=False):
        if _holds_answer(text[start : marker.start()]):
            return _before_unlabelled(text[: marker.start()])
        asked = text[marker.end() : marker.end() + 2000].strip(" *\n").partition("\n")[0]
        if marker["passage"]:
            start = len(text)  # It repeats its own passage, and its question comes next.
        elif question and _is_another(asked, question):
            return text
        else:
            ends = asked.find("?") + 1 or len(asked)
            start = text.find(asked, marker.end()) + ends
    return _before_unlabelled(text)


def _holds_answer(text: str) -> bool:
    text = text.strip()
    if len(_OPTION.findall(text)) > 1:
        text = _OPTION.sub("", text).strip()
    return bool(_COMMITS.search(text)) or not (not text or text[-1] == ":" or _PREAMBLE.match(text))


def _is_another(asked: str, question: str) -> bool:
    words = set(content(phrase(asked)))
    return 3 * len(words - set(phrase(question))) > len(words)


def _before_unlabelled(text: str) -> str:
    """Cut at a line that asks, if an answer comes before it and another "Answer:" after it."""
    first_break = text.find("\n")
    asking = _ASKING_LINE.search(text, first_break) if first_break >= 0 else None
    if not asking or not _ANSWER_LINE.search(text, asking.end()):
        return text
    before = text[: asking.start()].strip()
    is_short = len(before) <= _SHORT and "\n" not in before and not re.search(r"[.!] |\?", before)
    is_answer = _COMMITS.search(before) or (is_short and _holds_answer(before))
    return before if is_answer else text
