"""Tell an answer that only repeats its question, whatever its accents."""

import re
import unicodedata

from selfknow.chat.replies import final_text, last_box
from selfknow.data.passages import split_question

_FUNCTION_WORDS = """
    a an the of in on at to for from by with as into about and or but if so than then there here
    is are was were be been being am has have had do does did would could should can will
    it its he she they we you i me us him her them his their our your my this that these those
    what which who whom whose when where why how also called named known answer question
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())

_ACCENT = re.compile("[\u0300-\u036f\u00ad\u200b\ufe0f]")
_PLAIN = str.maketrans(
    dict(zip("øØłŁđĐðı’‘ʼ`−–‐‒⁄", "oOlLdDdi''''----/", strict=True))
    | {"æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe", "ß": "ss", "♯": "#"}
)
_ECHO_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


def strip_accents(text: str) -> str:
    """Plain letters, digits, dashes and apostrophes for fancy ones. Letter case is kept."""
    if text.isascii():
        return text
    # In pieces, because normalising sorts a run of combining marks in quadratic time.
    pieces = (unicodedata.normalize("NFKD", text[i : i + 256]) for i in range(0, len(text), 256))
    plain = "".join(unicodedata.normalize("NFC", _ACCENT.sub("", piece)) for piece in pieces)
    return plain.translate(_PLAIN)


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
