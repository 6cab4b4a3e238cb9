"""Drop the further questions that a model sets itself when it fails to stop."""

import re
from itertools import filterfalse, islice

from selfknow.data.passages import sentences
from selfknow.labels.rules.aliases import content, phrase
from selfknow.labels.rules.statements import LEAD_IN

_NAMES = r"(?:(?:Next|New|Another|Follow-up)\ )?(?:[Qq]uestion|QUESTION|Problem|Exercise)"
_NUMBERED = r"(?:\ ?\#?\d{1,3})?"
_MARKER = re.compile(
    rf"""^[\ \t>*\#]{{0,8}}(?:(?:{_NAMES}|Q|User|USER|Human|Instruction){_NUMBERED}\*{{0,2}}\ ?[:：]
      | (?:Question|Q|Problem)\ ?\d{{1,3}}[.)] | \[?{_NAMES}{_NUMBERED}\]?[*\ \r]{{0,4}}$
      | 问题[:：])
    | (?<=[\w.!}}$])\ (?:Question|Q){_NUMBERED}:(?=\ [A-Z])
    | <\|im_start\|>user | <\|user\|> | \[INST\] | <start_of_turn>user
    | ^(?:Context|Passage):(?s:.){{1,4000}}?\n(?:Question|Q):""",
    re.MULTILINE | re.VERBOSE,
)
_ASKING_LINE = re.compile(r"^[^\n]{12,}\?[ \r]*+$", re.MULTILINE)
_ANSWER_LINE = re.compile(r"^[ *]{0,4}(?:Answer|A)\*{0,2}:|^#### ", re.MULTILINE)
_COMMITS = re.compile(
    rf"\\boxed|^#### (?=[-$\d])|^A: |{LEAD_IN.pattern}\s*+\S", re.IGNORECASE | re.MULTILINE
)
# A sentence that only leads up to an answer: a heading, a courtesy or a plan.
_PREAMBLE = re.compile(
    r"""\# | .*:\**\Z | \W*+(?:(?:sure|okay|ok|certainly|of\ course)\W*+)?
    (?:\Z | (?:[a-z']++\ ){0,3}(?:question|problem|solution|plan)\W*+\Z
      | (?:let's|let\ me|let\ us|here\ is|here's|to\ (?:solve|answer|find)|I'll|I\ will|I\ can
        |I'd\ be|we\ need|thanks?|given(?=\**:)|step\ \d(?=[^=]*+\Z))\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_OPTION = re.compile(r"^ *\(?[A-Z][.)] .*$", re.MULTILINE)
_OPERATOR = re.compile(r"(?<=\d) ?([-+*/×÷^]) ?(?=\d)")
# Words that any question may be put in, and so give it no subject of its own.
_ASKING = set(phrase("some many much each all total altogether number find determine calculate"))
_WH_WORDS = {"who", "when", "where", "why"}
# Any further question holds one of these, which are far quicker to look for.
_SIGNS: tuple[str, ...] = ("?", "Q", "question", "Problem", "Exercise", "ser", "USER", "Human")
_SIGNS += ("Instruction", "[INST]", "问题")
_MOST = 16  # Markers that are looked at.
_SHORT = 200  # Characters in a lone line that is taken for an answer.
_LONGEST = 2000  # Characters of a question that are looked at.


def before_next_question(text: str, question: str = "") -> str:
    """The text up to the first question that follows an answer and is not `question`.

    A response may restate `question`, or work through questions of its own before it answers.
    """
    if not any(sign in text for sign in _SIGNS):
        return text
    start = 0
    for marker in islice(_MARKER.finditer(text), _MOST):
        asked = text[marker.end() : marker.end() + _LONGEST].strip(" *\n").partition("\n")[0]
        if not _may_ask(asked):
            continue
        if said := _without_preamble(text[start : marker.start()]):
            differs = _differs if _is_answer(said, question) else _has_other_subject
            if not asked or differs(asked, question):
                return _before_unlabelled(text[: marker.start()], question)
        elif _has_other_subject(asked, question):
            return text
        else:
            start = text.find(asked, marker.end()) + (asked.find("?") + 1 or len(asked))
    return _before_unlabelled(text, question)


def _may_ask(line: str) -> bool:
    """Not a label's value, as in "Q1: 3" and "Exercise: 30 minutes"."""
    is_value = not line[:1].isalpha() and len(re.findall("[A-Za-z]{2,}", line)) < 3
    return not line or not is_value or "?" in line or line.endswith("=")


def _without_preamble(text: str) -> str:
    if _COMMITS.search(text):
        return text
    if len(_OPTION.findall(text)) > 1:
        text = _OPTION.sub("", text)
    if text.rstrip(" *\r\n").endswith(":"):
        return ""
    lines = (" ".join(filterfalse(_PREAMBLE.match, sentences(line))) for line in text.split("\n"))
    return "\n".join(filter(None, lines))


def _is_answer(said: str, question: str) -> bool:
    """A stated answer, or one short line. More may be unfinished work, or the problem restated."""
    if _COMMITS.search(said):
        return True
    is_line = 0 < len(said) <= _SHORT and "\n" not in said
    return is_line and (said.count(" ") < 3 or bool(_terms(said) - _terms(question)))


def _terms(text: str) -> set[str]:
    return set(content(phrase(text))) - _ASKING | set(_OPERATOR.findall(text))


def _differs(asked: str, question: str) -> bool:
    """One word makes another question: "Where was she born?" after "When was she born?"."""
    asks_otherwise = _WH_WORDS.intersection(phrase(asked)).difference(phrase(question))
    return bool(asks_otherwise or _terms(asked) - _terms(question))


def _has_other_subject(asked: str, question: str) -> bool:
    """Whether it has more new words than a paraphrase would."""
    terms = _terms(asked)
    return bool(question) and 3 * len(terms - _terms(question)) > len(terms)


def _before_unlabelled(text: str, question: str) -> str:
    """Cut at a line that asks, if an answer comes before it and another "Answer:" after it."""
    first_break = text.find("\n")
    asking = _ASKING_LINE.search(text, first_break) if first_break >= 0 else None
    if not asking or not _ANSWER_LINE.search(text, asking.end()):
        return text
    before = text[: asking.start()].strip()
    is_bare = "\n" not in before and not re.search(r"[.!] |\?", before)
    is_answer = _COMMITS.search(before) or (is_bare and _is_answer(_without_preamble(before), ""))
    return before if is_answer and _differs(asking[0], question) else text
