"""After an update, a fresh correctness head, so that `p_correct` and a threshold come back."""

from __future__ import annotations

import logging
from functools import wraps
from pathlib import Path

from selfknow.chat.replies import final_answer
from selfknow.data.readers import source_name
from selfknow.data.records import Record, question_key
from selfknow.errors import SelfKnowError
from selfknow.eval.questions import read_set
from selfknow.fok.options import FokRunOptions
from selfknow.fok.questions import Questions
from selfknow.labels.rules import Grader, resolve_grader
from selfknow.train.options import TrainOptions
from selfknow.train.run import train

log = logging.getLogger("selfknow")
_CERTIFY_SHARE, _LEAST = 0.3, 50
_SHARED = (
    "device",
    "dtype",
    "attn_implementation",
    "batch_size",
    "seed",
    "judge",
    "judge_endpoint",
)


def read_head_questions(options: FokRunOptions, questions: Questions) -> list[Record]:
    """Taught questions would make the head too sure, and held-out ones would stop being so."""
    known = set(map(question_key, [*questions.taught, *questions.held_out]))
    found = read_set(options, "head-data", options.head_data, None)
    new = [record for key, record in found.items() if key not in known]
    if len(new) < _LEAST:
        raise SelfKnowError(
            f"--head-data has {len(new)} questions that are not in --data, --auxiliary or "
            f"--held-out. A head needs {_LEAST}, and does well from 1,000."
        )
    ours, theirs = ({record["task"] for record in each} for each in (new, questions.update))
    if ours != theirs:  # the checkpoint keeps the prompts of the head's tasks alone
        raise SelfKnowError(
            f"--head-data is {' and '.join(sorted(ours))}, and --data is "
            f"{' and '.join(sorted(theirs))}. Give the head questions of the same tasks."
        )
    log.info("%d of the %d questions of --head-data are new, and count.", len(new), len(found))
    return new


def train_head(options: FokRunOptions, records: list[Record], model: Path, work: Path) -> Path:
    """A checkpoint in `work`, which is `model` with a head."""
    settings = TrainOptions.build(
        **{name: getattr(options, name) for name in _SHARED},
        grader=options.grader and _on_the_answer(options.grader),
        model=model,
        data=records,
        data_name=source_name(options.head_data, options.columns),
        out=work / "head",
        certify_share=_CERTIFY_SHARE,
        max_error=options.max_error,
    )
    try:
        return train(settings)
    except SelfKnowError as error:
        raise SelfKnowError(f"{model} is written, but has no head. {error}") from error


def _on_the_answer(given: str | Grader) -> Grader:
    """As in the other stages, a user's grader sees no thought, which may name the gold."""
    grader = resolve_grader(given) if isinstance(given, str) else given

    @wraps(grader)
    def grade(record: Record) -> bool | None:
        return grader(record | {"prompt": None, "response": final_answer(record)})

    return grade
