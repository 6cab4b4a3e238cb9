"""Tell a question from a passage that was pasted beside it. Everything takes linear time."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from selfknow.chat.conversation import message_text
from selfknow.data.records import context_text, question_text

LONGEST_CLUE = 400  # Characters that a quiz question may have beside the sentence that asks.

_PASSAGE_NAMES = (
    "context|passage|paragraph|document|article|background|story|excerpt|source|text|evidence"
)
_LABEL = re.compile(
    rf"""(?:^|(?<=[.!?"”)]\ ))[#*\ ]{{0,6}}
      (?:(?P<question>question|query|q)|(?P<passage>(?:{_PASSAGE_NAMES})s?(?:\ ?\[?\d{{1,3}}\]?)?))
      \*{{0,2}}(?:\ ?:\*{{0,2}}|\ *+$)
    | <(?P<question_tag>question|query)> | <(?P<passage_tag>{_PASSAGE_NAMES})s?>
    | </(?:question|query|{_PASSAGE_NAMES})s?>""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_TEMPLATE_TOKEN = re.compile(
    r"(?:<[|｜][^<>\s]{1,40}[|｜]>|<(?:start|end)_of_turn>|</?s>|<[be]os>|\[/?INST\]|<</?SYS>>)"
    r"(?:(?:system|developer|user|assistant|model)(?=[\n<]|\Z))?"
)
_ASSISTANT_TURN = re.compile(r">(?:assistant|model)(?:\n|<\|end_header_id\|>)[^<]*+")
_BREAK = re.compile(r"[\n.:?!<。？！]")
_SENTENCE_END = re.compile(
    r"""(?<=[。？！]) | (?=[\ \n])(?:\n | (?<=\?)\ (?=[A-Z]) | (?<=[a-z]{4}\.)\ ++
    | (?:(?<=[.!])|(?<=[.!]["”)\]])|(?<=needed\])|(?<=\d\]))
      (?<!\b[A-Z]\.)(?<!\b(?:Mr|Dr|St|Mt|No|vs)\.)(?<!\bMrs\.)
      \ ++(?=["“(]?[A-Z\d]|(?:wh[a-z]{1,3}|how)\ )
    | (?<=[.:>\]\d])\ ++(?=(?:Wh(?:at|ich|om?|ose|en|ere|y)|How)\ )
    | (?<=\.)\ ++(?=(?:The|This|It|In|On|At|As|By|For|To|After|During|Is|Was|Did|Does)\ ))""",
    re.VERBOSE,
)
_ENDS_AS_QUESTION = re.compile(r"[?？][\s*]{0,4}\Z")
_OPENS_AS_QUESTION = re.compile(
    r"(?:(?:in|on|at|to|for|from|by|of) )?(?:wh(?:at|ich|om?|ose|en|ere|y)|how)\b"
    r"|(?:name|give|list|tell|state|identify|find|is|are|was|were|do|does|did|can)\b",
    re.IGNORECASE,
)
_INSTRUCTION = re.compile(
    r"(?:you are (?:an?|the|[A-Z]\w++,)|you're an?|be|please|answer|reply|respond|use the|using the"
    r"|read the|keep|think|do not|don't|always|never|if you|put your|your (?:task|job|answer))\b",
    re.IGNORECASE,
)
_OPTION_LINE = re.compile(r"\(?[A-Z][.):] |(?:Options|Choices):")


class Split(NamedTuple):
    question: str
    passage: str
    labelled: bool = False  # A label such as "Context:" marks the passage.


def split_question(text: str) -> Split:
    """The sentence that asks, with its options, and the statements before or after it.

    Labels decide where there are any. Instructions and a chat template's tokens are in neither.
    """
    if not _BREAK.search(text.strip()[:-1]):
        return Split(text, "")
    pieces = _labelled_sentences(_untemplated(text))
    labelled = any(label == "passage" for label, _ in pieces)
    start = _asking(pieces, labelled)
    if start is None or (len(pieces) == 1 and not labelled):
        return Split(text, "")
    end = start + 1
    if start and _belongs_to_question(pieces[start][1]) and pieces[start - 1][1].endswith("?"):
        start -= 1
    while end < len(pieces) and _belongs_to_question(pieces[end][1]):
        end += 1
    rest = (sentence for _, sentence in pieces[:start] + pieces[end:])
    passage = " ".join(sentence for sentence in rest if not _INSTRUCTION.match(sentence))
    return Split("\n".join(sentence for _, sentence in pieces[start:end]), passage, labelled)


def passage_elsewhere(record: Mapping[str, Any], unlabelled: bool = False) -> str:
    """The passage that a record holds outside `question_text`.

    That is its `context`; else the statements of its system and earlier user turns; else what its
    stored prompt labels as a passage, or with `unlabelled` any statement in that prompt.
    """
    if passage := context_text(record):
        return passage
    if not record.get("messages") and not record.get("prompt"):
        return ""
    question = question_text(record)
    turns = [message_text(m) for m in record.get("messages") or () if m.get("role") != "assistant"]
    said = _labelled_sentences("\n\n".join(turn.replace(question, "") for turn in turns))
    if passage := " ".join(sentence for _, sentence in said if _is_statement(sentence)):
        return passage
    prompt = _untemplated((record.get("prompt") or "").replace(question, ""))
    said = [piece for piece in _labelled_sentences(prompt) if _is_statement(piece[1])]
    passage = " ".join(text for label, text in said if label == "passage")
    return passage or (" ".join(text for _, text in said) if unlabelled else "")


def sentences(text: str) -> list[str]:
    """A quick, rough split at line ends and sentence ends."""
    return [piece for piece in map(str.strip, _SENTENCE_END.split(text)) if piece]


def _untemplated(prompt: str) -> str:
    """Without a chat template's tokens, and without the example answers that it may hold."""
    return _TEMPLATE_TOKEN.sub("\n\n", _ASSISTANT_TURN.sub(">\n", prompt))


def _labelled_sentences(text: str) -> list[tuple[str, str]]:
    """Each sentence, after the label that it stands under: "question", "passage" or ""."""
    pieces, start, label = [], 0, ""
    for match in _LABEL.finditer(text):
        pieces += [(label, sentence) for sentence in sentences(text[start : match.start()])]
        start, label = match.end(), (match.lastgroup or "").removesuffix("_tag")
    return pieces + [(label, sentence) for sentence in sentences(text[start:])]


def _asking(pieces: list[tuple[str, str]], labelled: bool) -> int | None:
    """Which sentence asks. A passage may hold questions of its own, so those at an end win."""
    among = [i for i, (label, _) in enumerate(pieces) if label == "question"]
    marked = bool(among)
    among = among or [
        i
        for i, (_, text) in enumerate(pieces)
        if _ENDS_AS_QUESTION.search(text) or not _INSTRUCTION.match(text)
    ]
    if not among:
        return None
    ends = [among[-1], among[0]]
    for i in ends + among[::-1]:
        if _ENDS_AS_QUESTION.search(pieces[i][1]):
            return i
    for i in ends:
        if _OPENS_AS_QUESTION.match(pieces[i][1]):
            return i
    if marked or (labelled and pieces[among[0]][0] != "passage"):
        return among[0]
    unstopped = [i for i in ends if pieces[i][1][-1].isalnum() or pieces[i][1][-1] in "_:"]
    is_long = sum(len(text) for _, text in pieces) > LONGEST_CLUE
    return [*unstopped, among[-1]][0] if labelled or is_long else None


def _belongs_to_question(sentence: str) -> bool:
    """Options that follow it, as in "Which is larger? Mars or Venus"."""
    return bool(_OPTION_LINE.match(sentence)) or (" or " in sentence and sentence.count(" ") < 6)


def _is_statement(sentence: str) -> bool:
    return not _INSTRUCTION.match(sentence) and not _ENDS_AS_QUESTION.search(sentence)
