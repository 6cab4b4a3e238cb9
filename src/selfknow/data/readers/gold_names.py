"""The names under which a column holds the gold, or might."""

import re
from functools import lru_cache
from typing import Any

from selfknow.data.column_names import canonical

_KINDS = (
    *("final", "short", "correct", "right", "true", "gold", "golden", "expected"),
    *("reference", "accepted", "acceptable", "ground_truth", "gt", "target", "best"),
)
# These hold the gold in any row, best first.
RECORD_GOLD_NAMES = ("answers", "answer", "possible_answers", "answerkey", "ground_truth")
_NAMES = (
    *RECORD_GOLD_NAMES,
    *(f"{kind}_{noun}" for kind in _KINDS for noun in ("answers", "answer")),
    *("ground_truths", "correct_option", "correct_choice", "expected_output"),
)
_RANKS = {name.replace("_", ""): rank for rank, name in enumerate(_NAMES)}

# The rest are too vague to be taken for the gold, but they put another column in doubt.
_VAGUE_NAMES = (
    *("gold", "gt", "target", "truth", "expected", "ideal", "reference"),
    *("goldlabel", "goldstandard", "correctresponse", "expectedresponse"),
)
_QUALIFIERS = "|".join(
    (
        *(kind.replace("_", "") for kind in _KINDS),
        *("actual", "real", "ideal", "official", "verified", "corrected", "standard", "ref", "key"),
    )
)
_FILLERS = r"the|text|value|\d"
_QUALIFIED = re.compile(
    rf"(?=.*(?:{_QUALIFIERS}))(?:{_QUALIFIERS}|{_FILLERS})*answers?(?:{_QUALIFIERS}|{_FILLERS})*"
)


@lru_cache(maxsize=4096, typed=True)
def bare(name: Any) -> str:
    """A name's words alone, run together: "Correct answer(s):" is "correctanswers"."""
    return re.sub(r"[^\w#]|_", "", canonical(name))  # "Answer #" is a number


def gold_rank(name: Any) -> int | None:
    """A gold column's place among such names, from 0 for the best; None for any other column."""
    return _RANKS.get(bare(name))


@lru_cache(maxsize=4096, typed=True)
def could_be_gold(name: Any) -> bool:
    """Such as "Gold", "Actual Answer", "Answer (correct)" or "Correct answer (in English)"."""
    forms = (bare(name), bare(re.sub(r"\([^()]*\)", "", str(name))))
    return gold_rank(name) is not None or any(
        form in _VAGUE_NAMES or _QUALIFIED.fullmatch(form[:100]) for form in forms
    )
