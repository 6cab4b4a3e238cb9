"""After an update, a fresh correctness head, so that `p_correct` and a threshold come back."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from selfknow.data.readers import source_name
from selfknow.data.records import Record, question_key
from selfknow.errors import SelfKnowError
from selfknow.eval.questions import read_set
from selfknow.fok.options import FokRunOptions
from selfknow.train.options import TrainOptions
from selfknow.train.run import train

_CERTIFY_SHARE = 0.3
_RUNNING = ("device", "dtype", "attn_implementation", "batch_size", "seed")
_GRADING = ("grader", "judge", "judge_endpoint")


def read_head_questions(options: FokRunOptions, used: Iterable[Record]) -> list[Record]:
    """Taught questions would make the head too sure, and held-out ones would stop being so."""
    known = set(map(question_key, used))
    found = read_set(options, "head-data", options.head_data, None)
    if not (new := [record for key, record in found.items() if key not in known]):
        raise SelfKnowError(
            "--head-data has no question that is new: all are in --data, --auxiliary or --held-out."
        )
    return new


def train_head(options: FokRunOptions, records: list[Record], model: Path, work: Path) -> Path:
    """A checkpoint in `work`, which is `model` with a head."""
    settings = TrainOptions.build(
        **{name: getattr(options, name) for name in (*_RUNNING, *_GRADING)},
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
