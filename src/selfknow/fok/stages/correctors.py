"""Find where a wrong response first goes wrong, and what belongs there."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from selfknow.chat.replies import final_answer, last_box
from selfknow.data.records import Record
from selfknow.eval.questions import gold_options
from selfknow.labels.judge import full_question
from selfknow.labels.rules.aliases import main_alias, phrase
from selfknow.labels.rules.statements import LEAD_IN
from selfknow.labels.rules.words import FUNCTION_WORDS

_PROMPT = """\
Check a response against the gold answers, which are authoritative. Any name for the same thing \
is correct. Reply with one JSON object, with these keys:
"correct": true or false.
"span": the earliest words at which the response goes wrong, copied exactly.
"replacement": the gold answer that belongs in their place, the shortest that fits.
"ending": the replacement, and as few further words as finish the sentence.
"can_stop": whether the response can end there, true or false.

Question: {question}
Gold answers: {gold}
Response: {response}"""
_WORD = re.compile(r"[^\W_]+")


class Correction(NamedTuple):
    """The response up to its first error, and what follows instead."""

    prefix: str
    replacement: str
    ending: str
    can_stop: bool = True

    @property
    def target(self) -> str:
        return self.prefix + closed(self.replacement)


def closed(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."


def gold_text(record: Record) -> str:
    """The one answer that is taught."""
    for index in gold_options(record):
        return f"{chr(ord('A') + index)}. {record['choices'][index]}"
    return main_alias(record["answers"])


def correct_by_rule(record: Record) -> Correction:
    """The error starts where the response announces an answer, or else first says something new."""
    text, gold = final_answer(record), gold_text(record)
    if (box := last_box(text)) is not None:
        opening = max(text.rfind("\\boxed"), text.rfind("\\fbox"), 0)
        if (start := text.find(box, opening)) >= 0:
            return Correction(text[:start], gold, gold + "}")
    if _announces(record["prompt"]):
        return Correction("", gold, closed(gold))
    if lead := LEAD_IN.search(text):
        return Correction(text[: lead.end()].rstrip("* ") + " ", gold, closed(gold))
    asked = set(phrase(record["question"]))
    new = (
        word.start()
        for word in _WORD.finditer(text)
        if word[0].casefold() not in FUNCTION_WORDS and not asked.issuperset(phrase(word[0]))
    )
    return Correction(text[: next(new, 0)], gold, closed(gold))


def gap_after(prompt: str) -> str:
    """What parts a response from its prompt: a space, where that ends in a prefilled word."""
    return " " if prompt[-1:].isalnum() or prompt.endswith(":") else ""


def _announces(prompt: str) -> bool:
    return any(lead.end() == len(prompt) for lead in LEAD_IN.finditer(prompt))


def corrector_prompt(record: Record) -> str:
    question, gold = full_question(record), " | ".join(record["answers"])
    return _PROMPT.format(question=question, gold=gold, response=final_answer(record))


def read_correction(reply: str | None, record: Record) -> Correction | str:
    """What a corrector's reply comes to; or why it is dropped."""
    if reply is None:
        return "failed"
    try:
        said: Any = json.JSONDecoder().raw_decode(reply, reply.index("{"))[0]
        if said["correct"] is True:
            return "correct"
        span, replacement = said["span"].strip(), said["replacement"].strip()
    except (ValueError, KeyError, AttributeError, RecursionError):
        return "unparsable"
    text = final_answer(record)
    if (start := locate(span, text)) is None:
        return "unlocatable"
    # Only gold is ever taught, whatever the corrector believes.
    gold = {alias.casefold(): alias for alias in record["answers"]}
    if replacement.casefold() not in gold:
        replacement = gold_text(record)
    ending = said.get("ending")
    if not isinstance(ending, str) or not ending.startswith(replacement):
        ending = closed(replacement)
    return Correction(text[:start], replacement, ending, said.get("can_stop") is not False)


def locate(span: str, text: str) -> int | None:
    """Where `span` starts: exactly, else in any case, else unquoted, else by letters and digits."""
    letters = "".join(_WORD.findall(span))
    searches = [
        (re.escape(span), re.NOFLAG),
        (re.escape(span), re.IGNORECASE),
        (re.escape(span.strip("\"'`‘’“” ")), re.IGNORECASE),
        (r"[\W_]*".join(map(re.escape, letters)), re.IGNORECASE),
    ]
    # A span of "Paris" is not the middle of "comparison".
    found = (re.search(f"(?<![A-Za-z0-9]){pattern}", text, flags) for pattern, flags in searches)
    return next((match.start() for match in found if match and match[0]), None)
