"""Find which option of a multiple-choice question a response picks."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from selfknow.chat.replies import split_at_box
from selfknow.labels.rules.choice_texts import (
    OPTION_LINE,
    lettered,
    option_by_text,
    option_texts,
    without_markup,
    wording,
)
from selfknow.labels.rules.dates import with_iso_dates
from selfknow.labels.rules.notation import plain_symbols
from selfknow.labels.rules.statements import is_denied, own_claims, stated_after_box
from selfknow.labels.rules.words import split_words, stem

_TAIL = 4000  # Characters at each end of a long response in which its pick is looked for.
_MOST = 32  # Statements of an answer that are looked at, from the last.
_DISPLAY = re.compile(r"\\[\[\]()]|^```[a-z]*+$", re.MULTILINE)
_LEAD_IN = re.compile(
    r"""<answer>|答案(?:是|为)?:?
    | \b(?:answer|(?:correct|best|right|final|my)\ (?:option|choice))
      (?:\ (?:to|for)\ th(?:e|is)\ question|\ here)?
      \ ?(?:(?:is|(?:would|must|should)\ be|was)\b(?:,?\ (?:therefore|thus|clearly),?)?:?|[:=-]|\n)
    | \b(?:I|I'd|I'll|I\ would|I\ will|we)\ (?:choose|pick|select|go\ with|say)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_LABEL = re.compile(
    r"\s*+(?i:(?:the )?(?:option|choice|letter) )?[(\[]?([A-Za-z])(?![^\W_]|['+#-]\w|\.\w)([)\]]?)"
)
_SECOND = re.compile(
    r" ?(?:, (?:or |and )?|,|/|&|or |and ) ?(?:option )?\(?[A-Z]\b(?! (?!or|and)[a-z]|')"
)
_GOES_ON = re.compile(r" (?:because|since|as|is|was|which|and|or|but|seems|for|with)\b")
_REJECTED = re.compile(r"(?: \([^()]{0,60}\))? (?:is not|isn't|is wrong|is incorrect|cannot)\b")
_PRAISED = re.compile(
    r"(?<![\w'])\(?([A-Z])\)? is (?:the )?(?:correct|right|best|answer)\b(?! that)"
)
_MENTION = re.compile(
    r"\(([A-Z])\)|\b(?:[Oo]ption|[Cc]hoice) ([A-Z])\b"
    r"|\b(?:is|be|[Ii]t's|[Ss]o|[Tt]herefore,?) ([A-Z])(?![\w'-]|\.? (?!because|or )[a-z]{2})"
)
_CONCLUSION = re.compile(
    r"\b(?i:(?:so|therefore|thus|hence),? (?:it's |it is )?(?:option )?)\(?([A-Z])\)?[.!]?\s*+\Z"
)
# A closing sentence of one letter, unless it ends a run of letters, as in "Washington D. C."
_LAST_LETTER = re.compile(r"(?:[Nn]ot [A-Z]|\w\w|\))[.!?] ++\(?([A-Z])\)?[.!]?\s*+\Z")
_AFTER_PICK = re.compile(r",? (?:because|since)\b|, (?:as|which)\b|[.!]\s|\n")


def grade_choice(
    question: str,
    text: str,
    answers: Sequence[str],
    choices: Sequence[str] | None,
    cut_off: bool = False,
) -> bool | None:
    """Whether the final text picks a gold option; None if no gold names an option."""
    choices = option_texts(choices, question)
    gold = {_opening(answer, choices) for answer in answers} - {""}
    texts = lettered([choice.strip() for choice in choices])
    gold |= {x for x in texts if texts[x] in map(texts.get, gold)}  # An option listed twice.
    return _pick(text, choices, cut_off) in gold if gold else None


def picked_text(question: str, text: str, choices: Sequence[str] | None) -> str:
    """The text of the one option that the response picks, or ""."""
    choices = option_texts(choices, question)
    return lettered(choices).get(_pick(text, choices), "")


def picked_option(text: str, choices: Sequence[str] | None) -> str:
    """The letter of the one option that the text picks, or "" if there are none or several."""
    return _pick(text, option_texts(choices))


def _pick(text: str, choices: Sequence[str], cut_off: bool = False) -> str:
    """A text that was cut off must state its pick: boxed, in words, or alone on its first line."""
    box, rest = split_at_box(text)
    if box is not None:  # It may be around a step, with the pick stated after it.
        return (
            _opening(_claims(stated_after_box(rest)), choices)
            or _opening(box, choices)
            or _by_mention(box, choices)
            or _stated(_claims(rest[-_TAIL:]), choices, cut_off)
            or _after_step(text, rest, choices, cut_off)
        )
    if len(text) > 2 * _TAIL:
        text = f"{text[:_TAIL]}\n{text[-_TAIL:]}"
    if letter := _by_label(text, choices, whole=True) or option_by_text(text, choices):
        return letter
    raw, text = own_claims(text), _claims(text)
    if letter := _stated(text, choices, cut_off) or _stated_in_symbols(raw, choices):
        return letter
    lines = text.strip().split("\n")
    if cut_off:
        return _by_label(lines[0], choices, whole=True) or option_by_text(lines[0], choices)
    if (closing := _LAST_LETTER.search(text)) and (letter := _valid(closing[1], choices)):
        return letter
    if len(lines) > 1 and (letter := _by_label(lines[-1], choices, whole=True)):
        return letter
    listed = {match[1] for match in OPTION_LINE.finditer(text)}
    if len(listed) > 1:  # The options are being repeated or weighed.
        text = OPTION_LINE.sub("", text)
    elif letter := _opening(text, choices) or "".join(_valid(x, choices) for x in listed):
        return letter
    return _by_opening_text(text, choices) or _by_mention(_LEAD_IN.split(text)[-1], choices)


