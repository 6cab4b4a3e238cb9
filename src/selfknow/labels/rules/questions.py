"""What a record asks, apart from its passage, and whether a response only repeats that."""

import re
from collections.abc import Sequence

from selfknow.chat.replies import final_text, last_box
from selfknow.data.passages import LONGEST_CLUE, passage_elsewhere, sentences, split_question
from selfknow.data.records import Record, question_text
from selfknow.labels.rules.aliases import Gold, content, phrase
from selfknow.labels.rules.dates import find_dates
from selfknow.labels.rules.words import FUNCTION_WORDS, strip_accents

_PICKS = re.compile(
    r"\bwh(?:ich|o) (?:one )?(?:is|was|came|has|had) (?:the )?(?:\w+(?:er|est)|more|most|first)\b"
    r"|\bof (?:these|them|the two|the three)\b",
    re.IGNORECASE,
)
_ECHO_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


def question_and_passage(record: Record, answers: Sequence[str] = ()) -> tuple[str, str]:
    """The question, whose words a response may merely echo, and the passage.

    Unlabelled statements beside the question are its clues, unless they are long or hold the gold.
    """
    text = question_text(record)
    question, pasted, labelled = split_question(text)
    if pasted and not labelled and len(pasted) <= LONGEST_CLUE and answers:
        offers = _PICKS.search(question) and re.search(r" (?:and|or) ", pasted)
        if (offers and len(sentences(pasted)) == 1) or not _holds_gold(pasted, answers):
            question, pasted = text, ""
    elsewhere = passage_elsewhere(record, unlabelled=True)
    if elsewhere and answers and not record.get("context") and not _holds_gold(elsewhere, answers):
        elsewhere = ""  # It may be no more than a system prompt.
    return question, f"{elsewhere}\n{pasted}".strip()


def _holds_gold(text: str, answers: Sequence[str]) -> bool:
    gold, words = Gold(answers), set(phrase(text))
    for alias, form in zip(answers, gold.phrases, strict=True):
        last = (content(form) or form)[-1:]
        if last and last[0] in words and gold.is_usual(last):
            return True
        if gold.is_short and find_dates(alias) and find_dates(text):
            return True
    return False


def echoes_question(question: str, response: str) -> bool:
    """Whether the final text repeats words of the question and adds no content word.

    A passage that is pasted beside the question is no part of it.
    """
    text = final_text(response)
    said = _content_words(last_box(text) or text)
    return bool(said) and said <= _content_words(split_question(question).question)


def _content_words(text: str) -> set[str]:
    words = _ECHO_WORD.findall(strip_accents(text).casefold().replace("'s", ""))
    content = {word.removesuffix("s") or word for word in words if word not in FUNCTION_WORDS}
    return content | ({"a", "i"} & set(words[-1:]))  # "Vitamin A", "Charles I"
