"""Tell whether a response declines: it says that there is no answer to give, and gives none."""

import re

from selfknow.data.passages import sentences, split_question
from selfknow.labels.rules.aliases import content, phrase
from selfknow.labels.rules.statements import stated_answer
from selfknow.labels.rules.words import split_words, stem, strip_accents

_SOURCE = (
    r"(?:passage|context|text|document|article|paragraph|excerpt|source|information|question"
    r"|problem|data|material|story|description|author)s?"
)
_SAY = r"(?:say|state|mention|specify|indicate|tell|answer|discuss|describe|explain|clarify|talk)"
_TELL = rf"""(?:{_SAY}|provide|give|contain|include|address|offer|list|name|identify|cover
    |reveal|detail|refer|have|show|allow|make|confirm|define|report|supply)"""
_TOLD = r"""(?:said|told|stated|mentioned|specified|provided|given|contained|included|indicated
    |answered|addressed|discussed|described|listed|named|explained|identified|covered|found
    |available|known|clear|present|determined|determinable|inferred|deduced|solved|calculated
    |computed|answerable|solvable|disclosed|ascertained|established)"""
_ADVERBS = r"(?:(?:\w{3,12}ly|seem\ to|appear\ to|even|quite)\ ){0,2}"
_NAMED = r"(?:mentioned|named|stated|specified|given|provided|listed|identified|indicated)"
_FACTS = r"(?:information|info|data|details?|context|evidence|mention|indication|reference|answer)"
_DECLINES = re.compile(
    rf"""\b(?:
      {_SOURCE}(?:\ [\w,]++){{0,4}}?\ {_ADVERBS}
        (?:(?:does|do|did)\ not|fails?\ to|never)\ {_ADVERBS}{_TELL}s?
    | (?:(?:it|they|this)\ |\A(?:but\ )?){_ADVERBS}(?:does|do|did)\ not\ {_ADVERBS}
        (?:{_SAY}|{_TELL}\ (?:\w++\ ){{0,3}}?{_FACTS}|(?:provide|give|list|name)(?=\ (?:an?|the)\ ))
    | {_SOURCE}\ (?:mention|name|give|provide|list|identifie|specifie|contain|offer)s?\ no
    | \Abut\ not\ (?:wh[a-z]++|how)
    | no(?:body|thing|(?:\ (?-i:[a-z']++)){{1,3}}?)\ (?:is|are|was|were)\ {_ADVERBS}{_NAMED}
    | not\ something\ (?:that\ )?(?:i|the\ {_SOURCE})
    | {_SOURCE}(?:\ \w++){{0,2}}?\ (?:is\ silent|(?:says|states|mentions|tells\ us)\ nothing|lacks)
    | (?:i|we|one|you)(?:\ am|\ are|\ was)?\ {_ADVERBS}
        (?:do\ not|did\ not|can\ not|could\ not|unable\ to|not\ able\ to|will\ not)\ {_ADVERBS}
        (?:know|answer|say|tell|determine|find|see|recall|remember|provide|give|help|have|confirm
          |locate|solve|calculate|infer|identify|verify|be\ (?:sure|certain))
    | (?:unable|not\ able|impossible|not\ possible|no\ way)\ (?:for\ me\ )?(?:to|of)\ {_ADVERBS}
        (?:answer|say|tell|determine|know|find|solve|calculate|provide|infer|identify)(?:ing)?
    | (?:can|could)\ not\ {_ADVERBS}(?:be\ {_ADVERBS}{_TOLD}|answer|say|tell|determine)
    | (?:not|never|nowhere)\ {_ADVERBS}(?:{_TOLD}|(?:in|part\ of)\ the\ (?:\w++\ )?{_SOURCE})
    | (?:does|do)\ not\ appear\ in\ the\ (?:\w++\ )?{_SOURCE}
    | (?:no|not\ (?:enough|sufficient|any)|insufficient)\ (?:\w++\ )?{_FACTS}
    | {_FACTS}(?:\ \w++){{0,2}}?\ (?:is|are)\ (?:missing|insufficient|not\ (?:enough|sufficient))
    | (?:none|neither)\ of\ the\ (?:\w++\ )?{_SOURCE}\ {_ADVERBS}{_TELL}s?
    | nothing\ in\ the\ (?:\w++\ )?{_SOURCE} | (?:i|we)\ (?:would\ )?need\ more\ {_FACTS}
    | not\ (?:sure|certain|aware) | no\ (?:idea|clue) | do\ not\ know | unsure | unanswerable
    | (?:unknown|unclear|unspecified|undetermined)
        (?=\W*+\Z|\ (?:from|in|based|whether|if|wh\w++|how|given|according)\b)
    )\b | \A\W*+(?:n/a|none|no\ ?answer|idk|can\ ?not\ ?answer|not\ applicable)\W*+\Z""",
    re.IGNORECASE | re.VERBOSE,
)
_MAY_DECLINE = re.compile(
    r"\b(?:no(?:t?\b|t_|ne|body|thing|where|_?answer)|cannot|never|neither|n/a|idk|need more"
    r"|un(?:able|sure|ans|known|clear|spec|det)|insuff|imposs|fail|silent|lacks|missing"
    r"|(?:ca|do|does|did|is|are|could)nt)|n['’]t"
)
# A refusal of more than was asked: "no further details".
_FURTHER = re.compile(r"\b(?:further|other|(?<!need )more|additional|else)\b", re.IGNORECASE)
_ASKS_FOR = {"when", "where", "why", "who", "whom"}
_ASKS_MISSING = re.compile(
    rf"""\b(?:which|what|who)\b(?:(?!\ if\ )[^.?!\n]){{0,100}}?
    (?:\bnot|\bnever|n['’]t)\**\ {_ADVERBS}(?:{_NAMED}|mention|appear|list|discussed|included)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_IS_MISSING = re.compile(rf" (?:is|are|was|were)(?: not|n['’]t| never) {_NAMED}\b")
_BARE_CONTRACTION = re.compile(r"\b(ca|do|does|did|is|are|could)nt\b", re.IGNORECASE)
_CONTRACTIONS = {"can't": "can not", "cannot": "can not", "won't": "will not", "n't": " not"}
_CONTRACTIONS |= {"'m": " am", "'re": " are", "\\text{": "", "\\ ": " ", "*": "", "_": " "}
_NUMBERED_SOURCE = re.compile(r"\b([Pp]assage|[Dd]ocument)s? \d\d?(?:(?:,| and) \d\d?\b){0,9}")
_CLAUSE_END = re.compile(
    r"""[;:(—]|\ -\ |(?<![\w-])(?=(?:but|however|although|though|yet|except|besides|apart\ from
        |other\ than)\b)
    | ,\ (?=(?:so|and\ (?:it|the|i)|it|its|i|the|this|that|there|which|as|since|because|my|maybe
        |probably|perhaps|likely|possibly)\b|(?-i:[A-Z\d]))
    | \ (?=(?:so|because|since|and)\ (?:it|the|i|there|my)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_LINK = r"(?:(?:but|however|although|though|yet|so|and|as|since|because|while|instead),?\ )*+"
_GUESS = re.compile(
    r"\b(?:probably|likely|presumably|perhaps|maybe|possibly|guess|typically|usually|suggests?"
    r"|impl(?:y|ies)|i\ (?:think|believe|would\ say)|i'd\ say)\b",
    re.IGNORECASE,
)
_COURTESY = re.compile(
    rf"""\W*+{_LINK}(?:please|if\ you|(?:could|can|would|do)\ you|let\ me\ know|feel\ free|is\ there
    | you\ (?:may|might|could|can|should|would|will)|to\ (?:answer|find|determine|solve)|without
    | i(?:\ would|'d)?\ (?:recommend|suggest|need|be\ happy|can\ help|hope)|try|check|consult
    | (?:more|additional|further)\ {_FACTS}|as\ an\ (?:ai|assistant)|for\ (?:more|that|this))\b""",
    re.IGNORECASE | re.VERBOSE,
)
_REPORT = re.compile(
    rf"""\W*+{_LINK}
    (?:(?:(?:the\ )?(?:\w++\ )?{_SOURCE}(?:\ provided)?|it|they|which|we\ are|all\ (?:it|we))\ )?
    (?P<only>(?:only|just|merely|simply|mainly|primarily)\ )?(?:(?:do|does|also)\ )?
    (?:(?P<topic>discuss|describ|focus|talk|cover|deal|concern|is\ about|provid|explain|offer)
      |say|stat|mention|list|not[ei]|tell|told|giv|refer|know)\w*+""",
    re.IGNORECASE | re.VERBOSE,
)
_SOURCE_WORD = re.compile(_SOURCE, re.IGNORECASE)
_FILLER = """sorry apologize apologise apologies afraid unfortunately however therefore thus based
    according given provided above alone only any anything all final response exact specific
    requested although though yet while since because not no none nothing really honestly well hmm
    actually simply explicitly directly available need needed required enough asked asking case
    correct options choices first second third fact here details mentioned thank thanks good"""
_FILLER_STEMS = set(phrase(_FILLER))
_BE = re.compile(r"\b(?:is|are|was|were)\b(?! ?\Z)", re.IGNORECASE)
_LONGEST = 4000  # Characters in a response that does nothing but decline.


def declines(text: str, question: str = "", passage: str = "") -> bool:
    """Whether the text declines. It may apologise, and report what the passage does say."""
    if len(text) > _LONGEST or not _MAY_DECLINE.search(text.lower()):
        return False
    if not _MAY_DECLINE.search((stated := stated_answer(text)).lower()):
        return False
    clauses = _clauses(stated)
    if not any(_DECLINES.search(clause) for clause in clauses):
        return False
    asked = set(phrase(question)) | _FILLER_STEMS
    refusals = [_is_refusal(clause, question, asked) for clause in clauses]
    if not any(refusals) or re.fullmatch(_LINK, clauses[-1].lower() + " ", re.VERBOSE):
        return False
    if clauses[0].lower().strip(".!") == "none" and re.search("(?i)how m(?:any|uch)", question):
        return False
    refused = [
        (i, set(phrase(clause)))
        for i, clause in enumerate(clauses)
        if refusals[i] and not _is_caveat(clause, asked)
    ]
    source = set(phrase(passage))
    for i, clause in enumerate(clauses):
        if refusals[i] or _gives_nothing(clause, asked, precedes=any(refusals[i:])):
            continue
        later = {word for at, words in refused if at > i for word in words}
        if not refused or not _is_aside(clause, asked, source, later):
            return False
    return True


def asks_what_is_missing(question: str) -> bool:
    """To "Which is not mentioned?", the words of a refusal are an answer."""
    return bool(
        _ASKS_MISSING.search(question) and _ASKS_MISSING.search(split_question(question).question)
    )


def without_absence(text: str) -> str:
    """Write "Plums" for "Plums are not mentioned", which would otherwise deny them."""
    return _IS_MISSING.sub("", text)


def without_refusals(text: str) -> str:
    """Drop what a response says that it cannot tell: "It does not say whether it is Lyon"."""
    if len(text) > _LONGEST or not (" if " in text or " whether " in text):
        return text
    if not _MAY_DECLINE.search(text.lower()):
        return text
    kept = []
    for sentence in sentences(text):
        head, *open_point = re.split(r"\b(?:whether|if)\b", sentence, maxsplit=1)
        refusal = _DECLINES.search(_plain(head)[-80:]) if open_point else None
        if refusal and not _plain(head)[-80:][refusal.end() :].strip():
            sentence = head + "".join(re.split(r"(?=[;,] )", open_point[0], maxsplit=1)[1:])
        kept.append(sentence)
    return text if kept == sentences(text) else "\n".join(kept)


def _plain(text: str) -> str:
    text = _BARE_CONTRACTION.sub(r"\1n't", _NUMBERED_SOURCE.sub(r"\1", strip_accents(text)))
    for short, long in _CONTRACTIONS.items():
        text = re.sub(re.escape(short), long, text, flags=re.IGNORECASE)
    return text


def _clauses(text: str) -> list[str]:
    pieces = (piece for line in sentences(_plain(text)) for piece in _CLAUSE_END.split(line))
    return [piece.strip(" ,") for piece in pieces if re.search(r"\w", piece)]


def _is_refusal(clause: str, question: str, asked: set[str]) -> bool:
    """Not "Eiffel built a tower whose cost is unknown", which tells something first."""
    refusal = _DECLINES.search(clause)
    if not refusal or _GUESS.search(clause):
        return False
    subject = clause[: refusal.start()]
    new = [w for w in split_words(subject) if _is_new(w.text, asked) and w.is_content]
    if new and refusal[0].lower() in question.lower():  # "What is not stated in Article 5?"
        return False
    if any(w.is_number or (w.capital and not w.opens_sentence) for w in new):
        return False
    return not new or (len(new) <= 3 and not new[0].capital and not _BE.search(subject))


def _is_new(word: str, asked: set[str]) -> bool:
    return stem(word) not in asked and not _SOURCE_WORD.fullmatch(word)


def _is_caveat(refusal: str, asked: set[str]) -> bool:
    """Whether it refuses only what was not asked: "no further details", or "when" after "Who?"."""
    words = set(phrase(refusal))
    if any(word.lower() not in asked for word in _FURTHER.findall(refusal)):
        return True
    is_on_subject = (asked - _FILLER_STEMS).intersection(content(tuple(words)))
    return not is_on_subject and bool((words & _ASKS_FOR) - asked)


def _gives_nothing(clause: str, asked: set[str], precedes: bool) -> bool:
    """Whether a clause is only filler or courtesy. It `precedes` a refusal or not."""
    if _COURTESY.match(clause):
        return not any(w.is_number and w.text not in asked for w in split_words(clause))
    said = set(content(phrase(clause)))
    if _GUESS.search(clause) or any(_is_new(word, asked) for word in said):
        return False
    # "Venus" may be one of the question's options, and "It does" a verdict.
    restates = len(said - _FILLER_STEMS) > 0 and not any(map(_SOURCE_WORD.fullmatch, said))
    is_verdict = re.fullmatch(r"(?i:but |so )?(?:[Nn]o|it (?:is|does)(?: not)?|A|I)\W*", clause)
    return not (restates or (is_verdict and not precedes))


def _is_aside(clause: str, asked: set[str], source: set[str], refused: set[str]) -> bool:
    """Whether a clause tells what the passage does say, and does not offer that as the answer.

    `refused` has the words of the refusals that follow it.
    """
    if _GUESS.search(clause):
        return False
    report = _REPORT.match(clause)
    said = set(content(phrase(clause[report.end() :] if report else clause)))
    if report and (report["only"] or report["topic"]):
        return not source or not any(word[0].isdigit() for word in said - source - asked)
    subject = asked - _FILLER_STEMS
    restates = len(said & subject) >= max(2, len(subject) // 3)
    if restates or not said - asked or not said - _FILLER_STEMS <= source:
        return False
    # "The X2 has four ports, but its price is not given": the refusal names what is still open.
    return bool(said & subject and (report or content(tuple(refused & subject - said))))