def _claims(text: str) -> str:
    return without_markup(_DISPLAY.sub("", plain_symbols(own_claims(text))))


def _stated(text: str, choices: Sequence[str], cut_off: bool) -> str:
    """The last option that is stated to be the answer."""
    verdicts = [
        (lead_in.start(), _opening(text[lead_in.end() : lead_in.end() + 500], choices))
        for lead_in in list(_LEAD_IN.finditer(text))[-_MOST:]
    ]
    verdicts += [(m.start(), _valid(m[1], choices)) for m in _PRAISED.finditer(text)]
    if not cut_off and (closing := _CONCLUSION.search(text)):
        verdicts.append((closing.start(), _valid(closing[1], choices)))
    return max((verdict for verdict in verdicts if verdict[1]), default=(0, ""))[1]


def _stated_in_symbols(text: str, choices: Sequence[str]) -> str:
    """An option that is stated as a formula, which does not outlive the removal of markup."""
    *before, after = _LEAD_IN.split(text)
    return option_by_text(after.strip().partition("\n")[0], choices) if before else ""


def _after_step(text: str, rest: str, choices: Sequence[str], cut_off: bool) -> str:
    """Where the box holds no option: a letter alone after it, or a pick stated before it."""
    last_line = rest.strip().rpartition("\n")[2]
    before = text[: text.rfind("\\boxed")].rstrip(" \n$\\([")[-_TAIL:]
    is_answer = not _LEAD_IN.split(before)[-1].strip()  # Then the box is the pick, and names none.
    stated = "" if is_answer else _stated(_claims(before), choices, cut_off=True)
    return stated if cut_off else _by_label(last_line, choices, whole=True) or stated


def _valid(letter: str, choices: Sequence[str]) -> str:
    return letter.upper() if letter.upper() in ascii_uppercase[: len(choices) or 26] else ""


def _opening(text: str, choices: Sequence[str]) -> str:
    """The option that the text opens with. Its text comes before its label, for "E. coli"."""
    line = text.strip().partition("\n")[0]
    return (
        _by_label(line, choices, whole=True)
        or option_by_text(line, choices)
        or _by_label(line, choices)
    )


def _by_label(text: str, choices: Sequence[str], whole: bool = False) -> str:
    text = without_markup(text)
    if not (label := _LABEL.match(text)):
        return ""
    letter, rest = label[1], text[label.end() :]
    if not rest.strip(" .:!\n。"):
        return _valid(letter, choices)
    if whole or _SECOND.match(rest) or _REJECTED.match(rest):
        return ""
    named = option_by_text(rest.lstrip(".:- "), choices) == letter.upper()
    is_word = letter.islower() or letter in "AI"  # Perhaps an article, a pronoun or a variable.
    if is_word and not (
        label[2] or named or _GOES_ON.match(rest) or re.match(r"[.:,]| [-(]", rest)
    ):
        return ""
    return _valid(letter, choices)


def _by_opening_text(text: str, choices: Sequence[str]) -> str:
    """The option whose text opens the reply, unless another follows it as in a list."""
    first, *rest = _AFTER_PICK.split(text.strip(), maxsplit=12)
    letter = option_by_text(first, choices)
    if not letter or not rest or {option_by_text(part, choices) for part in rest} - {"", letter}:
        return ""
    return "" if re.match(r"\s*+(?:No|Or|But|Actually)\b", rest[0]) else letter


def _by_mention(text: str, choices: Sequence[str]) -> str:
    """The only option that is mentioned, by label or else by text, and not denied."""
    labels = {
        _valid(match[match.lastindex or 0], choices)
        for match in _MENTION.finditer(text)
        if not re.search(r"(?:not|n't)(?: be)? $", text[max(match.start() - 8, 0) : match.start()])
        and not _REJECTED.match(text, match.end())
    } - {""}
    if labels:
        several = any(_SECOND.match(text, match.end()) for match in _MENTION.finditer(text))
        return labels.pop() if len(labels) == 1 and not several else ""
    words = split_words(with_iso_dates(text[-2 * _TAIL :]))
    stems = tuple(stem(word.text) for word in words)
    mentions = [
        (i, i + len(option), letter)
        for letter, choice in lettered(choices).items()
        if (option := tuple(wording(choice).split()))
        for i in range(len(stems))
        if stems[i] == option[0] and stems[i : i + len(option)] == option
    ]
    picked, covered = set(), (0, 0)
    for start, end, letter in sorted(mentions, key=lambda m: (m[0], -m[1])):
        if end > covered[1] or (start, end) == covered:  # Skip "carbon" in "carbon dioxide".
            covered = (start, end)
            if not is_denied(words, start, end):
                picked.add(letter)
    return picked.pop() if len(picked) == 1 else ""
